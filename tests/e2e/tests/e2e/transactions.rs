//! Write and read transactions: all or nothing, alone and under contention.

use std::cell::Cell;

use aws_sdk_dynamodb::types::{ReturnValuesOnConditionCheckFailure, TransactWriteItem};
use futures::future::{join, join_all};

use crate::harness::sdk::{Table, assert_refused, codes, item, key, n, number, reasons, row, s};
use crate::harness::{Server, Shape, eventually};

in_both_shapes!(
    all_four_actions_commit_together_across_tables,
    a_cancellation_gives_a_reason_for_each_position_and_changes_nothing,
    a_read_transaction_answers_by_position,
    a_transaction_may_have_100_actions_and_4_mb_and_no_item_twice,
    contended_transfers_all_commit_and_every_snapshot_adds_up,
    racing_withdrawals_never_overdraw,
);

async fn all_four_actions_commit_together_across_tables(server: &Server) {
    let (stock, orders) = (Table::new(server.sdk()).await, Table::new(server.sdk()).await);
    stock.fill([row("lamp", 3), row("open", 1)]).await;
    orders.put(row("basket", 2)).await;
    let actions = [
        stock.checking(key("open"), "attribute_exists(id)"),
        stock.adding("lamp", -2),
        orders.putting(row("lamp", 2)),
        orders.deleting(key("basket")),
    ];
    stock.transact(actions).await.unwrap();

    assert_eq!([stock.number("lamp").await, stock.number("open").await], [Some(1), Some(1)]);
    assert_eq!([orders.number("lamp").await, orders.number("basket").await], [Some(2), None]);
}

async fn a_cancellation_gives_a_reason_for_each_position_and_changes_nothing(server: &Server) {
    let table = Table::new(server.sdk()).await;
    let before = [row("poor", 1), row("kept", 1), item([("id", s("text")), ("n", s("one"))])];
    table.fill(before.clone()).await;
    let mut overdraft = table.adding("poor", -2);
    overdraft.update.as_mut().unwrap().return_values_on_condition_check_failure =
        Some(ReturnValuesOnConditionCheckFailure::AllOld);

    let actions = [
        table.putting(row("new", 1)),
        overdraft,
        table.deleting(key("kept")),
        table.checking(key("absent"), "attribute_exists(id)"),
    ];
    let failed = reasons(table.transact(actions).await);
    let condition = "ConditionalCheckFailed";
    assert_eq!(codes(&failed), ["None", condition, "None", condition]);
    let items: Vec<_> = failed.iter().map(|reason| reason.item()).collect();
    assert_eq!(items, [None, Some(&before[0]), None, None]);

    let invalid = table.transact([table.adding("kept", 1), table.adding("text", 1)]).await;
    assert_eq!(codes(&reasons(invalid)), ["None", "ValidationError"]);

    assert_eq!(table.snapshot(["poor", "kept", "text"].map(key)).await, before.map(Some));
    assert_eq!(table.get(key("new")).await, None);
}

async fn a_read_transaction_answers_by_position(server: &Server) {
    let (left, right) = (Table::new(server.sdk()).await, Table::new(server.sdk()).await);
    left.put(row("a", 1)).await;
    right.put(row("a", 2)).await;
    let mut projected = right.getting(key("a"));
    projected.get.as_mut().unwrap().projection_expression = Some("n".into());

    let gets = vec![projected, left.getting(key("absent")), left.getting(key("a"))];
    let output = left.db.transact_get_items().set_transact_items(Some(gets)).send().await.unwrap();
    let items: Vec<_> = output.responses().iter().map(|response| response.item.clone()).collect();
    assert_eq!(items, [Some(item([("n", n(2))])), None, Some(row("a", 1))]);
}

