//! `kill -9` and pauses of real processes, in the middle of a load of transfers.

use std::time::{Duration, Instant};

use futures::future::join_all;
use rustix::process::Signal;
use serde_json::json;

use crate::bank::{Bank, Load};
use crate::harness::{Process, Server, Shape, eventually, took};

async fn under_load(shape: Shape) -> (Server, Bank, Load) {
    let server = Server::start(shape, &[]).await;
    let bank = Bank::open(&server).await;
    let load = bank.load();
    load.progress().await;
    (server, bank, load)
}

async fn status_passes(server: &Server) -> bool {
    server.run(&["status", "--config", "data/cluster.toml"]).await.status.success()
}

async fn heal(server: &mut Server, dead: &[Process]) {
    dead.iter().for_each(|process| server.revive(process));
    let whole = async || status_passes(server).await.then_some(());
    eventually("every replica has caught up", whole).await;
}

#[tokio::test]
async fn writes_go_on_without_a_whole_zone() {
    let (mut server, bank, load) = under_load(Shape::Cluster).await;
    let zone = server.with_role("storage").remove(0).zone;
    let mut victims = server.processes();
    victims.retain(|process| process.zone == zone && process.role != "router");
    assert_eq!(victims.iter().filter(|process| process.role == "storage").count(), 2);

    let start = Instant::now();
    server.kill(&victims).await;
    bank.touch_every_account().await;
    took("writes resumed without a zone", start, Duration::from_secs(2));

    load.progress().await;
    let transfers = load.stop().await;
    assert!(!status_passes(&server).await, "the status hides two dead replicas");
    heal(&mut server, &victims).await;
    bank.audit(transfers).await;
}

#[tokio::test]
async fn without_three_replicas_nothing_is_promised_until_one_is_back() {
    let (mut server, bank, load) = under_load(Shape::Cluster).await;
    let victims: Vec<_> = server.with_role("storage").into_iter().step_by(2).collect();
    server.kill(&victims).await;

    let mut read = bank.key("read");
    read["ConsistentRead"] = json!(true);
    let updates = ["a", "b"].map(|id| json!({"Update": bank.add(id, 1)}));
    let gets = ["c", "d"].map(|id| json!({"Get": bank.key(id)}));
    let requests = [
        ("UpdateItem", bank.add("written", 1)),
        ("GetItem", read),
        ("TransactWriteItems", json!({"TransactItems": updates})),
        ("TransactGetItems", json!({"TransactItems": gets})),
    ];
    join_all(requests.iter().map(async |(operation, request)| {
        let start = Instant::now();
        let answer = server.call(operation, request).await;
        assert!(answer.status >= 500, "{operation}: {answer:?}");
        let what = format!("{operation} got a {} without a quorum", answer.status);
        took(&what, start, Duration::from_secs(6));
    }))
    .await;

    let start = Instant::now();
    server.revive(&victims[0]);
    bank.touch_every_account().await;
    println!("service returned with a fourth replica: {:.3?}", start.elapsed());
    load.progress().await;
    bank.audit(load.stop().await).await;
}

#[tokio::test]
async fn a_dead_coordinator_leaves_no_item_stuck_and_no_transaction_in_part() {
    let (mut server, bank, load) = under_load(Shape::Cluster).await;
    // The second round also shows that the first coordinator came back.
    for coordinator in server.with_role("coordinator") {
        let start = Instant::now();
        server.kill(std::slice::from_ref(&coordinator)).await;
        bank.touch_every_account().await;
        took("items were usable without a coordinator", start, Duration::from_secs(3));
        server.revive(&coordinator);
        load.progress().await;
    }
    bank.audit(load.stop().await).await;
}

#[tokio::test]
async fn processes_that_wake_from_a_pause_do_no_harm() {
    let (server, bank, load) = under_load(Shape::Cluster).await;
    let sleepers = ["storage", "coordinator"].map(|role| server.with_role(role).remove(0));
    let start = Instant::now();
    sleepers.iter().for_each(|process| process.signal(Signal::STOP));
    bank.touch_every_account().await;
    println!("writes resumed around paused processes: {:.3?}", start.elapsed());

    load.progress().await;
    sleepers.iter().for_each(|process| process.signal(Signal::CONT));
    load.progress().await;
    bank.audit(load.stop().await).await;
}

async fn crash_and_audit(shape: Shape) {
    let (mut server, bank, load) = under_load(shape).await;
    server.crash().await;
    let transfers = load.stop().await;
    server.restart().await;
    bank.audit(transfers).await;
}

#[tokio::test]
async fn killing_the_whole_cluster_loses_no_write_and_no_token() {
    crash_and_audit(Shape::Cluster).await;
}

#[tokio::test]
async fn killing_a_solo_server_loses_no_write_and_no_token() {
    crash_and_audit(Shape::Solo).await;
}
