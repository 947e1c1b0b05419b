//! Query and Scan, through the SDK's paginators.

use aws_sdk_dynamodb::types::Select;
use futures::future::join_all;

use crate::harness::Server;
use crate::harness::sdk::{Item, Table, item, n, number, row, s};

in_both_shapes!(
    a_query_pages_through_its_range_in_either_direction,
    a_limit_counts_the_items_read_before_the_filter,
    a_page_ends_at_1_mb,
    parallel_segments_together_hold_each_item_once,
    a_consistent_query_sees_the_transaction_that_was_just_acknowledged,
);

fn event(id: &str, at: i64) -> Item {
    item([("id", s(id)), ("n", n(at))])
}

async fn events(server: &Server, items: impl IntoIterator<Item = Item>) -> Table {
    let table = Table::keyed(server.sdk(), &[("id", "S"), ("n", "N")]).await;
    table.fill(items).await;
    table
}

fn numbers(items: &[Item]) -> Vec<i64> {
    items.iter().map(|item| number(item, "n")).collect()
}

async fn a_query_pages_through_its_range_in_either_direction(server: &Server) {
    let all = (-15..15).flat_map(|at| [event("a", at), event("ab", at)]);
    let Table { db, name } = events(server, all).await;
    for forward in [true, false] {
        let query = db.query().table_name(&name).scan_index_forward(forward);
        let query = query.key_condition_expression("id = :id AND n BETWEEN :low AND :high");
        let values = item([(":id", s("a")), (":low", n(-11)), (":high", n(11))]);
        let pages = query.set_expression_attribute_values(Some(values)).into_paginator();
        let items = pages.page_size(4).items().send().try_collect().await.unwrap();
        let sign = if forward { 1 } else { -1 };
        assert_eq!(items, (-11..=11).map(|at| event("a", sign * at)).collect::<Vec<_>>());
    }
}

async fn a_limit_counts_the_items_read_before_the_filter(server: &Server) {
    let parity = |at| item([("id", s("a")), ("n", n(at)), ("odd", n(at % 2))]);
    let Table { db, name } = events(server, (0..20).map(parity)).await;
    let query = db.query().table_name(name).key_condition_expression("id = :id").limit(7);
    let query = query
        .filter_expression("odd = :yes")
        .set_expression_attribute_values(Some(item([(":id", s("a")), (":yes", n(1))])));

    let page = query.clone().send().await.unwrap();
    assert_eq!(numbers(page.items()), [1, 3, 5]);
    assert_eq!(page.last_evaluated_key, Some(event("a", 6)));
    let counted = query.select(Select::Count).send().await.unwrap();
    assert_eq!((counted.count, counted.scanned_count, counted.items), (3, 7, None));
}

async fn a_page_ends_at_1_mb(server: &Server) {
    let large = |at| item([("id", s("a")), ("n", n(at)), ("v", s("x".repeat(300_000)))]);
    let Table { db, name } = events(server, (0..6).map(large)).await;
    let scan = db.scan().table_name(name).projection_expression("n").consistent_read(true);
    let pages = scan.into_paginator().send().try_collect().await.unwrap();
    let pages: Vec<_> = pages.iter().map(|page| numbers(page.items())).collect();
    assert!(pages.iter().all(|page| page.len() <= 4), "{pages:?}");
    assert_eq!(pages.concat(), [0, 1, 2, 3, 4, 5]);
}

async fn parallel_segments_together_hold_each_item_once(server: &Server) {
    let table = Table::new(server.sdk()).await;
    table.fill((0..200).map(|id| row(id, id))).await;
    for segments in [1, 5, 17] {
        let scan = table.db.scan().table_name(&table.name).total_segments(segments);
        let segment = |index| scan.clone().segment(index).into_paginator().page_size(23).items();
        let parts = join_all((0..segments).map(|index| segment(index).send().try_collect())).await;
        let parts: Vec<_> = parts.into_iter().map(|part| numbers(&part.unwrap())).collect();
        assert!(segments == 1 || parts.iter().all(|part| part.len() < 100), "{parts:?}");
        let mut found = parts.concat();
        found.sort_unstable();
        assert_eq!(found, (0..200).collect::<Vec<_>>());
    }
}

async fn a_consistent_query_sees_the_transaction_that_was_just_acknowledged(server: &Server) {
    let table = events(server, []).await;
    let query = table.db.query().table_name(&table.name).consistent_read(true);
    let query = query.key_condition_expression("id = :a").expression_attribute_values(":a", s("a"));
    for at in 0..20 {
        // The other items take the transaction to other partitions, and so through two phases.
        table.fill(["a", "b", "c", "d"].map(|id| event(id, at))).await;
        let page = query.clone().send().await.unwrap();
        assert_eq!(numbers(page.items()), (0..=at).collect::<Vec<_>>());
    }
}
