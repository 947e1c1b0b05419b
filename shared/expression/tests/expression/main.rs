mod conditions;
mod hostile;
mod keys;
mod refusals;
mod updates;

use serde_json::{Value as Json, json};
use sextant_expression::Placeholders;
use sextant_item::{Item, Value};

/// Reads plain JSON as a value. `{"set": [..]}` is a set of numbers, and `{"bytes": ".."}` a binary.
fn value(json: &Json) -> Value {
    let number = |json: &Json| json.to_string().parse().unwrap();
    match json {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(_) => Value::N(number(json)),
        Json::String(text) => Value::S(text.clone()),
        Json::Array(list) => Value::L(list.iter().map(value).collect()),
        Json::Object(_) => match (&json["set"], &json["bytes"]) {
            (Json::Array(members), _) => Value::Ns(members.iter().map(number).collect()),
            (_, Json::String(text)) => Value::B(text.clone().into_bytes()),
            _ => Value::M(item(json)),
        },
    }
}

fn item(json: &Json) -> Item {
    json.as_object().unwrap().iter().map(|(name, json)| (name, value(json))).collect()
}

fn sample() -> Item {
    item(&json!({
        "n": 2, "s": "abc", "b": {"bytes": "abc"}, "ns": {"set": [1, 2]}, "a.b": true,
        "l": [0, 1, 2], "m": {"x": 1, "l": [{"y": "a", "z": "b"}, 2]},
    }))
}

fn placeholders_with(values: Item) -> Placeholders {
    let names = [("#dotted", "a.b"), ("#n", "n")].map(|(key, name)| (key.into(), name.into()));
    let values =
        values.into_iter().map(|(key, value)| (key, sextant_item::json::JsonValue(Ok(value))));
    Placeholders::new(Some(names.into()), Some(values.collect())).unwrap()
}

fn placeholders() -> Placeholders {
    placeholders_with(item(&json!({
        ":1": 1, ":2": 2, ":3": 3, ":ab": "ab", ":bc": "bc", ":N": "N", ":bytes": {"bytes": "bc"},
        ":list": [9], ":one": {"set": [1]}, ":all": {"set": [1, 2, 3]}, ":huge": 9e125,
    })))
}
