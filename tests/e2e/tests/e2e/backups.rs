//! Backups and point-in-time recovery, as `docs/backups.md` tells an operator to use them.

use std::time::{Duration, SystemTime};

use aws_sdk_dynamodb::primitives::DateTime;
use aws_sdk_dynamodb::types::{
    BackupStatus, BackupTypeFilter, PointInTimeRecoverySpecification, TableStatus,
};
use serde_json::{Value, json};

use crate::bank::Bank;
use crate::harness::sdk::{Table, assert_refused, key, row, unique};
use crate::harness::{Server, Shape, eventually};
use crate::indexes::{add_index_by_n, await_index, numbers};

in_both_shapes!(
    a_backup_outlives_its_table_and_restores_it_with_its_index,
    a_table_that_was_emptied_by_mistake_is_restored_to_just_before,
    a_deleted_table_with_recovery_leaves_a_backup,
    backups_and_restores_taken_during_transfers_add_up,
);

/// A table of 300 rows with an index, and what a scan of either shows.
async fn indexed_table(server: &Server) -> (Table, Vec<String>) {
    let table = Table::new(server.sdk()).await;
    add_index_by_n(server, &table).await;
    table.fill((0..300).map(|id| row(id, id % 7))).await;
    await_index(server, &table, 300).await;
    let rows = numbers(server, &table, None).await;
    (table, rows)
}

async fn enable_recovery(server: &Server, table: &str) {
    let on = PointInTimeRecoverySpecification::builder().point_in_time_recovery_enabled(true);
    let request = server.sdk().update_continuous_backups().table_name(table);
    request.point_in_time_recovery_specification(on.build().unwrap()).send().await.unwrap();
}

async fn back_up(server: &Server, table: &str) -> String {
    let request = server.sdk().create_backup().table_name(table).backup_name("nightly");
    request.send().await.unwrap().backup_details.unwrap().backup_arn
}

/// Restores a backup as soon as it is available.
async fn restore(server: &Server, arn: &str) -> String {
    let (db, name) = (server.sdk(), unique("restored"));
    eventually("the backup is available", async || {
        let described = db.describe_backup().backup_arn(arn).send().await.ok()?;
        let status = described.backup_description?.backup_details?.backup_status;
        (status == BackupStatus::Available).then_some(())
    })
    .await;
    db.restore_table_from_backup().backup_arn(arn).target_table_name(&name).send().await.unwrap();
    name
}

async fn go_back(server: &Server, table: &str, time: Option<SystemTime>) -> String {
    let (request, name) = (server.sdk().restore_table_to_point_in_time(), unique("restored"));
    let request = request
        .source_table_name(table)
        .target_table_name(&name)
        .set_restore_date_time(time.map(DateTime::from))
        .use_latest_restorable_time(time.is_none());
    request.send().await.unwrap();
    name
}

async fn active(server: &Server, name: String) -> Table {
    let db = server.sdk();
    eventually("the table is active", async || {
        let table = db.describe_table().table_name(&name).send().await.ok()?.table?;
        (table.table_status == Some(TableStatus::Active)).then_some(())
    })
    .await;
    Table { db, name }
}

async fn assert_holds(server: &Server, table: &Table, rows: &[String]) {
    assert_eq!(numbers(server, table, Some("by-n")).await, rows);
    assert_eq!(numbers(server, table, None).await, rows);
}

async fn a_backup_outlives_its_table_and_restores_it_with_its_index(server: &Server) {
    let (db, (table, rows)) = (server.sdk(), indexed_table(server).await);
    let arn = back_up(server, &table.name).await;
    table.put(row(0, 1000)).await;
    eventually("the table is deleted", async || {
        db.delete_table().table_name(&table.name).send().await.ok()
    })
    .await;

    let restored = active(server, restore(server, &arn).await).await;
    assert_holds(server, &restored, &rows).await;
    restored.transact([restored.adding(1, 5), restored.adding("new", 2)]).await.unwrap();
    assert_eq!(restored.number(1).await, Some(6));
    await_index(server, &restored, 301).await;

    let listed = db.list_backups().table_name(&table.name).send().await.unwrap();
    assert_eq!(listed.backup_summaries()[0].backup_arn(), Some(&*arn));
    db.delete_backup().backup_arn(&arn).send().await.unwrap();
    let described = db.describe_backup().backup_arn(&arn).send().await;
    assert_refused(described, "BackupNotFoundException", &arn);
}

