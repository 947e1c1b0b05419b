//! What clients are told when the routing core fails. A script stands in for the core.

use serde_json::{Value, json};
use sextant_item::{KeyAttribute, KeySchema, KeyType, Table, TableId, TableStatus};
use sextant_protocol::{
    ActionResult, CatalogReply, ClientCall, Done, Failure, Operation, Outcome, PartitionId,
};
use sextant_router::{Api, ApiResult, Grant};
use tokio::sync::mpsc;

use super::send;

const PUT: &str = r#"{"TableName":"flat","Item":{"p":{"S":"a"}}}"#;
const WRITES: &str = r#"{"RequestItems":{"flat":[
    {"PutRequest":{"Item":{"p":{"S":"a"}}}},{"DeleteRequest":{"Key":{"p":{"S":"b"}}}}]}}"#;
const GETS: &str = r#"{"RequestItems":{"flat":{"ConsistentRead":true,"ProjectionExpression":"x",
    "Keys":[{"p":{"S":"a"}},{"p":{"S":"b"}}]}}}"#;
const DONE: Result<ActionResult, Failure> =
    Ok(ActionResult::Done(Done { old: None, new: None, old_bytes: 0, new_bytes: 0 }));
const NO_QUORUM: Failure = Failure::NoQuorum(PartitionId(1));

fn table() -> Table {
    let hash = vec![KeyAttribute { name: "p".to_owned(), kind: KeyType::S }];
    Table {
        id: TableId::FIRST,
        version: 1,
        status: TableStatus::Active,
        name: "flat".to_owned(),
        uuid: 1,
        created_micros: 0,
        key: KeySchema { hash, range: Vec::new() },
        indexes: Vec::new(),
        streams: Vec::new(),
        ttl_attribute: None,
        recovery: None,
        origin: None,
        deletion_protection: false,
        settings: "{}".to_owned(),
    }
}

/// Gives the reply, and the operations other than the catalog's, which got `answers` in turn.
async fn ask(
    operation: &str,
    body: &str,
    answers: Vec<Result<Outcome, Failure>>,
) -> (ApiResult<Value>, Vec<Operation>) {
    let (sender, mut calls) = mpsc::channel::<ClientCall>(1);
    let asking = async move { send(&Api::new(sender), &Grant::open(), operation, body).await };
    let core = async {
        let (mut answers, mut seen) = (answers.into_iter(), Vec::new());
        while let Some(ClientCall { operation, reply }) = calls.recv().await {
            let answer = match operation {
                Operation::Catalog(_) => {
                    Ok(Outcome::Catalog(CatalogReply::Table(Box::new(table()))))
                }
                other => {
                    seen.push(other);
                    answers.next().expect("no more operations")
                }
            };
            reply.send(answer).unwrap();
        }
        seen
    };
    let (reply, seen) = tokio::join!(asking, core);
    (reply.map(|body| serde_json::from_slice(&body).unwrap()), seen)
}

#[tokio::test]
async fn only_what_was_certainly_not_applied_gets_a_4xx() {
    let batch = |first, second| Ok(Outcome::Batch(vec![first, Err(second)]));
    for (operation, body, answer, status, kind) in [
        ("PutItem", PUT, Err(Failure::Throttled), 400, "ThrottlingException"),
        (
            "PutItem",
            PUT,
            Ok(Outcome::Single(ActionResult::Conflict)),
            400,
            "TransactionConflictException",
        ),
        ("PutItem", PUT, Err(Failure::Unknown), 500, "InternalServerError"),
        ("PutItem", PUT, Err(NO_QUORUM), 503, "ServiceUnavailableException"),
        ("BatchWriteItem", WRITES, batch(DONE, Failure::Unknown), 500, "InternalServerError"),
        (
            "BatchWriteItem",
            WRITES,
            batch(Err(Failure::Throttled), NO_QUORUM),
            503,
            "ServiceUnavailableException",
        ),
        (
            "BatchWriteItem",
            WRITES,
            batch(Err(Failure::Throttled), Failure::Throttled),
            400,
            "ThrottlingException",
        ),
    ] {
        let error = ask(operation, body, vec![answer]).await.0.unwrap_err();
        assert_eq!((error.status(), error.kind()), (status, kind), "{operation}: {error}");
    }
}

#[tokio::test]
async fn a_batch_hands_back_what_did_not_run() {
    let half = |failure| vec![Ok(Outcome::Batch(vec![DONE, Err(failure)]))];
    let writes = ask("BatchWriteItem", WRITES, half(Failure::Throttled)).await.0.unwrap();
    let key = json!({"p": {"S": "b"}});
    assert_eq!(writes["UnprocessedItems"], json!({"flat": [{"DeleteRequest": {"Key": key}}]}));
    let gets = ask("BatchGetItem", GETS, half(NO_QUORUM)).await.0.unwrap();
    let again = json!({"Keys": [key], "ConsistentRead": true, "ProjectionExpression": "x"});
    assert_eq!(gets["UnprocessedKeys"], json!({"flat": again}));
}

#[tokio::test]
async fn a_batch_repeats_only_the_writes_that_met_a_stale_table() {
    let answers = [vec![DONE, Err(Failure::StaleTable(TableId::FIRST))], vec![DONE]];
    let (reply, seen) =
        ask("BatchWriteItem", WRITES, answers.map(Outcome::Batch).map(Ok).into()).await;
    assert_eq!(reply.unwrap()["UnprocessedItems"], json!({}));
    let [Operation::Batch { actions: first, .. }, Operation::Batch { actions: second, .. }] =
        &seen[..]
    else {
        panic!("{seen:?}")
    };
    assert_eq!(first[1..], second[..]);
}

#[tokio::test]
async fn a_table_is_described_even_if_its_items_cannot_be_counted() {
    let reply = ask("DescribeTable", r#"{"TableName":"flat"}"#, vec![Err(NO_QUORUM)]).await.0;
    assert_eq!(reply.unwrap()["Table"]["TableStatus"], "ACTIVE");
}
