//! Creating, describing, listing and deleting tables.

use std::time::Duration;

use aws_sdk_dynamodb::client::Waiters;
use aws_sdk_dynamodb::types::{KeyType, TableStatus};

use crate::harness::Server;
use crate::harness::sdk::{Table, assert_refused, create_table, key, row, unique};

in_both_shapes!(
    a_new_table_is_active_and_describes_itself,
    tables_are_listed_in_order_across_pages,
    a_table_made_again_under_the_same_name_starts_empty,
);

async fn a_new_table_is_active_and_describes_itself(server: &Server) {
    let Table { db, name } = Table::keyed(server.sdk(), &[("owner", "S"), ("at", "N")]).await;
    let waiting = db.wait_until_table_exists().table_name(&name).wait(Duration::from_secs(60));
    let table = waiting.await.unwrap().into_result().unwrap().table.unwrap();

    assert_eq!(table.table_status(), Some(&TableStatus::Active));
    assert!(table.table_arn().unwrap().ends_with(&format!(":table/{name}")));
    let keys: Vec<_> =
        table.key_schema().iter().map(|key| (key.attribute_name(), key.key_type())).collect();
    assert_eq!(keys, [("owner", &KeyType::Hash), ("at", &KeyType::Range)]);

    let again = create_table(&db, &name, &[("id", "S")]).send().await;
    assert_refused(again, "ResourceInUseException", &name);
}

async fn tables_are_listed_in_order_across_pages(server: &Server) {
    let (db, prefix) = (server.sdk(), unique("listed"));
    let name = |letter| format!("{prefix}-{letter}");
    for letter in ['c', 'a', 'e', 'b', 'd'] {
        create_table(&db, &name(letter), &[("id", "S")]).send().await.unwrap();
    }
    let pages = db.list_tables().exclusive_start_table_name(name('a')).into_paginator();
    let mut listed = pages.page_size(2).items().send().try_collect().await.unwrap();
    listed.retain(|listed| listed.starts_with(&prefix));
    assert_eq!(listed, ['b', 'c', 'd', 'e'].map(name));
}

async fn a_table_made_again_under_the_same_name_starts_empty(server: &Server) {
    let table = Table::new(server.sdk()).await;
    let Table { db, name } = &table;
    table.fill((0..30).map(|id| row(id, 1))).await;
    db.delete_table().table_name(name).send().await.unwrap();

    let missing = "ResourceNotFoundException";
    assert_refused(db.describe_table().table_name(name).send().await, missing, "not found");
    assert_refused(db.delete_table().table_name(name).send().await, missing, "not found");
    let get = db.get_item().table_name(name).set_key(Some(key(0)));
    assert_refused(get.send().await, missing, "not found");
    assert_refused(table.transact([table.adding(0, 1)]).await, missing, "not found");

    create_table(db, name, &[("id", "S")]).send().await.unwrap();
    assert_eq!(table.snapshot((0..30).map(key)).await, vec![None; 30]);
}
