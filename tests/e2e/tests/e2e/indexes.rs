//! Secondary indexes: each must come to hold exactly what its table implies.

use serde_json::{Value, json};

use crate::harness::sdk::{Table, item, key, n, row, s, unique};
use crate::harness::{Server, Shape, eventually};

in_both_shapes!(
    a_local_index_changes_with_its_item_s_transaction,
    an_index_is_added_to_a_table_in_use_and_removed_again,
);

pub async fn add_index_by_n(server: &Server, table: &Table) {
    let index = json!({
        "IndexName": "by-n",
        "KeySchema": [{"AttributeName": "n", "KeyType": "HASH"}],
        "Projection": {"ProjectionType": "KEYS_ONLY"},
    });
    let request = json!({
        "TableName": table.name,
        "AttributeDefinitions": [{"AttributeName": "n", "AttributeType": "N"}],
        "GlobalSecondaryIndexUpdates": [{"Create": index}],
    });
    server.call("UpdateTable", &request).await.ok();
}

/// The ids and numbers of the rows that have a number, sorted.
pub async fn numbers(server: &Server, table: &Table, index: Option<&str>) -> Vec<String> {
    let request =
        json!({"TableName": table.name, "IndexName": index, "ConsistentRead": index.is_none()});
    let page = server.call("Scan", &request).await.ok();
    let rows = page["Items"].as_array().unwrap().iter().filter(|row| row["n"]["N"].is_string());
    let mut rows: Vec<String> = rows.map(|row| format!("{} {}", row["id"], row["n"])).collect();
    rows.sort();
    rows
}

pub async fn await_index(server: &Server, table: &Table, rows: usize) {
    let expected = numbers(server, table, None).await;
    assert_eq!(expected.len(), rows);
    eventually("the index is active, and equals its table", async || {
        let described = server.call("DescribeTable", &json!({"TableName": table.name})).await.ok();
        let active = described["Table"]["GlobalSecondaryIndexes"][0]["IndexStatus"] == "ACTIVE";
        (active && numbers(server, table, Some("by-n")).await == expected).then_some(())
    })
    .await;
}

async fn a_local_index_changes_with_its_item_s_transaction(server: &Server) {
    let table = Table { db: server.sdk(), name: unique("table") };
    let keys = |range: &str| json!([{"AttributeName": "id", "KeyType": "HASH"}, {"AttributeName": range, "KeyType": "RANGE"}]);
    let define = |(name, kind)| json!({"AttributeName": name, "AttributeType": kind});
    let index = json!({"IndexName": "by-n", "KeySchema": keys("n"), "Projection": {"ProjectionType": "KEYS_ONLY"}});
    let request = json!({
        "TableName": table.name,
        "BillingMode": "PAY_PER_REQUEST",
        "KeySchema": keys("part"),
        "AttributeDefinitions": ([("id", "S"), ("part", "N"), ("n", "N")].map(define)),
        "LocalSecondaryIndexes": [index],
    });
    server.call("CreateTable", &request).await.ok();
    let query = json!({
        "TableName": table.name,
        "IndexName": "by-n",
        "ConsistentRead": true,
        "Select": "ALL_ATTRIBUTES",
        "KeyConditionExpression": "id = :id",
        "ExpressionAttributeValues": {":id": {"S": "a"}},
    });
    for round in 0..10 {
        let part = |id, part: i64| {
            item([("id", s(id)), ("part", n(part)), ("n", n(round - part)), ("round", n(round))])
        };
        table.fill([part("a", 1), part("a", 2), part("b", 1), part("c", 1)]).await;
        let page = server.call("Query", &query).await.ok();
        let seen = page["Items"].as_array().unwrap().iter();
        let seen: Value = seen.map(|row| json!([row["part"]["N"], row["round"]["N"]])).collect();
        assert_eq!(seen, json!([["2", round.to_string()], ["1", round.to_string()]]));
    }
}

async fn an_index_is_added_to_a_table_in_use_and_removed_again(server: &Server) {
    let table = Table::new(server.sdk()).await;
    table.fill((0..700).map(|id| row(id, id % 10))).await;
    table.fill([key("sparse"), item([("id", s("of another type")), ("n", s("1"))])]).await;
    let writes = async {
        for id in 0..20 {
            table.transact([table.adding(id, 100), table.deleting(key(id + 100))]).await.unwrap();
        }
    };
    tokio::join!(add_index_by_n(server, &table), writes);
    await_index(server, &table, 680).await;

    let removal = json!([{"Delete": {"IndexName": "by-n"}}]);
    let request = json!({"TableName": table.name, "GlobalSecondaryIndexUpdates": removal});
    server.call("UpdateTable", &request).await.ok();
    let scan = server.call("Scan", &json!({"TableName": table.name, "IndexName": "by-n"})).await;
    assert_eq!(scan.error(), "ValidationException");
}

#[tokio::test]
async fn entries_and_a_backfill_that_are_under_way_survive_a_crash_of_everything() {
    let mut server = Server::start(Shape::Cluster, &[]).await;
    let table = Table::new(server.sdk()).await;
    table.fill((0..1000).map(|id| row(id, id))).await;
    add_index_by_n(&server, &table).await;
    table.fill((0..100).map(|id| row(id, -id))).await;
    server.crash().await;
    server.restart().await;
    await_index(&server, &table, 1000).await;
}
