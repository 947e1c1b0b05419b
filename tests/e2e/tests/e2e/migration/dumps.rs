//! `sextant dump` and `sextant load`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use serde_json::{Value, json};

use super::relay::{self, refusal};
use super::{Site, files_in};
use crate::harness::{Shape, eventually};

#[tokio::test]
async fn a_dump_takes_every_value_and_setting_from_solo_to_six_replicas() {
    let solo = Site::start(Shape::Solo).await;
    let items = solo.make_rich_table().await;
    solo.make_empty_table("empty").await;
    let window = json!({"PointInTimeRecoveryEnabled": true, "RecoveryPeriodInDays": 3});
    let request = json!({"TableName": "rich", "PointInTimeRecoverySpecification": window});
    solo.call("UpdateContinuousBackups", request).await;
    solo.run("dump out").await.unwrap();
    let left = solo.call("ListBackups", json!({"BackupType": "ALL"})).await;
    assert_eq!(left["BackupSummaries"], json!([]));

    let cluster = Site::start(Shape::Cluster).await;
    cluster.run(&format!("load {}", solo.path("out").display())).await.unwrap();
    assert_eq!(cluster.tables().await, json!(["empty", "rich"]));
    assert_eq!(cluster.items("rich").await, items);
    assert_eq!(cluster.settings("rich").await, solo.settings("rich").await);
    let recovery = cluster.call("DescribeContinuousBackups", json!({"TableName": "rich"})).await;
    let recovery = &recovery["ContinuousBackupsDescription"]["PointInTimeRecoveryDescription"];
    assert_eq!(recovery["RecoveryPeriodInDays"], 3);
}

/// Each transfer moves one unit from `debits` to `credits`, so the credits count the transfers.
#[tokio::test]
async fn dumps_taken_during_transfers_add_up_across_tables() {
    const ACCOUNTS: usize = 40;
    const OPENING: i64 = 100 * ACCOUNTS as i64;
    let (site, elsewhere) = (Site::start(Shape::Cluster).await, Site::start(Shape::Solo).await);
    site.make_table("debits", ACCOUNTS).await;
    site.make_table("credits", ACCOUNTS).await;
    let (acknowledged, stopping) = (AtomicUsize::new(0), AtomicBool::new(false));
    let client = async |seed| {
        let (mut random, mut connection) =
            (fastrand::Rng::with_seed(seed), site.server.connect().await);
        for _ in (0..100_000).take_while(|_| !stopping.load(Relaxed)) {
            let actions = [("debits", "-1"), ("credits", "1")].map(|(table, amount)| {
                json!({"Update": {
                    "TableName": table,
                    "Key": {"id": {"S": random.usize(..ACCOUNTS).to_string()}},
                    "UpdateExpression": "ADD n :amount",
                    "ExpressionAttributeValues": {":amount": {"N": amount}},
                }})
            });
            let request = json!({"TransactItems": actions});
            let answer = connection.call("TransactWriteItems", &request).await.unwrap();
            acknowledged.fetch_add(usize::from(answer.status == 200), Relaxed);
        }
    };
    let dumps = async {
        let mut floors = Vec::new();
        for round in 0..3 {
            let goal = acknowledged.load(Relaxed) + 30;
            let reached = async || Some(acknowledged.load(Relaxed)).filter(|&it| it >= goal);
            floors.push(eventually("more transfers are acknowledged", reached).await);
            site.run(&format!("dump out-{round}")).await.unwrap();
        }
        stopping.store(true, Relaxed);
        floors
    };
    let (_, floors) = tokio::join!(futures::future::join_all((0..8).map(client)), dumps);

    for (round, floor) in floors.into_iter().enumerate() {
        let dump = site.path(&format!("out-{round}"));
        elsewhere.run(&format!("load {} --replace", dump.display())).await.unwrap();
        let balance = |item: &Value| item["n"]["N"].as_str().unwrap().parse::<i64>().unwrap();
        let sum = async |table| elsewhere.items(table).await.iter().map(balance).sum::<i64>();
        let (taken, given) = (OPENING - sum("debits").await, sum("credits").await - OPENING);
        assert_eq!(taken, given, "dump {round} has part of a transfer");
        assert!(given >= floor as i64, "dump {round} has {given} of {floor} earlier transfers");
    }
}

