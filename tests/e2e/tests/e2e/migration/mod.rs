//! `sextant dump`, `load`, `import` and `export`, and the stored formats that must go on opening.

mod copies;
mod dumps;
mod exports;
mod files;
mod fixtures;

mod relay;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::harness::sdk::create_table;
use crate::harness::{Server, Shape};

const EVERY_TYPE: &str = include_str!("../../../../fixtures/every-type.jsonl");

/// A server of the test's own, and the folder in which commands run.
struct Site {
    server: Server,
    /// Where commands send their requests, which a test may point at a relay.
    endpoint: String,
}

impl Site {
    async fn start(shape: Shape) -> Site {
        let server = Server::start(shape, &[]).await;
        Site { endpoint: format!("http://{}", server.address), server }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.server.data().parent().unwrap().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    /// All that the command printed, as an error if it failed.
    async fn run(&self, line: &str) -> Result<String, String> {
        let arguments: Vec<_> = line.split(' ').chain(["--endpoint", &self.endpoint]).collect();
        let output = self.server.run(&arguments).await;
        let text = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
        if output.status.success() { Ok(text) } else { Err(text) }
    }

    async fn refuses(&self, line: &str, words: &str) -> String {
        let complaint = self.run(line).await.expect_err(words);
        assert!(complaint.contains(words), "no {words:?} in {complaint:?}, from {line:?}");
        complaint
    }

    async fn call(&self, operation: &str, request: Value) -> Value {
        self.server.call(operation, &request).await.ok()
    }

    async fn tables(&self) -> Value {
        self.call("ListTables", json!({})).await["TableNames"].take()
    }

    async fn items(&self, table: &str) -> Vec<Value> {
        self.scan(json!({"TableName": table, "ConsistentRead": true})).await
    }

    async fn scan(&self, request: Value) -> Vec<Value> {
        sorted(self.scan_in_order(request).await)
    }

    async fn scan_in_order(&self, mut request: Value) -> Vec<Value> {
        let mut items = Vec::new();
        loop {
            let mut page = self.call("Scan", request.clone()).await;
            items.append(page["Items"].as_array_mut().unwrap());
            request["ExclusiveStartKey"] = page["LastEvaluatedKey"].take();
            if request["ExclusiveStartKey"].is_null() {
                return items;
            }
        }
    }

    /// Makes the table `rich`, with every value type and every setting, and answers with its items.
    async fn make_rich_table(&self) -> Vec<Value> {
        let key = |name, role| json!({"AttributeName": name, "KeyType": role});
        let typed = |name, kind| json!({"AttributeName": name, "AttributeType": kind});
        let throughput = json!({"ReadCapacityUnits": 7, "WriteCapacityUnits": 8});
        let request = json!({
            "TableName": "rich",
            "KeySchema": [key("id", "HASH"), key("part", "RANGE")],
            "AttributeDefinitions": [typed("id", "S"), typed("part", "N"), typed("bytes", "B")],
            "LocalSecondaryIndexes": [{
                "IndexName": "by-bytes",
                "KeySchema": [key("id", "HASH"), key("bytes", "RANGE")],
                "Projection": {"ProjectionType": "KEYS_ONLY"},
            }],
            "ProvisionedThroughput": throughput,
            "StreamSpecification": {"StreamEnabled": true, "StreamViewType": "NEW_IMAGE"},
            "Tags": [{"Key": "team", "Value": "books"}],
            "DeletionProtectionEnabled": true,
        });
        self.call("CreateTable", request).await;
        let mut items: Vec<Value> = EVERY_TYPE.lines().map(|it| it.parse().unwrap()).collect();
        // This one is older than the global index, and could not be written after it.
        items.push(json!({"id": {"S": "misfit"}, "text": {"N": "1"}}));
        for item in &mut items {
            item["part"] = json!({"N": "1.5"});
            self.call("PutItem", json!({"TableName": "rich", "Item": item})).await;
        }
        let index = json!({
            "IndexName": "by-text",
            "KeySchema": [key("text", "HASH")],
            "Projection": {"ProjectionType": "INCLUDE", "NonKeyAttributes": ["empty"]},
            "ProvisionedThroughput": throughput,
        });
        let update = json!({
            "TableName": "rich",
            "AttributeDefinitions": [typed("text", "S")],
            "GlobalSecondaryIndexUpdates": [{"Create": index}],
        });
        self.call("UpdateTable", update).await;
        crate::harness::eventually("the index is built", async || {
            let table = self.call("DescribeTable", json!({"TableName": "rich"})).await;
            (table["Table"]["GlobalSecondaryIndexes"][0]["IndexStatus"] == "ACTIVE").then_some(())
        })
        .await;
        let expiry = json!({"Enabled": true, "AttributeName": "until"});
        self.call(
            "UpdateTimeToLive",
            json!({"TableName": "rich", "TimeToLiveSpecification": expiry}),
        )
        .await;
        sorted(items)
    }

    /// What a faithful copy of the table `rich` has in common with it, other than its items.
    async fn settings(&self, table: &str) -> Value {
        let named = json!({"TableName": table});
        let described = self.call("DescribeTable", named.clone()).await["Table"].take();
        let mut indexes = Vec::new();
        for kind in ["LocalSecondaryIndexes", "GlobalSecondaryIndexes"] {
            let index = &described[kind][0];
            let entries =
                self.scan(json!({"TableName": table, "IndexName": index["IndexName"]})).await;
            assert_eq!(entries.len(), 1, "{kind} of {table}");
            let units = &index["ProvisionedThroughput"]["WriteCapacityUnits"];
            indexes.push(json!([index["KeySchema"], index["Projection"], units, entries]));
        }
        json!([
            indexes,
            described["KeySchema"],
            described["AttributeDefinitions"],
            described["ProvisionedThroughput"]["ReadCapacityUnits"],
            described["StreamSpecification"],
            described["DeletionProtectionEnabled"],
            self.call("DescribeTimeToLive", named).await,
            self.call("ListTagsOfResource", json!({"ResourceArn": described["TableArn"]})).await,
        ])
    }

    async fn make_empty_table(&self, name: &str) {
        create_table(&self.server.sdk(), name, &[("id", "S")]).send().await.unwrap();
    }

    /// Makes a table of so many small items from the file `NAME.jsonl`, and answers with them.
    async fn make_table(&self, name: &str, count: usize) -> Vec<Value> {
        let items = self.make_file(name, count);
        self.run(&format!("import {name}.jsonl --table {name} --key id:S")).await.unwrap();
        items
    }

    fn make_file(&self, name: &str, count: usize) -> Vec<Value> {
        let item = |id: usize| json!({"id": {"S": id.to_string()}, "n": {"N": "100"}});
        let items: Vec<Value> = (0..count).map(item).collect();
        self.write(
            &format!("{name}.jsonl"),
            items.iter().map(|it| format!("{it}\n")).collect::<String>(),
        );
        sorted(items)
    }
}

fn sorted(mut items: Vec<Value>) -> Vec<Value> {
    items.sort_by_cached_key(|item| item["id"].to_string());
    items
}

/// Every file under a folder, with its content.
fn files_in(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut files = Vec::new();
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        match path.is_dir() {
            true => files.extend(files_in(&path)),
            false => files.push((path.clone(), std::fs::read(path).unwrap())),
        }
    }
    files.sort();
    files
}

fn gzip(content: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    let mut encoder = flate2::read::GzEncoder::new(content, flate2::Compression::fast());
    std::io::Read::read_to_end(&mut encoder, &mut packed).unwrap();
    packed
}
