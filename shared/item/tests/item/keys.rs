use std::ops::Bound::{Excluded, Included, Unbounded};

use bytes::Bytes;
use fastrand::Rng;
use sextant_item::*;

use crate::{generate, item};

fn schema(hash: &str, range: &str, kind: KeyType) -> KeySchema {
    let one = |name: &str, kind| vec![KeyAttribute { name: name.into(), kind }];
    KeySchema { hash: one(hash, KeyType::S), range: one(range, kind) }
}

/// Keyed by `p` and `c`, with a local index on `l` and a global one on `g` and `l`.
fn table(kind: KeyType) -> Table {
    let index = |id, name: &str, scope, hash, projection| Index {
        id: TableId(id),
        name: name.into(),
        scope,
        key: schema(hash, "l", kind),
        projection,
        backfilling: false,
    };
    Table {
        id: TableId(64),
        version: 1,
        status: TableStatus::Active,
        name: "things".into(),
        uuid: 0,
        created_micros: 0,
        key: schema("p", "c", kind),
        indexes: vec![
            index(65, "local", IndexScope::Local, "p", IndexProjection::KeysOnly),
            index(
                66,
                "global",
                IndexScope::Global,
                "g",
                IndexProjection::Include(vec!["x".into()]),
            ),
        ],
        streams: Vec::new(),
        ttl_attribute: None,
        recovery: None,
        origin: None,
        deletion_protection: false,
        settings: String::new(),
    }
}

