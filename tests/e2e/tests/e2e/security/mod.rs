//! Who is let in, and that whoever is not changes nothing.

mod access;
mod browsers;
mod signatures;

use std::time::SystemTime;

use aws_sdk_dynamodb::config::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::harness::{Answer, Server, Shape};

const KEYS: &str = r#"
[[key]]
id = "admin"
secret = "admin/Secret+é"
access = "admin"

[[key]]
id = "shop"
secret = "shop/Secret+é"
access = "write"
tables = ["orders*"]

[[key]]
id = "reports"
secret = "reports/Secret+é"
access = "read"
"#;

/// A request, to be signed by AWS's own code.
#[derive(Clone, Debug)]
struct Call {
    id: String,
    secret: String,
    region: String,
    service: &'static str,
    time: SystemTime,
    headers: Vec<(String, String)>,
    body: String,
    settings: fn(&mut SigningSettings),
}

impl Call {
    fn new(id: &str, operation: &str, body: &Value) -> Call {
        let target = format!("DynamoDB_20120810.{operation}");
        Call {
            id: id.into(),
            secret: format!("{id}/Secret+é"),
            region: "us-east-1".into(),
            service: "dynamodb",
            time: SystemTime::now(),
            headers: vec![("Host".into(), "db.example".into()), ("X-Amz-Target".into(), target)],
            body: body.to_string(),
            settings: |_| {},
        }
    }

    fn signed(&self) -> String {
        let identity = Credentials::new(&self.id, &self.secret, None, None, "test").into();
        let mut settings = SigningSettings::default();
        (self.settings)(&mut settings);
        let params = SigningParams::builder().identity(&identity).settings(settings);
        let params = params.region(&self.region).name(self.service).time(self.time).build();
        let headers = || self.headers.iter().map(|(name, value)| (&**name, &**value));
        let body = SignableBody::Bytes(self.body.as_bytes());
        let request = SignableRequest::new("POST", "http://db.example/", headers(), body).unwrap();
        let (added, _) = sign(request, &params.unwrap().into()).unwrap().into_parts();
        let lines =
            headers().chain(added.headers()).map(|(name, value)| format!("{name}: {value}\r\n"));
        let (lines, length) = (lines.collect::<String>(), self.body.len());
        format!("POST / HTTP/1.1\r\n{lines}content-length: {length}\r\n\r\n{}", self.body)
    }
}

async fn send(server: &Server, request: &str) -> Answer {
    server.connect().await.exchange(request.as_bytes()).await.unwrap()
}

/// A server that checks keys and logs all it can, with an item `a` in `orders` and in `salaries`.
pub struct Guarded {
    pub server: Server,
    keys: NamedTempFile,
}

impl Guarded {
    pub async fn start(shape: Shape) -> Guarded {
        let keys = NamedTempFile::new().unwrap();
        std::fs::write(&keys, KEYS).unwrap();
        let flags = ["--keys", keys.path().to_str().unwrap(), "--log=debug", "--log-format=json"];
        let guarded = Guarded { server: Server::start(shape, &flags).await, keys };
        for table in ["orders", "salaries"] {
            guarded.call("admin", "CreateTable", &definition(table)).await.ok();
            guarded.call("admin", "PutItem", &put(table, "a", "confidential")).await.ok();
        }
        guarded
    }

    pub async fn call(&self, id: &str, operation: &str, body: &Value) -> Answer {
        send(&self.server, &Call::new(id, operation, body).signed()).await
    }

    /// The tables, and the items of the first two.
    async fn contents(&self) -> [Value; 3] {
        let scan = |table| json!({"TableName": table, "ConsistentRead": true});
        [
            self.call("admin", "ListTables", &json!({})).await.ok(),
            self.call("admin", "Scan", &scan("orders")).await.ok(),
            self.call("admin", "Scan", &scan("salaries")).await.ok(),
        ]
    }
}

fn definition(table: &str) -> Value {
    json!({
        "TableName": table,
        "KeySchema": [{"AttributeName": "id", "KeyType": "HASH"}],
        "AttributeDefinitions": [{"AttributeName": "id", "AttributeType": "S"}],
        "BillingMode": "PAY_PER_REQUEST",
    })
}

fn key(table: &str, id: &str) -> Value {
    json!({"TableName": table, "Key": {"id": {"S": id}}})
}

fn put(table: &str, id: &str, note: &str) -> Value {
    json!({"TableName": table, "Item": {"id": {"S": id}, "note": {"S": note}}})
}