async fn a_table_that_was_emptied_by_mistake_is_restored_to_just_before(server: &Server) {
    let (db, (table, _)) = (server.sdk(), indexed_table(server).await);
    enable_recovery(server, &table.name).await;
    table.transact([table.adding(1, 5), table.deleting(key(2))]).await.unwrap();
    table.put(row("late", 1)).await;
    let rows = numbers(server, &table, None).await;
    // A busy machine delays the beacons by which processes correct their clocks.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let before = SystemTime::now();
    tokio::time::sleep(Duration::from_secs(1)).await;
    let deletes: Vec<_> = (0..300).map(|id| table.deleting(key(id))).collect();
    for deletes in deletes.chunks(100) {
        table.transact(deletes).await.unwrap();
    }
    db.delete_item().table_name(&table.name).set_key(Some(key("late"))).send().await.unwrap();
    assert_eq!(numbers(server, &table, None).await, [""; 0]);

    let restored = active(server, go_back(server, &table.name, Some(before)).await).await;
    assert_holds(server, &restored, &rows).await;
    let latest = active(server, go_back(server, &table.name, None).await).await;
    assert_holds(server, &latest, &[]).await;
}

async fn a_deleted_table_with_recovery_leaves_a_backup(server: &Server) {
    let (db, (table, rows)) = (server.sdk(), indexed_table(server).await);
    enable_recovery(server, &table.name).await;
    db.delete_table().table_name(&table.name).send().await.unwrap();
    let listed = db.list_backups().table_name(&table.name).backup_type(BackupTypeFilter::System);
    let backup = listed.send().await.unwrap().backup_summaries.unwrap().remove(0);
    assert_eq!(backup.backup_name, Some(format!("{}$DeletedTableBackup", table.name)));
    let restored = active(server, restore(server, backup.backup_arn().unwrap()).await).await;
    assert_holds(server, &restored, &rows).await;
}

/// Returns how many transfers a copy of the bank has receipts for.
async fn assert_adds_up(server: &Server, table: &Table) -> usize {
    let mut request = json!({"TableName": table.name, "ConsistentRead": true});
    let (mut money, mut receipts) = (0, 0);
    loop {
        let page = server.call("Scan", &request).await.ok();
        for item in page["Items"].as_array().unwrap() {
            match item["id"]["S"].as_str().unwrap().starts_with("transfer") {
                true => receipts += 1,
                false => money += item["n"]["N"].as_str().unwrap().parse::<i64>().unwrap(),
            }
        }
        request["ExclusiveStartKey"] = page["LastEvaluatedKey"].clone();
        if request["ExclusiveStartKey"] == Value::Null {
            assert_eq!(money, 0, "{} holds a part of a transfer", table.name);
            return receipts;
        }
    }
}

async fn backups_and_restores_taken_during_transfers_add_up(server: &Server) {
    let bank = Bank::open(server).await;
    let load = bank.load();
    load.progress().await;
    let (acknowledged, arn) = (load.acknowledged(), back_up(server, &bank.table).await);
    enable_recovery(server, &bank.table).await;
    load.progress().await;
    let moment = SystemTime::now();
    load.progress().await;
    let past = go_back(server, &bank.table, Some(moment)).await;
    let copies = [restore(server, &arn).await, past];
    load.progress().await;
    let transfers = load.stop().await.len();
    for copy in copies {
        let receipts = assert_adds_up(server, &active(server, copy).await).await;
        assert!((acknowledged..transfers).contains(&receipts), "{receipts} of {transfers}");
    }
}

#[tokio::test]
async fn a_restore_that_a_crash_interrupts_is_active_only_once_it_is_whole() {
    let mut server = Server::start(Shape::Solo, &[]).await;
    let table = Table::new(server.sdk()).await;
    table.fill((0..5_000).map(|id| row(id, id))).await;
    let name = restore(&server, &back_up(&server, &table.name).await).await;
    server.crash().await;
    server.restart().await;
    let restored = active(&server, name).await;
    assert_eq!(numbers(&server, &restored, None).await, numbers(&server, &table, None).await);
}
