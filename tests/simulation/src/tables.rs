//! Tables, and the pieces from which actions on them are made.

use std::collections::BTreeMap;

use sextant_expression::{Condition, Placeholders, Update};
use sextant_item::json::JsonValue;
use sextant_item::{
    Item, ItemKey, KeyAttribute, KeySchema, KeyType, PackedItem, Table, TableId, TableStatus, Value,
};
use sextant_protocol::{Action, CatalogReply, CatalogRequest, Effect, Operation, Outcome, Returns};

use crate::sim::{Sim, Verdict};

pub(crate) fn schema(hash: &str, range: &str) -> KeySchema {
    let attribute = |name: &str| vec![KeyAttribute { name: name.into(), kind: KeyType::N }];
    KeySchema { hash: attribute(hash), range: attribute(range) }
}

/// Every table has the numbers `p` and `r` as its key.
pub fn definition(name: &str, uuid: u128) -> Table {
    Table {
        id: TableId::UNASSIGNED,
        version: 0,
        status: TableStatus::Creating,
        name: name.into(),
        uuid,
        created_micros: 0,
        key: schema("p", "r"),
        indexes: Vec::new(),
        streams: Vec::new(),
        ttl_attribute: None,
        recovery: None,
        origin: None,
        deletion_protection: false,
        settings: "{}".into(),
    }
}

/// Keeps trying, which is safe because the definition's `uuid` makes a repeat recognisable.
pub async fn create(sim: &Sim, table: Table) -> Verdict<Table> {
    let request = Operation::Catalog(CatalogRequest::Create(Box::new(table)));
    sim.eventually(async || match sim.call(request.clone()).await {
        Ok(Outcome::Catalog(CatalogReply::Table(table))) => Ok(*table),
        other => Err(format!("creating a table gave {other:?}")),
    })
    .await
}

pub(crate) fn number(value: impl TryInto<i64>) -> Value {
    Value::N(value.try_into().unwrap_or(i64::MAX).into())
}

pub(crate) fn as_number(value: &Value) -> Option<i64> {
    if let Value::N(number) = value { number.to_i64() } else { None }
}

pub(crate) fn unpack(item: &PackedItem) -> Item {
    item.unpack().expect("an item that a client is given can be read")
}

/// Items are numbered, and each two in a row share a partition key.
pub(crate) fn key_item(key: u32) -> Item {
    [("p", number(key / 2)), ("r", number(key % 2))].into_iter().collect()
}

pub(crate) fn key_number(item: &Item) -> Option<u32> {
    u32::try_from(2 * as_number(item.get("p")?)? + as_number(item.get("r")?)?).ok()
}

pub(crate) fn item_key(table: &Table, key: u32) -> ItemKey {
    table.key_of(&key_item(key)).expect("every table has this key")
}

pub(crate) fn action(table: &Table, key: u32, effect: Effect) -> Action {
    let (key, table_version) = (item_key(table, key), table.version);
    Action { key, table_version, effect, condition: None, returns: Returns::default() }
}

pub(crate) fn put(key: u32, attributes: impl IntoIterator<Item = (&'static str, Value)>) -> Effect {
    let mut item = key_item(key);
    attributes.into_iter().for_each(|(name, value)| drop(item.insert(name, value)));
    Effect::Put(item.pack())
}

/// The values are `:0`, `:1` and so on.
fn placeholders(values: Vec<Value>) -> Placeholders {
    let named =
        values.into_iter().enumerate().map(|(at, it)| (format!(":{at}"), JsonValue(Ok(it))));
    let named = Some(named.collect::<BTreeMap<_, _>>()).filter(|named| !named.is_empty());
    Placeholders::new(None, named).expect("the placeholders are valid")
}

pub(crate) fn update(key: u32, text: &str, values: Vec<Value>) -> Effect {
    let update = Update::parse(text, &mut placeholders(values)).expect("the update is valid");
    Effect::Update { key: key_item(key), update }
}

pub(crate) fn condition(text: &str, values: Vec<Value>) -> Option<Condition> {
    let parsed = Condition::parse("ConditionExpression", text, &mut placeholders(values));
    Some(parsed.expect("the condition is valid"))
}