#[test]
fn the_encoding_and_the_hash_are_fixed() {
    let key =
        table(KeyType::N).key_of(&item(r#"{"p":{"S":"a\u0000"},"c":{"N":"-12.3"}}"#)).unwrap();
    assert_eq!((key.table(), key.hash()), (TableId(64), 0x8137a934));
    assert_eq!(&key.as_bytes()[8..], b"a\x01\x01\x00\x01\x7c\xf2\xe0\xff");
}

#[test]
fn keys_and_ranges_follow_the_order_of_their_values() {
    let mut rng = Rng::with_seed(5);
    for round in 0..9000 {
        let kind = [KeyType::S, KeyType::N, KeyType::B][round % 3];
        let [value, bound, other] = [(); 3].map(|()| match kind {
            KeyType::S => Value::S(generate::text(&mut rng)),
            KeyType::N => Value::N(generate::number(&mut rng)),
            KeyType::B => Value::B(generate::bytes(&mut rng)),
        });
        let (table, order) = (table(kind), value.compare(&bound).unwrap());
        let row = |c: &Value, l: &Value| {
            Item::from_iter([("p", Value::S("p".into())), ("c", c.clone()), ("l", l.clone())])
        };
        let key = |c| table.key_of_item(&row(c, c)).unwrap();
        assert_eq!(key(&value).cmp(&key(&bound)), order, "{value:?} against {bound:?}");

        let begins = match (&value, &bound) {
            (Value::S(value), Value::S(bound)) => value.starts_with(bound),
            (Value::B(value), Value::B(bound)) => value.starts_with(bound),
            _ => value == bound,
        };
        let (local, bound) = (&table.indexes[0], bound.as_key().unwrap());
        let entry = table.index_key(local, &row(&other, &value)).unwrap();
        for (test, inside) in [
            (RangeTest::ANY, true),
            (RangeTest::BeginsWith(bound), begins),
            (RangeTest::Within(Included(bound), Included(bound)), order.is_eq()),
            (RangeTest::Within(Excluded(bound), Unbounded), order.is_gt()),
            (RangeTest::Within(Unbounded, Excluded(bound)), order.is_lt()),
        ] {
            for (index, key) in [(None, &key(&value)), (Some(local), &entry)] {
                let range = table.range_of(index, &[KeyValue::S("p")], test);
                assert_eq!(range.contains(key.as_bytes()), inside, "{value:?} in {test:?}");
                assert_eq!((range.table(), range.hashes()), (key.table(), key.hash()..=key.hash()));
            }
        }
    }
}

#[test]
fn ranges_of_hashes_can_be_cut_and_resumed() {
    let id = TableId(64);
    for hashes in [0..=0, 0..=u32::MAX, 7..=255, u32::MAX..=u32::MAX] {
        let range = KeyRange::of_hashes(id, hashes.clone());
        assert_eq!((range.table(), range.hashes(), range.is_empty()), (id, hashes, false));
        assert_eq!(KeyRange::whole(id).intersect(&range), range);
    }
    let apart = KeyRange::of_hashes(id, 0..=1).intersect(&KeyRange::of_hashes(id, 5..=6));
    assert!(apart.is_empty() && apart.start == apart.end);

    let [first, middle, last] =
        [b"a", b"b", b"c"].map(|tail| [&b"\0\0\0\x40\0\0\0\x09"[..], tail].concat());
    let key = ItemKey::from_bytes(middle.clone().into());
    let holds =
        |range: KeyRange| ([&first, &middle, &last].map(|key| range.contains(key)), range.hashes());
    assert_eq!(holds(KeyRange::whole(id).after(&key)), ([false, false, true], 9..=u32::MAX));
    assert_eq!(holds(KeyRange::whole(id).before(&key)), ([true, false, false], 0..=9));

    let short = ItemKey::from_bytes(Bytes::from_static(b"\0\0"));
    assert_eq!((short.table(), short.hash()), (TableId(0), 0));
}

#[test]
fn an_index_keeps_what_it_projects_of_items_that_have_its_key() {
    let table = table(KeyType::S);
    let [local, global] = &table.indexes[..] else { unreachable!() };
    let mut row: Item = ["p", "c", "l", "g", "x", "y"]
        .into_iter()
        .map(|name| (name, Value::S(name.into())))
        .collect();
    let names = |item: Item| item.into_iter().map(|(name, _)| name).collect::<String>();
    assert_eq!(names(table.index_entry(local, &row)), "clp");
    assert_eq!(names(table.index_entry(global, &row)), "cglpx");
    assert_eq!(names(table.key_attributes(Some(global), &row)), "cglp");
    let behind =
        table.rows_behind(&table.range_of(Some(local), &[KeyValue::S("p")], RangeTest::ANY));
    assert!(behind.contains(table.key_of_item(&row).unwrap().as_bytes()));

    assert_eq!(table.index_key(global, &row).unwrap().table(), global.id);
    for unfit in [Value::Null, Value::S(String::new()), Value::S("g".repeat(2049))] {
        row.insert("g", unfit);
        assert_eq!(table.index_key(global, &row), None);
        assert!(table.check_index_keys(&row).is_err());
        assert!(table.check_updated_index_keys(&row, |name| name == "g").is_err());
        assert_eq!(table.check_updated_index_keys(&row, |name| name == "x"), Ok(()));
    }
}

#[test]
fn a_bad_key_is_refused_in_the_words_for_where_it_stands() {
    let (table, mismatch) =
        (table(KeyType::S), "The provided key element does not match the schema");
    let sized = |p: usize, c: usize| {
        format!(r#"{{"p":{{"S":"{}"}},"c":{{"S":"{}"}}}}"#, "p".repeat(p), "c".repeat(c))
    };
    for (json, in_item, in_key) in [
        (r#"{"p":{"S":"p"}}"#, "Missing the key c in the item", mismatch),
        (
            r#"{"p":{"N":"1"},"c":{"S":"c"}}"#,
            "Type mismatch for key p expected: S actual: N",
            mismatch,
        ),
        (r#"{"p":{"S":"p"},"c":{"S":"c"},"x":{"S":"x"}}"#, "fine", mismatch),
        (&sized(1, 0), "empty string value. Key: c", "empty string value. Key: c"),
        (&sized(2048, 1024), "fine", "fine"),
        (&sized(2049, 1), "of2048 bytes", "of2048 bytes"),
        (&sized(1, 1025), "of 1024 bytes", "of 1024 bytes"),
    ] {
        for (result, expected) in
            [(table.key_of_item(&item(json)), in_item), (table.key_of(&item(json)), in_key)]
        {
            let text = result.map_or_else(|invalid| invalid.0, |_| "fine".into());
            assert!(text.ends_with(expected), "{json}: {text}");
        }
    }
}
