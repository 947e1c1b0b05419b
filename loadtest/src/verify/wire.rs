//! A checked call as a DynamoDB request, and its reply as the values seen.
//!
//! An item keeps its list in `history`, and the last value again in `tail` for conditions to test.

use serde_json::{Value as Json, json};
use sextant_history::{Action, Value};

use crate::load::items::{KEY, Table};

/// Stands for anything in a reply that no client wrote, so that the checker reports it.
const GARBAGE: Value = Value::MAX;

/// The actions of one key must be together: a check or a read first, and then a write.
pub fn request(table: &Table, actions: &[Action], transaction: bool) -> (&'static str, Json) {
    let parts = actions.chunk_by(|a, b| a.key() == b.key()).map(|actions| part(table, actions));
    let mut parts: Vec<_> = parts.collect();
    if transaction {
        let operation = if parts[0].0 == "Get" { "TransactGetItems" } else { "TransactWriteItems" };
        let parts: Vec<_> = parts.into_iter().map(|(name, part)| json!({name: part})).collect();
        return (operation, json!({"TransactItems": parts}));
    }
    let (name, mut body) = parts.remove(0);
    let operation = match name {
        "Update" => "UpdateItem",
        "Put" => "PutItem",
        "Delete" => "DeleteItem",
        _ => {
            body["ConsistentRead"] = true.into();
            "GetItem"
        }
    };
    (operation, body)
}

fn part(table: &Table, actions: &[Action]) -> (&'static str, Json) {
    let parsed =
        |text: String| serde_json::from_str::<Json>(&text).expect("the templates are JSON");
    let number = |value: &Value| json!({"N": value.to_string()});
    let payload = |value: &Value| parsed(table.payload(*value as u32).to_string());
    let id = parsed(table.id(actions[0].key().into()).to_string());
    let mut body = json!({"TableName": table.name, "Key": {KEY: id}});
    let mut name = "";
    for action in actions {
        name = match action {
            Action::Read { .. } if actions.len() == 1 => {
                body["ProjectionExpression"] = format!("{KEY}, history").into();
                "Get"
            }
            Action::Read { .. } => {
                body["ReturnValues"] = "ALL_OLD".into();
                name
            }
            Action::Check { last: None, .. } => {
                body["ConditionExpression"] = "attribute_not_exists(tail)".into();
                "ConditionCheck"
            }
            Action::Check { last: Some(last), .. } => {
                body["ConditionExpression"] = "tail = :last".into();
                body["ExpressionAttributeValues"][":last"] = number(last);
                "ConditionCheck"
            }
            Action::Append { value, .. } => {
                let update = "SET history = list_append(if_not_exists(history, :none), :more), tail = :tail, payload = :payload";
                body["UpdateExpression"] = update.into();
                let values = &mut body["ExpressionAttributeValues"];
                values[":none"] = json!({"L": []});
                values[":more"] = json!({"L": [number(value)]});
                values[":tail"] = number(value);
                values[":payload"] = payload(value);
                "Update"
            }
            Action::Put { value, .. } => {
                body.as_object_mut().expect("made above").remove("Key");
                body["Item"] = json!({KEY: id, "history": {"L": [number(value)]}, "tail": number(value), "payload": payload(value)});
                "Put"
            }
            Action::Delete { .. } => "Delete",
        };
    }
    (name, body)
}

/// Fills in what each read saw.
pub fn observe(actions: &mut [Action], reply: &Json) {
    let reads = actions.iter_mut().filter_map(|action| match action {
        Action::Read { seen, .. } => Some(seen),
        _ => None,
    });
    for (place, seen) in reads.enumerate() {
        let holder = reply.get("Responses").map_or(reply, |responses| &responses[place]);
        // Some servers give an absent item's key, or nothing, as its old attributes.
        let item =
            holder.get("Item").or(holder.get("Attributes").filter(|old| old.get("tail").is_some()));
        let number = |value: &Json| {
            value["N"].as_str().and_then(|text| text.parse().ok()).unwrap_or(GARBAGE)
        };
        *seen = match item.and_then(|item| item["history"]["L"].as_array()) {
            Some(values) => values.iter().map(number).collect(),
            None if item.is_none() && reply.is_object() => Vec::new(),
            None => vec![GARBAGE],
        };
    }
}
