//! Creates, fills and reads back the load test's own tables.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::items::{GROUP_ITEMS, KEY, Kind, OPENING_BALANCE, Table, commas};
use crate::client::{Client, Target};
use crate::progress_bar;
use crate::report::Audit;

const CONNECTIONS: usize = 8;
/// The number of the item that is written last, to say that the table is full.
const FILLED: u64 = 9_999_999_999;

pub async fn prepare(target: &Arc<Target>, table: &Arc<Table>) -> Result<()> {
    let mut client = Client::new(target, 0);
    // A wrong address should be reported now, not after a minute of patience.
    client.connect().await?;
    create(&mut client, table)
        .await
        .with_context(|| format!("cannot set up the table {}", table.name))?;
    if matches!(table.kind, Kind::Queues | Kind::Lists(_)) {
        return Ok(());
    }
    let marker = format!(r#"{{{},"ConsistentRead":true}}"#, table.address(FILLED));
    if client.insist("GetItem", &marker).await?.get("Item").is_none() {
        fill(target, table)
            .await
            .with_context(|| format!("cannot fill the table {}", table.name))?;
        client.insist("PutItem", &table.put(FILLED, 0).to_string()).await?;
    }
    Ok(())
}

async fn create(client: &mut Client, table: &Table) -> Result<()> {
    let name = json!({"TableName": table.name}).to_string();
    for _ in 0..1200 {
        match client.insist("DescribeTable", &name).await {
            Ok(reply) => {
                let ours = reply["Table"]["KeySchema"][0]["AttributeName"] == KEY;
                ensure!(ours, "a table of that name exists, and the load test did not make it");
                if reply["Table"]["TableStatus"] == "ACTIVE" {
                    return Ok(());
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            Err(failure) if failure.error == "ResourceNotFoundException" => {
                match client.insist("CreateTable", &definition(table).to_string()).await {
                    Err(failure) if failure.error != "ResourceInUseException" => {
                        return Err(failure.into());
                    }
                    _ => {}
                }
            }
            Err(failure) => return Err(failure.into()),
        }
    }
    bail!("it did not become active")
}

fn definition(table: &Table) -> Value {
    let attribute = |name, kind| json!({"AttributeName": name, "AttributeType": kind});
    let key = |name, role| json!({"AttributeName": name, "KeyType": role});
    let (mut attributes, mut keys) = (vec![attribute(KEY, "S")], vec![key(KEY, "HASH")]);
    let mut request = json!({"TableName": table.name, "BillingMode": "PAY_PER_REQUEST"});
    match table.kind {
        Kind::Sorted | Kind::Queues => {
            attributes.push(attribute("place", "N"));
            keys.push(key("place", "RANGE"));
        }
        Kind::Indexed => {
            attributes.push(attribute("shelf", "S"));
            request["GlobalSecondaryIndexes"] = json!([
                {"IndexName": "by-shelf", "KeySchema": [key("shelf", "HASH")], "Projection": {"ProjectionType": "ALL"}}
            ]);
        }
        Kind::Streamed => {
            request["StreamSpecification"] =
                json!({"StreamEnabled": true, "StreamViewType": "NEW_AND_OLD_IMAGES"});
        }
        Kind::Items | Kind::Accounts | Kind::Lists(_) => {}
    }
    request["AttributeDefinitions"] = attributes.into();
    request["KeySchema"] = keys.into();
    request
}

async fn fill(target: &Arc<Target>, table: &Arc<Table>) -> Result<()> {
    // Whole groups, so that every query finds a full page.
    let keys = table.shape.keys;
    let count = if table.kind.is_sorted() { keys.next_multiple_of(GROUP_ITEMS) } else { keys };
    in_batches(
        target,
        table,
        count,
        "filling",
        |table, numbers| {
            let puts = commas(numbers, |f, &number| {
                write!(f, r#"{{"Put":{}}}"#, table.put(number, number as u32))
            });
            ("TransactWriteItems", format!(r#"{{"TransactItems":[{puts}]}}"#))
        },
        |_| 0,
    )
    .await
    .map(drop)
}

/// Adds up every account. Transfers only move money, so the total must be what it was at first.
pub async fn audit(target: &Arc<Target>, table: &Arc<Table>) -> Result<Audit> {
    let request = |table: &Table, numbers: &[u64]| {
        let gets = commas(numbers, |f, &number| {
            write!(f, r#"{{"Get":{{{},"ProjectionExpression":"amount"}}}}"#, table.address(number))
        });
        ("TransactGetItems", format!(r#"{{"TransactItems":[{gets}]}}"#))
    };
    let sum = |reply: &Value| {
        let accounts = reply["Responses"].as_array().into_iter().flatten();
        accounts
            .filter_map(|account| account["Item"]["amount"]["N"].as_str()?.parse::<i64>().ok())
            .sum()
    };
    let keys = table.shape.keys;
    let found = in_batches(target, table, keys, "auditing", request, sum)
        .await
        .context("cannot read the accounts")?;
    let expected = i64::from(keys) * OPENING_BALANCE as i64;
    Ok(Audit { passed: found == expected, expected, found })
}

/// Sends one request for each batch of the first `count` items, and adds up what the replies measure.
async fn in_batches(
    target: &Arc<Target>,
    table: &Arc<Table>,
    count: u32,
    doing: &str,
    request: fn(&Table, &[u64]) -> (&'static str, String),
    measure: fn(&Value) -> i64,
) -> Result<i64> {
    let (count, size) = (u64::from(count), table.items_per_transaction());
    let bar = progress_bar(doing, count);
    let mut tasks = JoinSet::new();
    for connection in 0..CONNECTIONS {
        let (mut client, table, bar) =
            (Client::new(target, connection), table.clone(), bar.clone());
        tasks.spawn(async move {
            let mut total = 0;
            for first in ((connection * size) as u64..count).step_by(CONNECTIONS * size) {
                let numbers: Vec<u64> = (first..count).take(size).collect();
                let (operation, mut body) = request(&table, &numbers);
                if operation == "TransactWriteItems" {
                    // Without a token, an attempt that timed out could land later and undo a transfer.
                    client.add_token(&mut body);
                }
                total += measure(&client.insist(operation, &body).await?);
                bar.inc(numbers.len() as u64);
            }
            anyhow::Ok(total)
        });
    }
    tasks.join_all().await.into_iter().sum()
}
