//! Streams as a consumer reads them, and the time to live as it shows there.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::harness::sdk::{Table, key, row};
use crate::harness::{Server, eventually};

in_both_shapes!(
    each_change_of_a_transaction_is_read_once_and_in_order,
    a_view_shows_its_own_images_and_a_closed_stream_ends,
    an_iterator_starts_where_it_is_told_or_is_refused,
    an_expired_item_is_removed_by_the_service,
);

/// Opens a stream with this view, or closes the open one. Returns its ARN.
pub async fn switch(server: &Server, table: &Table, view: Option<&str>) -> Value {
    let stream = json!({"StreamEnabled": view.is_some(), "StreamViewType": view});
    let request = json!({"TableName": table.name, "StreamSpecification": stream});
    server.call("UpdateTable", &request).await.ok()["TableDescription"]["LatestStreamArn"].take()
}

pub async fn describe(server: &Server, arn: &Value) -> Value {
    server.call("DescribeStream", &json!({"StreamArn": arn})).await.ok()["StreamDescription"].take()
}

/// Reads a shard two records at a time, as far as it goes for now. Also says whether it has ended.
pub async fn read(server: &Server, start: &Value) -> (Vec<Value>, bool) {
    let mut iterator = server.call("GetShardIterator", start).await.ok()["ShardIterator"].take();
    let mut records = Vec::new();
    loop {
        let request = json!({"ShardIterator": iterator, "Limit": 2});
        let mut page = server.call("GetRecords", &request).await.ok();
        iterator = page["NextShardIterator"].take();
        let more = page["Records"].as_array().unwrap();
        assert!(more.len() <= 2);
        records.extend_from_slice(more);
        if more.is_empty() || iterator.is_null() {
            return (records, iterator.is_null());
        }
    }
}

/// For each shard that has records: the request that reads it from its start, and the records.
async fn shards(server: &Server, arn: &Value) -> Vec<(Value, Vec<Value>)> {
    let (description, mut shards) = (describe(server, arn).await, Vec::new());
    for shard in description["Shards"].as_array().unwrap() {
        let start = json!({"StreamArn": arn, "ShardId": shard["ShardId"], "ShardIteratorType": "TRIM_HORIZON"});
        let (records, ended) = read(server, &start).await;
        assert_eq!(ended, description["StreamStatus"] == "DISABLED");
        assert_eq!(ended, shard["SequenceNumberRange"]["EndingSequenceNumber"].is_string());
        shards.extend((!records.is_empty()).then_some((start, records)));
    }
    shards
}

async fn records(server: &Server, arn: &Value) -> Vec<Value> {
    shards(server, arn).await.into_iter().flat_map(|(_, records)| records).collect()
}

/// A record's event, and the numbers in its old and new image.
fn summary(record: &Value) -> Value {
    let images = &record["dynamodb"];
    json!([record["eventName"], images["OldImage"]["n"]["N"], images["NewImage"]["n"]["N"]])
}

async fn each_change_of_a_transaction_is_read_once_and_in_order(server: &Server) {
    let table = Table::new(server.sdk()).await;
    table.fill((0..4).map(|id| row(id, 0))).await;
    let arn = switch(server, &table, Some("NEW_AND_OLD_IMAGES")).await;
    let additions: Vec<_> = (0..4).map(|id| table.adding(id, 1)).collect();
    let all = futures::future::join_all((0..5).map(|_| table.transact(additions.clone()))).await;
    assert!(all.iter().all(Result::is_ok));
    table.transact([table.adding(0, 1), table.adding(1, -100)]).await.unwrap_err();
    switch(server, &table, None).await;

    let records = records(server, &arn).await;
    let step = |n: i64| json!(["MODIFY", n.to_string(), (n + 1).to_string()]);
    for id in 0..4 {
        let own = records
            .iter()
            .filter(|r| r["dynamodb"]["Keys"] == json!({"id": {"S": id.to_string()}}));
        assert_eq!(own.map(summary).collect::<Value>(), (0..5).map(step).collect::<Value>());
    }
}

