//! Requests, against a stand-in for the cluster that has one table, which has one item.

use std::io::Write;
use std::sync::LazyLock;

use http::{HeaderMap, HeaderValue};
use serde_json::json;
use sextant_item::*;
use sextant_protocol::*;
use sextant_router::{Api, ApiRequest, Grant, Keys};
use tokio::runtime::{Builder, Runtime};

use crate::values::SAMPLE;

pub(crate) static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let [p, c, g] = [("p", KeyType::S), ("c", KeyType::N), ("g", KeyType::B)]
        .map(|(name, kind)| KeyAttribute { name: name.into(), kind });
    let index = Index {
        id: TableId(65),
        name: "idx".into(),
        scope: IndexScope::Global,
        key: KeySchema { hash: vec![p.clone()], range: vec![g, c.clone()] },
        projection: IndexProjection::Include(vec!["n".into()]),
        backfilling: false,
    };
    let key = KeySchema { hash: vec![p], range: vec![c] };
    let streams =
        vec![Stream { opened_micros: 1, closed_micros: None, view: StreamView::KeysOnly }];
    Table {
        key,
        streams,
        indexes: vec![index],
        name: "tab".into(),
        settings: r#"{"indexes":{"idx":{}}}"#.into(),
        status: TableStatus::Active,
        id: TableId::FIRST,
        uuid: 1,
        version: 1,
        created_micros: 1,
        ttl_attribute: None,
        recovery: None,
        origin: None,
        deletion_protection: false,
    }
});

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

fn act(action: &Action) -> ActionResult {
    let stored = (TABLE.key_of_item(&SAMPLE).as_ref() == Ok(&action.key)).then_some(&*SAMPLE);
    let (old, mut new) = (stored.map(Item::pack), stored.cloned().unwrap_or_default());
    if action.condition.as_ref().is_some_and(|condition| !condition.holds(&new)) {
        return ActionResult::ConditionFailed { old };
    }
    if let Effect::Update { update, .. } = &action.effect
        && let Err(Invalid(reason)) = update.apply(&mut new)
    {
        return ActionResult::Invalid(reason);
    }
    ActionResult::Done(Done { old, new: Some(new.pack()), ..Done::default() })
}

fn answer(operation: Operation) -> Result<Outcome, Failure> {
    Ok(match operation {
        Operation::Single { action, .. } => Outcome::Single(act(&action)),
        Operation::Batch { actions, .. } => {
            Outcome::Batch(actions.iter().map(act).map(Ok).collect())
        }
        Operation::TransactWrite { actions, .. } | Operation::TransactGet { actions } => {
            let results: Vec<_> = actions.iter().map(act).collect();
            let done = results.iter().all(ActionResult::is_done);
            Outcome::Transaction(if done {
                Transaction::Committed(results)
            } else {
                Transaction::Cancelled(results)
            })
        }
        Operation::Refuse { .. } => Outcome::Transaction(Transaction::Cancelled(Vec::new())),
        Operation::Page(request) => {
            let passes = request.filter.is_none_or(|filter| filter.holds(&SAMPLE));
            let items = Vec::from_iter(passes.then(|| SAMPLE.pack()));
            let last = (request.max_items == 1).then(|| SAMPLE.pack());
            Outcome::Page(Page { items, last, scanned: 1, ..Page::default() })
        }
        Operation::Catalog(request) => Outcome::Catalog(match request {
            CatalogRequest::Get { name } if name == TABLE.name => {
                CatalogReply::Table(TABLE.clone().into())
            }
            CatalogRequest::Get { .. } => CatalogReply::NotFound,
            CatalogRequest::List { .. } => CatalogReply::Tables(Vec::new()),
            CatalogRequest::Create(table) | CatalogRequest::Replace(table) => {
                CatalogReply::Table(table)
            }
            _ => return Err(Failure::Throttled),
        }),
        Operation::Shards { .. } => Outcome::Shards(Vec::new()),
        Operation::Usage(tables) => Outcome::Usage(vec![Usage::default(); tables.len()]),
        _ => return Err(Failure::Throttled),
    })
}

/// Every reply must be JSON or empty, and no request may be answered with a 5xx.
fn send(operation: &str, body: &[u8]) -> bool {
    let (calls, mut queue) = tokio::sync::mpsc::channel::<ClientCall>(128);
    let (api, grant) = (Api::new(calls), &Grant::open());
    let (service, name) =
        operation.strip_prefix("Streams.").map_or(("", operation), |name| ("Streams", name));
    let target = &format!("DynamoDB{service}_20120810.{name}");
    let request = ApiRequest {
        target,
        body,
        grant,
        invocation_id: Some("id"),
        host: "localhost",
        secure: false,
    };
    let cluster = async {
        while let Some(ClientCall { operation, reply }) = queue.recv().await {
            reply.send(answer(operation)).unwrap();
        }
    };
    let result = RUNTIME.block_on(async {
        tokio::select! {
            result = api.handle(request) => result,
            () = cluster => unreachable!("the API holds the sender"),
        }
    });
    let accepted = result.is_ok();
    let reply = result.unwrap_or_else(|error| {
        assert!(error.status() < 500, "{error}");
        error.body()
    });
    assert!(reply.is_empty() || serde_json::from_slice::<serde_json::Value>(&reply).is_ok());
    accepted
}

/// The name of an operation, a space, and a body.
pub fn requests(input: &[u8]) -> bool {
    let Some(space) = input.iter().position(|&byte| byte == b' ') else { return false };
    send(&String::from_utf8_lossy(&input[..space]), &input[space + 1..])
}

/// A PartiQL statement, alone and in a transaction. Its parameters are the sample's values.
pub fn statements(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    let parameters = SAMPLE.iter().take(text.matches('?').count()).map(|(_, value)| {
        let mut written = Vec::new();
        json::write_value(&mut written, value);
        serde_json::from_slice(&written).unwrap()
    });
    let parameters =
        Some(parameters.collect::<Vec<serde_json::Value>>()).filter(|all| !all.is_empty());
    let statement = json!({"Statement": text, "Parameters": parameters, "Limit": 1});
    let transaction = json!({"TransactStatements": [statement]}).to_string();
    send("ExecuteStatement", statement.to_string().as_bytes())
        | send("ExecuteTransaction", transaction.as_bytes())
}

/// A line each for `Authorization` and `X-Amz-Date`. No input knows the secret, so none may pass.
pub fn signatures(input: &[u8]) -> bool {
    static KEYS: LazyLock<Keys> = LazyLock::new(|| {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let key =
            "[[key]]\nid = 'FUZZ'\nsecret = 'a secret that no input knows of'\naccess = 'read'";
        file.write_all(key.as_bytes()).unwrap();
        Keys::load(file.path()).unwrap()
    });
    let mut headers = HeaderMap::new();
    for (name, line) in
        ["authorization", "x-amz-date"].into_iter().zip(input.split(|&byte| byte == b'\n'))
    {
        let Ok(value) = HeaderValue::from_bytes(line) else { return false };
        headers.insert(name, value);
    }
    KEYS.claim(&headers, 0).map(|claim| assert!(claim.verify(b"{}").is_err())).is_ok()
}
