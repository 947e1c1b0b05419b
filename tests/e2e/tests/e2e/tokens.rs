//! ClientRequestToken: a transaction that is sent twice happens once.

use futures::future::join_all;

use crate::harness::Server;
use crate::harness::sdk::{Table, assert_refused, codes, reasons, row, unique};

in_both_shapes!(
    a_replay_succeeds_and_changes_nothing_though_its_condition_now_fails,
    replays_that_race_apply_once,
    a_token_cannot_be_used_for_another_transaction,
    a_replay_succeeds_after_its_table_was_deleted,
    the_token_of_a_cancelled_transaction_can_be_used_again,
);

async fn funded(server: &Server) -> (Table, String) {
    let table = Table::new(server.sdk()).await;
    table.fill([row("from", 10), row("to", 0)]).await;
    (table, unique("token"))
}

async fn balances(table: &Table) -> [i64; 2] {
    [table.number("from").await.unwrap(), table.number("to").await.unwrap()]
}

async fn a_replay_succeeds_and_changes_nothing_though_its_condition_now_fails(server: &Server) {
    let (table, token) = funded(server).await;
    let transfer = [table.adding("from", -10), table.adding("to", 10)];
    for _ in 0..3 {
        table.transact_as(&token, &transfer).await.unwrap();
        assert_eq!(balances(&table).await, [0, 10]);
    }
}

async fn replays_that_race_apply_once(server: &Server) {
    let (table, _) = funded(server).await;
    let transfer = [table.adding("from", -1), table.adding("to", 1)];
    for done in 1..=10 {
        let token = unique("token");
        for result in join_all((0..6).map(|_| table.transact_as(&token, &transfer))).await {
            result.unwrap();
        }
        assert_eq!(balances(&table).await, [10 - done, done]);
    }
}

async fn a_token_cannot_be_used_for_another_transaction(server: &Server) {
    let (table, token) = funded(server).await;
    table.transact_as(&token, &[table.adding("from", -1), table.adding("to", 1)]).await.unwrap();
    // The second would fail its condition, but the mismatch comes first.
    for amount in [2, 200] {
        let other = [table.adding("from", -amount), table.adding("to", amount)];
        let result = table.transact_as(&token, &other).await;
        assert_refused(result, "IdempotentParameterMismatchException", "");
    }
    assert_eq!(balances(&table).await, [9, 1]);
}

async fn a_replay_succeeds_after_its_table_was_deleted(server: &Server) {
    let (table, token) = funded(server).await;
    let transfer = [table.adding("from", -1), table.adding("to", 1)];
    table.transact_as(&token, &transfer).await.unwrap();
    table.db.delete_table().table_name(&table.name).send().await.unwrap();

    // A 4xx would tell the client that its transfer never happened.
    table.transact_as(&token, &transfer).await.unwrap();
    let fresh = table.transact_as(&unique("token"), &transfer).await;
    assert_refused(fresh, "ResourceNotFoundException", "not found");
}

async fn the_token_of_a_cancelled_transaction_can_be_used_again(server: &Server) {
    let (table, token) = funded(server).await;
    let transfer = [table.adding("from", -15), table.adding("to", 15)];
    let refused = reasons(table.transact_as(&token, &transfer).await);
    assert_eq!(codes(&refused), ["ConditionalCheckFailed", "None"]);

    table.put(row("from", 30)).await;
    for _ in 0..2 {
        table.transact_as(&token, &transfer).await.unwrap();
        assert_eq!(balances(&table).await, [15, 15]);
    }
}