async fn a_transaction_may_have_100_actions_and_4_mb_and_no_item_twice(server: &Server) {
    let table = Table::new(server.sdk()).await;
    let puts = |count: usize, bytes: usize| -> Vec<TransactWriteItem> {
        let sized = |id: usize| item([("id", s(id.to_string())), ("v", s("x".repeat(bytes)))]);
        (0..count).map(|id| table.putting(sized(id))).collect()
    };
    let refused = [
        (puts(101, 1), "100"),
        (puts(0, 1), "greater than or equal to 1"),
        (puts(11, 400_000), "cannot exceed 4"),
        (vec![table.adding(0, 1), table.deleting(key(0))], "multiple operations on one item"),
    ];
    for (actions, words) in refused {
        assert_refused(table.transact(actions).await, "ValidationException", words);
        assert_eq!(table.get(key(0)).await, None);
    }
    for (count, bytes) in [(10, 400_000), (100, 1)] {
        table.transact(puts(count, bytes)).await.unwrap();
        let items = table.snapshot((0..count).map(key)).await.into_iter().flatten();
        let lengths: Vec<_> = items.map(|item| item["v"].as_s().unwrap().len()).collect();
        assert_eq!(lengths, vec![bytes; count]);
    }
}

async fn contended_transfers_all_commit_and_every_snapshot_adds_up(server: &Server) {
    const ACCOUNTS: usize = 4;
    const CLIENTS: u64 = 12;
    let table = &Table::new(server.sdk()).await;
    table.fill((0..ACCOUNTS).map(|id| row(id, 10_000))).await;
    let balances = async || -> Vec<i64> {
        let items = table.snapshot((0..ACCOUNTS).map(key)).await;
        items.iter().flatten().map(|item| number(item, "n")).collect()
    };

    let (expected, finished) = (&[(); ACCOUNTS].map(|()| Cell::new(10_000)), &Cell::new(0));
    let writers = (0..CLIENTS).map(|seed| async move {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..15 {
            let (from, amount) = (random.usize(..ACCOUNTS), random.i64(1..10));
            let to = (from + random.usize(1..ACCOUNTS)) % ACCOUNTS;
            // The SDK does not retry a cancellation, so one conflict would fail the test.
            table.transact([table.adding(from, -amount), table.adding(to, amount)]).await.unwrap();
            expected[from].update(|balance| balance - amount);
            expected[to].update(|balance| balance + amount);
        }
        finished.update(|count| count + 1);
    });
    let readers = (0..3).map(|_| async {
        while finished.get() < CLIENTS {
            assert_eq!(balances().await.iter().sum::<i64>(), 40_000);
        }
    });
    join(join_all(readers), join_all(writers)).await;
    assert_eq!(balances().await, expected.each_ref().map(Cell::get));
}

async fn racing_withdrawals_never_overdraw(server: &Server) {
    let table = Table::new(server.sdk()).await;
    table.put(row("pot", 7)).await;
    let withdraw = |id| table.transact([table.adding("pot", -1), table.putting(row(id, 1))]);
    let results = join_all((0..20).map(withdraw)).await;

    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 7);
    assert_eq!(table.number("pot").await, Some(0));
    for (result, receipt) in results.into_iter().zip(table.snapshot((0..20).map(key)).await) {
        assert_eq!(result.is_ok(), receipt.is_some());
        if result.is_err() {
            assert_eq!(codes(&reasons(result)), ["ConditionalCheckFailed", "None"]);
        }
    }
}

#[tokio::test]
async fn on_conflict_cancel_cancels_contended_transactions_whole() {
    let server = Server::start(Shape::Cluster, &["--on-conflict", "cancel"]).await;
    let table = Table::new(server.sdk()).await;
    let increments = || table.transact((0..8).map(|id| table.adding(id, 1)).collect::<Vec<_>>());

    let (mut committed, mut cancelled) = (0, 0);
    eventually("some transactions were cancelled and some committed", async || {
        for result in join_all((0..8).map(|_| increments())).await.into_iter() {
            if result.is_ok() {
                committed += 1;
                continue;
            }
            let reasons = reasons(result);
            assert_eq!(reasons.len(), 8);
            assert!(codes(&reasons).contains(&"TransactionConflict"), "{reasons:?}");
            cancelled += 1;
        }
        // Rivals may all cancel each other, so one runs alone.
        committed += i64::from(increments().await.is_ok());
        (committed > 0 && cancelled >= 10).then_some(())
    })
    .await;
    for id in 0..8 {
        assert_eq!(table.number(id).await, Some(committed));
    }
}
