//! Requests that are broken, absurd or too many. Each is refused, and the server goes on.

use std::time::{Duration, Instant};

use futures::stream::{FuturesUnordered, StreamExt};
use rustix::process::Signal;
use serde_json::json;

use crate::bank::Bank;
use crate::harness::sdk::{Table, key, row};
use crate::harness::{Connection, Server, Shape, took};

const MAX_BODY: usize = 16 << 20;

in_both_shapes!(the_deepest_expressions_that_fit_are_run_or_refused);

/// Sends each request to a server of its own that has one table. Each must get a 4xx.
async fn assert_all_refused(what: &str, requests: impl FnOnce(&str) -> Vec<Vec<u8>>) {
    let server = Server::start(Shape::Solo, &[]).await;
    let table = Table::new(server.sdk()).await;
    for (index, request) in requests(&table.name).into_iter().enumerate() {
        let (mut connection, start) = (server.connect().await, Instant::now());
        let answer = connection.exchange(&request).await;
        let answer = answer.unwrap_or_else(|error| panic!("{what} {index}: {error}"));
        let error = answer.error();
        took(&format!("{what} {index} got {error}"), start, Duration::from_secs(1));
        assert!((400..500).contains(&answer.status), "{what} {index}: {answer:?}");
        assert_ne!(error, "ResourceNotFoundException");
        assert!(answer.body.len() < 1 << 20, "{what} {index} was echoed whole");
    }
    assert_eq!(table.get(key("a")).await, None);
    table.put(row("a", 1)).await;

    if cfg!(target_os = "linux") {
        let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        let megabytes = peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() >> 10;
        println!("{what}: the server's memory peaked at {megabytes} MB");
        assert!(megabytes < 400, "{what} took {megabytes} MB");
    }
}

