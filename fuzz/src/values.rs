//! Numbers, keys, packed items and expressions.

use std::sync::LazyLock;

use bytes::Bytes;
use sextant_expression::{Condition, KeyCondition, Placeholders, Projection, Update};
use sextant_item::json::{self, JsonItem, JsonValue};
use sextant_item::{Item, ItemKey, KeyRange, Number, PackedItem, Value};

use crate::api::TABLE;

pub(crate) static SAMPLE: LazyLock<Item> = LazyLock::new(|| {
    read_item(
        br#"{"p":{"S":"p"},"c":{"N":"1"},"g":{"B":"AAE="},"n":{"N":"-2.5"},"t":{"BOOL":true},
        "l":{"L":[{"NULL":true},{"M":{"x":{"S":"text"}}}]},"m":{"M":{"x":{"NS":["1","2"]}}},
        "s":{"SS":["a","b"]},"b":{"BS":["AA=="]}}"#,
    )
});

fn read_item(json: &[u8]) -> Item {
    serde_json::from_slice::<JsonItem>(json).unwrap().0.unwrap()
}

/// Cuts the input at its first space.
fn halves(input: &[u8]) -> [&[u8]; 2] {
    let mut parts = input.splitn(2, |&byte| byte == b' ');
    [(); 2].map(|()| parts.next().unwrap_or_default())
}

fn number(text: &[u8]) -> Option<Number> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// Two numbers. Each reads back from its text, and an exact sum can be undone.
pub fn numbers(input: &[u8]) -> bool {
    let [Some(left), Some(right)] = halves(input).map(number) else { return false };
    assert_eq!(left.to_string().parse(), Ok(left));
    assert_eq!(left.checked_add(&right), right.checked_add(&left));
    if let Ok(difference) = left.checked_sub(&right) {
        assert_eq!(difference.checked_add(&right), Ok(left));
        assert_eq!(difference.cmp(&Number::ZERO), left.cmp(&right));
    }
    true
}

/// Two values, as binaries and as numbers, whose keys must be in their order. Then the same bytes
/// as keys from a damaged frame.
pub fn keys(input: &[u8]) -> bool {
    let [start, end] = halves(input).map(Bytes::copy_from_slice);
    let key = ItemKey::from_bytes(start.clone());
    let range = KeyRange { start, end };
    assert_eq!((range.table(), *range.hashes().start()), (key.table(), key.hash()));
    assert!(!range.after(&key).contains(key.as_bytes()) && range.before(&key).is_empty());

    let binaries = halves(input).map(|bytes| Some(Value::B(bytes.to_vec())));
    let numbers = halves(input).map(|text| number(text).map(Value::N));
    in_order("g", binaries).is_some() | in_order("c", numbers).is_some()
}

fn in_order(attribute: &str, [left, right]: [Option<Value>; 2]) -> Option<()> {
    let (left, right) = (left?, right?);
    let key = |value: &Value| {
        let mut item = SAMPLE.clone();
        item.insert(attribute, value.clone());
        TABLE.index_key(&TABLE.indexes[0], &item)
    };
    assert_eq!(Some(key(&left)?.cmp(&key(&right)?)), left.compare(&right));
    Some(())
}

/// What unpacks survives packing and JSON.
pub fn packed_items(input: &[u8]) -> bool {
    let packed = PackedItem::from_bytes(Bytes::copy_from_slice(input));
    let mut written = Vec::new();
    let result = json::write_packed(&mut written, &packed);
    let Ok(item) = packed.unpack() else { return false };
    assert_eq!((result, item.pack().unpack().as_ref()), (Ok(()), Ok(&item)));
    // Only an empty name can be packed and yet be refused in JSON.
    match serde_json::from_slice::<JsonItem>(&written).unwrap().0 {
        Ok(read) => assert_eq!(read, item),
        Err(refusal) => assert!(refusal.0.ends_with("Empty attribute name"), "{refusal}"),
    }
    true
}

/// One text as each kind of expression. `#x` and `:x` stand for the sample's attribute `x`.
pub fn expressions(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    let names = SAMPLE.iter().map(|(name, _)| (format!("#{name}"), name.to_owned()));
    let values =
        SAMPLE.iter().map(|(name, value)| (format!(":{name}"), JsonValue(Ok(value.clone()))));
    let placeholders =
        &mut Placeholders::new(Some(names.collect()), Some(values.collect())).unwrap();

    let condition = Condition::parse("ConditionExpression", text, placeholders);
    let holds = condition.map(|condition| condition.holds(&SAMPLE));
    if let Ok(range) =
        KeyCondition::parse(text, placeholders).and_then(|key| key.range(&TABLE, None))
    {
        assert_eq!(Ok(range.contains(TABLE.key_of_item(&SAMPLE).unwrap().as_bytes())), holds);
    }
    let projection = Projection::parse(text, placeholders).map(|projection| {
        assert!(projection.apply(&SAMPLE).size() <= SAMPLE.size());
    });
    let update = Update::parse(text, placeholders).map(|update| {
        let mut item = SAMPLE.clone();
        match update.apply(&mut item) {
            Ok(()) => assert_eq!(item.pack().unpack(), Ok(item)),
            Err(_) => assert_eq!(item, *SAMPLE),
        }
    });
    holds.is_ok() || projection.is_ok() || update.is_ok()
}
