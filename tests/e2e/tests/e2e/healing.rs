//! Lost disks, added and removed nodes, splits and recoveries, on real processes under load.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::bank::Bank;
use crate::harness::sdk::{Table, row};
use crate::harness::{Process, Server, Shape, eventually, took};
use crate::streams;

/// Runs an operator's command. Returns all that it said, as an error if it failed.
async fn admin(server: &Server, command: &str) -> Result<String, String> {
    let words: Vec<_> = command.split(' ').chain(["--config", "data/cluster.toml"]).collect();
    let output = server.run(&words).await;
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(said) } else { Err(said) }
}

async fn assert_refused(server: &Server, command: &str, words: &str) {
    let complaint = admin(server, command).await.expect_err(command);
    assert!(complaint.contains(words), "no {words:?} in {complaint:?}");
}

async fn whole(server: &Server) -> Value {
    eventually("the status passes", async || {
        let output = server.run(&["status", "--config", "data/cluster.toml", "--json"]).await;
        output.status.success().then(|| serde_json::from_slice(&output.stdout).unwrap())
    })
    .await
}

async fn small_cluster() -> Server {
    let server = Server::start(Shape::Cluster, &["--partitions", "2"]).await;
    whole(&server).await;
    server
}

fn wipe(process: &Process) {
    std::fs::remove_dir_all(process.data.as_ref().unwrap()).unwrap();
}

#[tokio::test]
async fn a_node_that_lost_its_folder_its_log_or_its_store_is_rebuilt_with_no_command() {
    let mut server = small_cluster().await;
    let bank = Bank::open(&server).await;
    let load = bank.load();
    // Four in all, so that the data cannot have outlived them on the other two by luck.
    for (process, lost) in server.with_role("storage").iter().zip(["", "log", "store", ""]) {
        load.progress().await;
        server.kill(std::slice::from_ref(process)).await;
        let folder = process.data.as_ref().unwrap();
        std::fs::remove_dir_all(folder.join(lost)).unwrap();
        let start = Instant::now();
        server.revive(process);
        whole(&server).await;
        took("a node was rebuilt", start, Duration::from_secs(5));
        assert_eq!(folder.join("damaged").exists(), lost == "log");
    }
    bank.audit(load.stop().await).await;
    assert!(!server.log().contains("Corruption"), "{}", server.log());
}

#[tokio::test]
async fn nodes_come_and_go_and_partitions_split_and_no_request_fails() {
    let server = small_cluster().await;
    let config = || std::fs::read_to_string(server.data().join("cluster.toml")).unwrap();
    let before = config();
    for (command, words) in [
        ("node remove storage-a1", "would have 1 working"),
        ("node add extra --zone d", "no zone"),
        ("node add Extra --zone a", "will not do"),
        ("node add storage-a1 --zone b", "another zone"),
        ("split --partition 9", "no partition 9"),
    ] {
        assert_refused(&server, command, words).await;
    }
    assert_eq!(config(), before);

    let bank = Bank::open(&server).await;
    let load = bank.load();
    for command in [
        "node add storage-a3 --zone a --no-wait",
        "node add storage-a3 --zone a",
        "node add coordinator-3 --coordinator",
        "split --to 4",
        "node remove storage-a1",
        "node remove storage-a1",
    ] {
        admin(&server, command).await.unwrap();
    }
    load.progress().await;
    let transfers = load.stop().await;
    let failed: Vec<_> = transfers.iter().filter(|transfer| transfer.failed()).collect();
    assert!(failed.is_empty(), "of {}: {failed:?}", transfers.len());
    for name in ["coordinator-1", "coordinator-2"] {
        admin(&server, &format!("node remove {name}")).await.unwrap();
    }
    assert_refused(&server, "node remove coordinator-3", "last coordinator").await;
    bank.audit(transfers).await;

    let status = whole(&server).await;
    let nodes = status["nodes"].as_array().unwrap().iter();
    let nodes: Vec<_> = nodes.map(|it| format!("{} {}", it["name"], it["replicas"])).collect();
    assert_eq!((nodes.len(), &*nodes[5]), (7, "\"storage-a3\" 5"), "{nodes:?}");
    assert!(status["skew"]["largest"]["value"].as_u64() > Some(0));
}

#[tokio::test]
async fn a_scan_and_a_stream_go_on_across_a_split() {
    let server = small_cluster().await;
    let table = Table::new(server.sdk()).await;
    let arn = streams::switch(&server, &table, Some("NEW_IMAGE")).await;
    table.fill((0..40).map(|id| row(id, 0))).await;
    let (mut scan, mut ids) = (json!({"TableName": table.name, "Limit": 7}), Vec::new());
    for page_number in 0.. {
        if let 1 | 4 = page_number {
            admin(&server, &format!("split --partition {}", page_number.min(2))).await.unwrap();
        }
        let mut page = server.call("Scan", &scan).await.ok();
        ids.extend(page["Items"].as_array().unwrap().iter().map(|it| it["id"].to_string()));
        scan["ExclusiveStartKey"] = page["LastEvaluatedKey"].take();
        if scan["ExclusiveStartKey"].is_null() {
            break;
        }
    }
    assert_eq!((ids.len(), BTreeSet::from_iter(&ids).len()), (40, 40));

    table.fill((0..40).map(|id| row(id, 1))).await;
    let (description, mut records) = (streams::describe(&server, &arn).await, 0);
    let shards = description["Shards"].as_array().unwrap();
    for shard in shards {
        let start = json!({"StreamArn": arn, "ShardId": shard["ShardId"], "ShardIteratorType": "TRIM_HORIZON"});
        let ((changes, has_ended), is_child) =
            (streams::read(&server, &start).await, shard["ParentShardId"].is_string());
        let children = shards.iter().filter(|it| it["ParentShardId"] == shard["ShardId"]).count();
        assert_eq!((has_ended, children), if is_child { (false, 0) } else { (true, 2) });
        assert!(changes.iter().all(|it| (it["eventName"] == "MODIFY") == is_child));
        records += changes.len();
    }
    assert_eq!((shards.len(), records), (6, 80));
}

#[tokio::test]
async fn three_survivors_bring_back_every_acknowledged_transfer_and_two_are_refused() {
    let mut server = small_cluster().await;
    assert!(admin(&server, "recover").await.unwrap().contains("nothing to recover"));
    let bank = Bank::open(&server).await;
    let load = bank.load();
    load.progress().await;
    let lost = server.with_role("storage")[..4].to_vec();
    server.kill(&lost).await;
    for process in &lost[..2] {
        wipe(process);
        server.revive(process);
    }
    assert_refused(&server, "recover", "In every partition, all that is left is on storage-c")
        .await;

    server.revive(&lost[3]);
    let said = eventually("it is recovered", async || admin(&server, "recover").await.ok()).await;
    assert!(said.contains("Every acknowledged write is kept"), "{said}");
    load.progress().await;
    // This one was only thought to be lost, and still has what it held.
    server.revive(&lost[2]);
    whole(&server).await;
    bank.audit(load.stop().await).await;
}