fn put(table: &str, value: &str) -> Vec<u8> {
    let body = format!(r#"{{"TableName":"{table}","Item":{{"id":{{"S":"a"}},"v":{value}}}}}"#);
    Connection::request("PutItem", body.as_bytes())
}

fn nest(open: &str, inner: &str, close: &str, levels: usize) -> String {
    [&open.repeat(levels), inner, &close.repeat(levels)].concat()
}

#[tokio::test]
async fn malformed_json_is_refused() {
    assert_all_refused("malformed JSON", |table| {
        let bodies: [&[u8]; 8] = [
            b"",
            b"{",
            b"[]",
            b"null",
            b"{} {}",
            br#"{"TableName":7}"#,
            b"{\"TableName\":\"\xff\xfe\xfd\"}",
            b"\0\0\0\0",
        ];
        let values = [
            "null",
            "{}",
            r#""text""#,
            r#"{"S":1}"#,
            r#"{"S":"a","N":"1"}"#,
            r#"{"S":"\ud800"}"#,
            r#"{"B":"*"}"#,
            r#"{"SS":[]}"#,
            r#"{"L":{}}"#,
            r#"{"S":"a"},"#,
        ];
        let bodies = bodies.map(|body| Connection::request("PutItem", body));
        bodies.into_iter().chain(values.map(|value| put(table, value))).collect()
    })
    .await;
}

#[tokio::test]
async fn absurd_numbers_are_refused() {
    assert_all_refused("absurd number", |table| {
        let nines = "9".repeat(2_000_000);
        let long = [format!("1E{nines}"), format!("1E-{nines}"), format!("0.{nines}"), nines];
        let short =
            ["", "NaN", "Infinity", "0x10", "1E", "1E126", "1E-131", "1E9223372036854775807"];
        let numbers = short.into_iter().chain(long.iter().map(String::as_str));
        let puts = numbers.map(|number| put(table, &json!({"N": number}).to_string()));
        let limits = ["-1", "1e999", "-99999999999999999999999"].map(|limit| {
            let body = format!(r#"{{"TableName":"{table}","Limit":{limit}}}"#);
            Connection::request("Scan", body.as_bytes())
        });
        puts.chain(limits).collect()
    })
    .await;
}

/// Each way in which an expression can nest, as a parameter and its text.
fn deep_expressions(bytes: usize) -> Vec<(&'static str, String)> {
    let deep = |start: &str, open: &str, inner: &str, close: &str| {
        let levels = (bytes - start.len() - inner.len()) / (open.len() + close.len());
        start.to_owned() + &nest(open, inner, close, levels)
    };
    vec![
        ("ConditionExpression", deep("", "(", "n=:v", ")")),
        ("ConditionExpression", deep("", "(", "n=:v", "")),
        ("ConditionExpression", deep("", "NOT ", "n=:v", "")),
        ("ConditionExpression", deep("", "NOT(", "n=:v", ")")),
        ("ConditionExpression", deep("", "n=n OR(", "n=:v", ")")),
        ("ConditionExpression", deep("", "", "n=:v", " OR n=:v")),
        ("ConditionExpression", deep(":v=", "size(", "n", ")")),
        ("ConditionExpression", deep(":v=", "", "n", ".a")),
        ("UpdateExpression", deep("SET n=", "if_not_exists(a,", ":v", ")")),
        ("UpdateExpression", deep("SET n=", "list_append(a,", ":v", ")")),
    ]
}

fn update(table: &str, (parameter, text): (&str, String)) -> Vec<u8> {
    let body = json!({
        "TableName": table,
        "Key": {"id": {"S": "a"}},
        "ExpressionAttributeValues": {":v": {"N": "1"}},
        parameter: text,
    });
    Connection::request("UpdateItem", body.to_string().as_bytes())
}

#[tokio::test]
async fn deep_nesting_is_refused() {
    assert_all_refused("deep nesting", |table| {
        let values = [40, 1000, 200_000].into_iter().flat_map(|levels| {
            [
                nest(r#"{"L":["#, r#"{"N":"1"}"#, "]}", levels),
                nest(r#"{"M":{"a":"#, r#"{"N":"1"}"#, "}}", levels),
                nest(r#"{"unknown":"#, "1", "}", levels),
                nest("[", "", "", levels),
            ]
        });
        let updates = deep_expressions(1 << 20).into_iter().map(|deep| update(table, deep));
        values.map(|value| put(table, &value)).chain(updates).collect()
    })
    .await;
}

/// These pass the limit on length, so they reach the parser, and some the storage nodes.
async fn the_deepest_expressions_that_fit_are_run_or_refused(server: &Server) {
    let table = Table::new(server.sdk()).await;
    for deep in [64, 256, 1024, 4096].into_iter().flat_map(deep_expressions) {
        let answer = server.connect().await.exchange(&update(&table.name, deep.clone())).await;
        assert!(answer.as_ref().is_ok_and(|answer| answer.status < 500), "{deep:?}: {answer:?}");
    }
    table.put(row("a", 1)).await;
    assert!(server.processes().iter().all(|process| process.is_alive()));
}

#[tokio::test]
async fn bodies_over_16_mb_are_refused() {
    assert_all_refused("oversized body", |_| {
        // Only its size is wrong with it.
        let body = format!("{{{}}}", " ".repeat(MAX_BODY - 1));
        let mut chunked = Connection::head("ListTables", "transfer-encoding: chunked");
        for chunk in body.as_bytes().chunks(1 << 16) {
            chunked += &format!("{:x}\r\n{}\r\n", chunk.len(), str::from_utf8(chunk).unwrap());
        }
        vec![
            Connection::head("ListTables", "content-length: 1000000000000").into_bytes(),
            Connection::request("ListTables", body.as_bytes()),
            (chunked + "0\r\n\r\n").into_bytes(),
        ]
    })
    .await;
}

#[tokio::test]
async fn sixteen_megabytes_of_tiny_values_are_refused() {
    assert_all_refused("tiny values", |table| {
        const ROOM: usize = MAX_BODY - 200;
        let repeated = |one: &str| format!("{one},").repeat(ROOM / (one.len() + 1) - 1) + one;
        let distinct = |before: &str, after: &str| {
            let count = ROOM / (before.len() + 8 + after.len());
            let each = (1_000_000..).take(count).map(|index| format!("{before}{index}{after}"));
            each.collect::<Vec<_>>().join(",")
        };
        let request = |operation, open: &str, many: String, close: &str| {
            let body = format!(r#"{{"TableName":"{table}",{open}{many}{close}}}"#);
            Connection::request(operation, body.replacen('@', table, 1).as_bytes())
        };
        vec![
            put(table, &format!(r#"{{"L":[{}]}}"#, repeated(r#"{"L":[]}"#))),
            put(table, &format!(r#"{{"NS":[{}]}}"#, distinct("\"", "\""))),
            request("PutItem", r#""Item":{"#, distinct("\"", r#"":{"N":"1"}"#), "}"),
            request(
                "Scan",
                r#""ExpressionAttributeValues":{"#,
                distinct("\":", r#"":{"N":"1"}"#),
                "}",
            ),
            request("GetItem", r#""AttributesToGet":["#, repeated(r#""a""#), "]"),
            request("TransactWriteItems", r#""TransactItems":["#, repeated("{}"), "]"),
            request("BatchGetItem", r#""RequestItems":{"@":{"Keys":["#, repeated("{}"), "]}}"),
            request("BatchWriteItem", r#""RequestItems":{"@":["#, repeated("{}"), "]}"),
            request("CreateTable", r#""GlobalSecondaryIndexes":["#, repeated("{}"), "]"),
        ]
    })
    .await;
}

#[tokio::test]
async fn overload_is_throttled_and_a_throttled_write_is_not_applied() {
    let server = Server::start(Shape::Cluster, &["--max-requests", "8"]).await;
    let bank = Bank::open(&server).await;
    let increment = bank.add("count", 1);

    // With storage paused nothing finishes, so the requests are all there at once.
    let storage = server.with_role("storage");
    storage.iter().for_each(|node| node.signal(Signal::STOP));
    let mut calls: FuturesUnordered<_> =
        (0..64).map(|_| server.call("UpdateItem", &increment)).collect();
    let first = calls.next().await.unwrap();
    assert_eq!((first.status, &*first.error()), (400, "ThrottlingException"));
    storage.iter().for_each(|node| node.signal(Signal::CONT));

    let (mut applied, mut unknown) = (0, 0);
    while let Some(answer) = calls.next().await {
        match answer.status {
            200 => applied += 1,
            500.. => unknown += 1,
            _ => assert_eq!(answer.error(), "ThrottlingException"),
        }
    }
    bank.touch_every_account().await;
    let count = Table { db: server.sdk(), name: bank.table }.number("count").await.unwrap_or(0);
    assert!((applied..=applied + unknown).contains(&count), "{count} of {applied} + {unknown}");
}
