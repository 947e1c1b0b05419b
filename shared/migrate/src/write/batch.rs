//! BatchWriteItem requests, built from items that are already JSON.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use sextant_client::Client;

const MAX_ITEMS: usize = 25;
/// Closing a batch at this size bounds what all connections hold.
const FULL_BYTES: usize = 256 << 10;

pub struct Batch {
    opening: String,
    body: String,
    keys: Vec<u128>,
}

impl Batch {
    pub fn new(table: &str) -> Batch {
        let opening = format!(r#"{{"RequestItems":{{{}:["#, Value::from(table));
        Batch { opening, body: String::new(), keys: Vec::new() }
    }

    /// Answers with the request so far, if the item has to begin another.
    pub fn add(&mut self, key: u128, item: &str) -> Option<String> {
        let is_full = self.keys.len() == MAX_ITEMS || self.body.len() >= FULL_BYTES;
        let earlier = if is_full || self.keys.contains(&key) { self.take() } else { None };
        if self.keys.is_empty() {
            self.body.reserve(((item.len() + 64) * MAX_ITEMS).min(FULL_BYTES));
        }
        let before = if self.keys.is_empty() { self.opening.as_str() } else { "," };
        self.body.extend([before, r#"{"PutRequest":{"Item":"#, item, "}}"]);
        self.keys.push(key);
        earlier
    }

    pub fn take(&mut self) -> Option<String> {
        self.keys.clear();
        (!self.body.is_empty()).then(|| std::mem::take(&mut self.body) + "]}}")
    }
}

/// Returns once every item is written.
pub async fn send(client: &mut Client, mut request: String) -> Result<()> {
    // A success means that at least one item was written, so this many rounds are enough.
    for round in 1..=2 * MAX_ITEMS as u64 {
        let answer = client.insist("BatchWriteItem", &request).await.context("cannot write")?;
        match &answer["UnprocessedItems"] {
            Value::Object(left) if !left.is_empty() => {
                request = json!({"RequestItems": left}).to_string();
            }
            _ => return Ok(()),
        }
        tokio::time::sleep(Duration::from_millis(20 * round)).await;
    }
    bail!("the server leaves the same items unprocessed again and again")
}