#[tokio::test]
async fn a_damaged_or_newer_dump_is_refused_before_anything_is_written() {
    let site = Site::start(Shape::Solo).await;
    site.make_table("first", 5).await;
    let items = site.make_table("second", 50).await;
    site.run("dump out").await.unwrap();
    site.call("DeleteTable", json!({"TableName": "first"})).await;
    let [_, (data, packed), (manifest, text)] = &files_in(&site.path("out"))[..] else { panic!() };
    let edited = |from, to| Some(String::from_utf8_lossy(text).replacen(from, to, 1).into_bytes());
    let flipped = |place: usize| {
        let mut bytes = packed.clone();
        bytes[place] ^= 4;
        Some(bytes)
    };
    for (path, content, words) in [
        (data, None, "is missing"),
        (data, Some(Vec::new()), "is damaged"),
        (data, Some(packed[..packed.len() - 1].to_vec()), "is damaged"),
        (data, flipped(5), "is damaged"),
        (data, flipped(packed.len() / 2), "is damaged"),
        (manifest, None, "is not a dump or is incomplete"),
        (manifest, Some(text[..text.len() / 2].to_vec()), "is damaged"),
        (manifest, edited("\"second\"", "\"secund\""), "its checksum does not match"),
        (manifest, edited("\"format\": 1", "\"format\": 2"), "has format 2"),
    ] {
        let whole = std::fs::read(path).unwrap();
        content.map_or_else(|| std::fs::remove_file(path), |it| std::fs::write(path, it)).unwrap();
        site.refuses("load out --replace", words).await;
        site.refuses("load out --check", words).await;
        std::fs::write(path, whole).unwrap();
    }
    site.refuses("load out", "the table \"second\" exists").await;
    assert_eq!(
        (site.tables().await, site.items("second").await),
        (json!(["second"]), items.clone())
    );

    std::fs::write(
        manifest,
        format!("\u{feff}{}", String::from_utf8_lossy(text).replace('\n', "\r\n")),
    )
    .unwrap();
    site.run("load out --table second --rename second=third").await.unwrap();
    assert_eq!(
        (site.tables().await, site.items("third").await),
        (json!(["second", "third"]), items)
    );
}

#[tokio::test]
async fn a_dump_keeps_what_was_there_until_it_is_whole_and_resumes_from_its_cut() {
    let mut site = Site::start(Shape::Solo).await;
    let (few, items) = (site.make_table("few", 2).await, site.make_table("many", 200).await);
    site.write("home/letter", "mine");
    site.refuses("dump home --replace", "is not empty").await;
    site.run("dump out --table few").await.unwrap();
    site.write("out/notes", "mine");
    site.refuses("dump out", "already holds a dump").await;

    let scans = Arc::new(AtomicUsize::new(0));
    let counter = scans.clone();
    site.endpoint = relay::start(site.server.address, move |operation, request, forward| {
        match (operation == "Scan").then(|| counter.fetch_add(1, Relaxed)) {
            // Long enough for the progress to be saved.
            Some(2) => std::thread::sleep(Duration::from_millis(1100)),
            Some(3) => return refusal("AccessDeniedException"),
            _ => {}
        }
        relay::in_four_segments(operation, forward(&request))
    });
    let dump = "dump out --table many --replace --connections 1";
    site.refuses(dump, "add --resume").await;
    site.run("load out --rename few=older").await.unwrap();
    assert_eq!(site.items("older").await, few);

    site.run("import few.jsonl --table many --key id:S --replace").await.unwrap();
    site.run(&format!("{dump} --resume")).await.unwrap();
    site.run("load out --rename many=newer").await.unwrap();
    assert_eq!((scans.load(Relaxed), site.items("newer").await), (5, items));
    // Four segments, the manifest and the notes.
    assert_eq!(files_in(&site.path("out")).len(), 6);
}
