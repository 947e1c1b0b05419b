//! BatchWriteItem and BatchGetItem.

use aws_sdk_dynamodb::types::{DeleteRequest, KeysAndAttributes, PutRequest, WriteRequest};

use crate::harness::Server;
use crate::harness::sdk::{Item, Table, assert_refused, key, number, row};

in_both_shapes!(
    batches_write_and_read_across_tables,
    a_batch_that_is_too_long_or_repeats_a_key_writes_nothing,
);

fn put(item: Item) -> WriteRequest {
    let put = PutRequest::builder().set_item(Some(item)).build().unwrap();
    WriteRequest::builder().put_request(put).build()
}

fn delete(key: Item) -> WriteRequest {
    let delete = DeleteRequest::builder().set_key(Some(key)).build().unwrap();
    WriteRequest::builder().delete_request(delete).build()
}

async fn batches_write_and_read_across_tables(server: &Server) {
    let (left, right) = (Table::new(server.sdk()).await, Table::new(server.sdk()).await);
    right.fill((0..3).map(|id| row(id, 100 + id))).await;
    let write = left.db.batch_write_item();
    let write = write.request_items(&left.name, (0..23).map(|id| put(row(id, id))).collect());
    let write = write.request_items(&right.name, vec![delete(key(1)), put(row(2, 7))]);
    assert_eq!(write.send().await.unwrap().unprocessed_items, Some([].into()));

    let keys = KeysAndAttributes::builder().set_keys(Some((0..50).map(key).collect()));
    let keys = keys.consistent_read(true).build().unwrap();
    let read = left.db.batch_get_item().request_items(&left.name, keys.clone());
    let read = read.request_items(&right.name, keys).send().await.unwrap();
    assert_eq!(read.unprocessed_keys, Some([].into()));
    for (table, expected) in [(left, (0..23).collect()), (right, vec![7, 100])] {
        let items = &read.responses().unwrap()[&table.name];
        let mut found: Vec<_> = items.iter().map(|item| number(item, "n")).collect();
        found.sort_unstable();
        assert_eq!(found, expected);
    }
}

async fn a_batch_that_is_too_long_or_repeats_a_key_writes_nothing(server: &Server) {
    let table = Table::new(server.sdk()).await;
    let cases = [
        ((0..26).map(|id| put(row(id, 1))).collect(), ""),
        (vec![put(row(0, 1)), put(row(1, 1)), delete(key(1))], "duplicates"),
    ];
    for (writes, words) in cases {
        let result = table.db.batch_write_item().request_items(&table.name, writes).send().await;
        assert_refused(result, "ValidationException", words);
        assert_eq!(table.get(key(0)).await, None);
    }
}
