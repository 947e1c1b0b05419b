//! What an operator does to a running database, and what they can see of it.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use serde_json::{Value, json};

use crate::bank::Bank;
use crate::harness::{Connection, Server, Shape, eventually, took};
use crate::security::Guarded;

async fn status(server: &Server) -> (bool, Value) {
    let output = server.run(&["status", "--config", "data/cluster.toml", "--json"]).await;
    (output.status.success(), serde_json::from_slice(&output.stdout).unwrap())
}

async fn wait_until_whole(server: &Server) {
    eventually("the status passes", async || status(server).await.0.then_some(())).await;
}

/// Asks a process of a cluster on its port for health and metrics.
async fn monitor(server: &Server, name: &str, path: &str) -> (u16, String) {
    let listing = std::fs::read(server.data().join("processes.json")).unwrap();
    let listing: Vec<Value> = serde_json::from_slice(&listing).unwrap();
    let address = listing.iter().find(|it| it["name"] == name).unwrap()["metrics"].as_str();
    let mut connection = Connection::open(address.unwrap().parse().unwrap()).await.unwrap();
    let request = format!("GET {path} HTTP/1.1\r\nhost: prometheus\r\n\r\n");
    let answer = connection.exchange(request.as_bytes()).await.unwrap();
    (answer.status, answer.body)
}

#[tokio::test]
async fn a_rolling_restart_under_load_fails_no_request() {
    let mut server = Server::start(Shape::Cluster, &[]).await;
    let bank = Bank::open(&server).await;
    let load = bank.load();
    for process in [server.with_role("storage"), server.with_role("coordinator")].concat() {
        wait_until_whole(&server).await;
        load.progress().await;
        process.signal(Signal::TERM);
        eventually("it has stopped", async || (!process.is_alive()).then_some(())).await;
        load.progress().await;
        server.revive(&process);
        let is_back = async || (status(&server).await.1["warnings"] == json!([])).then_some(());
        eventually("it is back", is_back).await;
    }
    let transfers = load.stop().await;
    let failed: Vec<_> = transfers.iter().filter(|transfer| transfer.failed()).collect();
    assert!(failed.is_empty(), "of {}: {failed:?}", transfers.len());
    assert_eq!(server.log().matches("ended (exit status: 0)").count(), 8);
    bank.audit(transfers).await;

    // None of them is the supervisor's child any more.
    let (start, everyone) = (Instant::now(), server.processes());
    server.signal(Signal::INT);
    assert!(server.ended().await.success());
    took("the cluster stopped", start, Duration::from_secs(3));
    assert_eq!(server.log().matches(" stopping\n").count(), everyone.len());
}

#[tokio::test]
async fn status_and_probes_say_what_is_wrong() {
    let mut server = Server::start(Shape::Cluster, &[]).await;
    wait_until_whole(&server).await;
    let survivors = ["router", "coordinator-2", "storage-c2"];
    for name in survivors {
        let is_ready = async || (monitor(&server, name, "/ready").await.0 == 200).then_some(());
        eventually("it is ready", is_ready).await;
    }

    let mut victims = server.with_role("storage")[..3].to_vec();
    victims.push(server.with_role("coordinator").remove(0));
    server.kill(&victims).await;
    let (healthy, report) = status(&server).await;
    assert!(!healthy);
    for (list, words) in [
        ("problems", "no quorum, as 3 of 6 replicas answer and 4 are needed"),
        ("problems", "storage-b1 does not answer at 127.0.0.1:"),
        ("warnings", "coordinator-1 does not answer"),
    ] {
        assert!(report[list].to_string().contains(words), "no {words:?} in {}", report[list]);
    }
    for name in survivors {
        let is_unready = async || (monitor(&server, name, "/ready").await.0 == 503).then_some(());
        eventually("it is not ready", is_unready).await;
        assert_eq!(monitor(&server, name, "/live").await.0, 200);
    }
}

#[tokio::test]
async fn every_metric_that_the_dashboard_and_alerts_use_is_served_from_the_start() {
    let guarded = Guarded::start(Shape::Cluster).await;
    assert_eq!(guarded.call("nobody", "ListTables", &json!({})).await.status, 400);
    let (server, mut served) = (guarded.server, String::new());
    for process in server.processes() {
        served += &monitor(&server, &process.name, "/metrics").await.1;
    }
    assert!(["orders", "confidential", "nobody"].iter().all(|word| !served.contains(word)));

    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../infra/monitoring");
    for file in ["dashboard.json", "alerts.yaml"] {
        let text = std::fs::read_to_string(folder.join(file)).unwrap();
        let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '_');
        let used: Vec<_> = words.filter(|word| word.starts_with("sextant_")).collect();
        let is_served = |name: &&&str| served.split(['\n', ' ', '{']).any(|word| word == **name);
        let missing: Vec<_> = used.iter().filter(|name| !is_served(name)).collect();
        assert!(used.len() > 10 && missing.is_empty(), "{file} uses {missing:?}");
    }
}

in_both_shapes!(all_data_is_private_to_its_owner);

async fn all_data_is_private_to_its_owner(server: &Server) {
    let (mut unseen, mut seen): (Vec<PathBuf>, _) = (vec![server.data()], 0);
    while let Some(path) = unseen.pop() {
        // A checkpoint may have removed it since its folder was listed.
        let Ok(metadata) = path.metadata() else { continue };
        assert_eq!(metadata.permissions().mode() & 0o077, 0, "{path:?}");
        unseen.extend(path.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()));
        seen += 1;
    }
    assert!(seen > 5);
}

#[tokio::test]
async fn ten_thousand_idle_and_slow_connections_starve_nobody() {
    let files = getrlimit(Resource::Nofile);
    let wanted = files.maximum.unwrap_or(u64::MAX).min(12_000);
    setrlimit(Resource::Nofile, Rlimit { current: files.current.max(Some(wanted)), ..files })
        .unwrap();
    assert!(wanted > 11_000, "this test needs `ulimit -Hn` to be above 11,000");

    for flags in [&[][..], &["--max-connections", "1000", "--threads", "3"]] {
        let server = Server::start(Shape::Solo, flags).await;
        let bank = Bank::open(&server).await;
        let request = Connection::request("ListTables", &[b' '; 1000]);
        let mut crowd = Vec::new();
        for index in 0..10_000 {
            let mut connection = server.connect().await;
            // Silent, stuck in the headers, or stuck in the body. It may have been shed already.
            let _ = connection.send(&request[..[0, 30, request.len() - 1][index % 3]]).await;
            crowd.push(connection);
            if index % 500 == 499 {
                let start = Instant::now();
                server.call("UpdateItem", &bank.add("counter", 1)).await.ok();
                took(&format!("a write among {index}"), start, Duration::from_secs(1));
            }
        }
        let counter = server.call("GetItem", &bank.key("counter")).await.ok();
        assert_eq!(counter["Item"]["n"]["N"], "20");
    }
}
