//! Parallel Scan. A segment is the unit of work, and so of resuming.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use sextant_client::Client;

use crate::server::Server;
use crate::wait;

const SEGMENT_BYTES: u64 = 16 << 20;
const MAX_SEGMENTS: u64 = 16_384;

#[derive(Clone, Copy)]
pub struct Segment<'a> {
    /// A table's name or a backup's ARN.
    pub source: &'a str,
    pub number: u64,
    pub total: u64,
}

pub fn segments_for(description: &Value) -> u64 {
    (description["TableSizeBytes"].as_u64().unwrap_or(0) / SEGMENT_BYTES + 1).min(MAX_SEGMENTS)
}

pub struct Scanner<'a> {
    client: Client,
    another_failed: &'a AtomicBool,
}

#[derive(Debug)]
struct Abandoned;

impl std::fmt::Display for Abandoned {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("another scan failed")
    }
}

impl Scanner<'_> {
    /// Hands over each page's items, as the server wrote them.
    pub fn scan(
        &mut self,
        segment: Segment<'_>,
        mut take: impl FnMut(&[&RawValue]) -> Result<()>,
    ) -> Result<()> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Page<'a> {
            #[serde(borrow)]
            items: Vec<&'a RawValue>,
            last_evaluated_key: Option<Value>,
        }
        let mut request = json!({
            "TableName": segment.source,
            "ConsistentRead": true,
            "Segment": segment.number,
            "TotalSegments": segment.total,
        });
        while !self.another_failed.load(Relaxed) {
            let failed = || format!("cannot scan {}", segment.source);
            wait(self.client.repeat("Scan", &request.to_string())).with_context(failed)?;
            let page: Page<'_> =
                serde_json::from_slice(self.client.reply()).with_context(failed)?;
            take(&page.items)?;
            match page.last_evaluated_key.filter(|key| *key != json!({})) {
                Some(key) => request["ExclusiveStartKey"] = key,
                None => return Ok(()),
            }
        }
        bail!(Abandoned)
    }
}

/// Starts the jobs in order, so many at a time, and stops at the first that fails.
pub fn in_parallel<Job: Sync>(
    server: &Server,
    connections: u16,
    jobs: &[Job],
    work: impl Fn(&mut Scanner<'_>, &Job) -> Result<()> + Sync,
) -> Result<()> {
    let (next, failed) = (AtomicUsize::new(0), AtomicBool::new(false));
    let worker = || -> Result<()> {
        let mut scanner = Scanner { client: server.client(), another_failed: &failed };
        while let Some(job) = jobs.get(next.fetch_add(1, Relaxed)) {
            match work(&mut scanner, job) {
                Err(cause) if cause.is::<Abandoned>() => break,
                outcome => outcome.inspect_err(|_| failed.store(true, Relaxed))?,
            }
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let count = jobs.len().min(connections.into());
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(worker)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("no scan panics"))
    })
}
