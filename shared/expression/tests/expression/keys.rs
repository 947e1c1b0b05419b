use serde_json::json;
use sextant_expression::KeyCondition;
use sextant_item::*;

use crate::{item, placeholders};

/// Keyed by `p` and `c`, with an index on the hash attributes `g` and `h`, then `c` and `r`.
fn table() -> Table {
    let numbers = |names: &str| {
        names.chars().map(|name| KeyAttribute { name: name.into(), kind: KeyType::N }).collect()
    };
    let key = KeySchema { hash: numbers("gh"), range: numbers("cr") };
    let (scope, projection) = (IndexScope::Global, IndexProjection::All);
    Table {
        name: "keyed".into(),
        id: TableId::FIRST,
        key: KeySchema { hash: numbers("p"), range: numbers("c") },
        indexes: vec![Index {
            id: TableId(65),
            name: "wide".into(),
            scope,
            key,
            projection,
            backfilling: false,
        }],
        streams: Vec::new(),
        status: TableStatus::Active,
        settings: String::new(),
        version: 0,
        created_micros: 0,
        uuid: 0,
        deletion_protection: false,
        ttl_attribute: None,
        recovery: None,
        origin: None,
    }
}

/// Which of the items with `c` and `r` from 1 to 3 a key condition selects, or why it is refused.
fn select(text: &str) -> String {
    let table = table();
    let index = table.indexes.first().filter(|_| text.starts_with('g'));
    let range = match KeyCondition::parse(text, &mut placeholders())
        .and_then(|key| key.range(&table, index))
    {
        Ok(range) => range,
        Err(Invalid(refusal)) => return refusal,
    };
    let selected = (1..=3).filter(|n| {
        let row = item(
            &json!({"p": 1, "g": 1, "h": 2, "c": if index.is_some() { 1 } else { *n }, "r": n}),
        );
        let key = index.map_or(table.key_of_item(&row).ok(), |index| table.index_key(index, &row));
        range.contains(key.unwrap().as_bytes())
    });
    format!("{:?}", selected.collect::<Vec<_>>())
}

#[test]
fn a_key_condition_selects_one_range_or_is_refused() {
    for (text, expected) in [
        ("p = :1", "[1, 2, 3]"),
        ("p = :2", "[]"),
        ("(c = :2) AND (:1 = p)", "[2]"),
        ("p = :1 AND c < :2", "[1]"),
        ("p = :1 AND :2 < c", "[3]"),
        ("p = :1 AND c <= :2", "[1, 2]"),
        ("p = :1 AND c BETWEEN :2 AND :3", "[2, 3]"),
        ("g = :1 AND h = :2", "[1, 2, 3]"),
        ("g = :1 AND h = :2 AND c > :1", "[]"),
        ("g = :1 AND r >= :2 AND h = :2 AND c = :1", "[2, 3]"),
        ("g = :1", "the HASH key attribute h must have an equality condition"),
        ("g = :1 AND h = :2 AND r = :1", "equality condition, because r has a condition"),
        (
            "g = :1 AND h = :2 AND c > :1 AND r = :1",
            "c must have an equality condition, because r has a condition",
        ),
        ("c = :1", "missed key schema element: p"),
        ("p = :1 AND x = :1", "missed key schema element: c"),
        ("p < :1", "Query key condition not supported"),
        ("p = :1 AND c = :1 AND x = :1", "Conditions can be of length 1 or 2 only"),
        ("p = :1 AND p = :1", "only contain one condition per key"),
        ("p = :1 OR c = :1", "Invalid operator used in KeyConditionExpression: OR"),
        ("p = :1 AND c <> :1", "Invalid operator used in KeyConditionExpression: <>"),
        ("p = :1 AND begins_with(c, :ab)", "Condition parameter type does not match schema type"),
        ("p.x = :1", "conditions on nested attributes"),
        ("p = c", "Multiple attribute names used in one condition"),
        (":1 = :1", "No key attribute specified"),
    ] {
        assert!(select(text).ends_with(expected), "{text}: {}", select(text));
    }
}