async fn a_view_shows_its_own_images_and_a_closed_stream_ends(server: &Server) {
    let table = Table::new(server.sdk()).await;
    let views = [
        ("KEYS_ONLY", false, false),
        ("OLD_IMAGE", true, false),
        ("NEW_IMAGE", false, true),
        ("NEW_AND_OLD_IMAGES", true, true),
    ];
    for (view, ..) in views {
        switch(server, &table, Some(view)).await;
        for number in [1, 1, 2] {
            table.put(row("a", number)).await;
        }
        table.transact([table.deleting(key("a")), table.deleting(key("absent"))]).await.unwrap();
        switch(server, &table, None).await;
    }
    let mut list = json!({"TableName": table.name, "Limit": 1});
    for (_, old, new) in views {
        let mut page = server.call("ListStreams", &list).await.ok();
        let records = records(server, &page["Streams"][0]["StreamArn"]).await;
        let expected = json!([
            ["INSERT", null, new.then_some("1")],
            ["MODIFY", old.then_some("1"), new.then_some("2")],
            ["REMOVE", old.then_some("2"), null],
        ]);
        assert_eq!(records.iter().map(summary).collect::<Value>(), expected);
        list["ExclusiveStartStreamArn"] = page["LastEvaluatedStreamArn"].take();
    }
    assert_eq!(list["ExclusiveStartStreamArn"], Value::Null);
}

async fn an_iterator_starts_where_it_is_told_or_is_refused(server: &Server) {
    let table = Table::new(server.sdk()).await;
    let arn = switch(server, &table, Some("NEW_IMAGE")).await;
    for number in 0..3 {
        table.put(row("a", number)).await;
    }
    let (oldest, all) = shards(server, &arn).await.remove(0);
    let second = all[1]["dynamodb"]["SequenceNumber"].as_str().unwrap();
    let start = |kind: &str, member: &str, value: Value| {
        let mut start = oldest.clone();
        (start["ShardIteratorType"], start[member]) = (kind.into(), value);
        start
    };
    for (start, skipped) in [
        (start("AT_SEQUENCE_NUMBER", "SequenceNumber", second.into()), 1),
        (start("AFTER_SEQUENCE_NUMBER", "SequenceNumber", second.into()), 2),
        (start("LATEST", "SequenceNumber", Value::Null), 3),
        (start("AT_TIMESTAMP", "Timestamp", 1.into()), 0),
    ] {
        assert_eq!(read(server, &start).await.0, all[skipped..], "{start}");
    }

    let (invalid, missing) = ("ValidationException", "ResourceNotFoundException");
    let unreached = format!("11{}", &second[2..]);
    let other_shard = format!("{}ff", &oldest["ShardId"].as_str().unwrap()[..35]);
    for (start, error) in [
        (start("AT_SEQUENCE_NUMBER", "SequenceNumber", Value::Null), invalid),
        (start("AT_SEQUENCE_NUMBER", "SequenceNumber", unreached.into()), invalid),
        (start("AT_SEQUENCE_NUMBER", "SequenceNumber", "é".repeat(30).into()), invalid),
        (start("LATEST", "SequenceNumber", second.into()), invalid),
        (start("AT_TIMESTAMP", "Timestamp", 1e300.into()), invalid),
        (start("LATEST", "StreamArn", "x".repeat(40).into()), invalid),
        (start("LATEST", "ShardId", other_shard.into()), missing),
    ] {
        assert_eq!(server.call("GetShardIterator", &start).await.error(), error, "{start}");
    }

    let iterator = server.call("GetShardIterator", &oldest).await.ok()["ShardIterator"].take();
    let issued_long_ago = format!("{}|1", iterator.as_str().unwrap().rsplit_once('|').unwrap().0);
    let answer = server.call("GetRecords", &json!({"ShardIterator": issued_long_ago})).await;
    assert_eq!(answer.error(), "ExpiredIteratorException");
    server.call("DeleteTable", &json!({"TableName": table.name})).await.ok();
    assert_eq!(
        server.call("GetRecords", &json!({"ShardIterator": iterator})).await.error(),
        missing
    );
}

async fn an_expired_item_is_removed_by_the_service(server: &Server) {
    let table = Table::new(server.sdk()).await;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64;
    table.fill([row("due", now), row("later", now + 3600), row("ancient", 1)]).await;
    let arn = switch(server, &table, Some("OLD_IMAGE")).await;
    let ttl = json!({"Enabled": true, "AttributeName": "n"});
    let request = json!({"TableName": table.name, "TimeToLiveSpecification": ttl});
    server.call("UpdateTimeToLive", &request).await.ok();
    eventually("the item is gone", async || table.get(key("due")).await.is_none().then_some(()))
        .await;

    let [record] = &records(server, &arn).await[..] else { panic!("not one record") };
    assert_eq!(summary(record), json!(["REMOVE", now.to_string(), null]));
    let service = json!({"Type": "Service", "PrincipalId": "dynamodb.amazonaws.com"});
    assert_eq!(record["userIdentity"], service);
}
