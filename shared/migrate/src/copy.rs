//! `sextant import --from`: copies tables from another DynamoDB endpoint by parallel Scan.
//!
//! The copy is not of one moment: what is written to the source meanwhile may or may not be in it.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, bail, ensure};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use sextant_item::json::JsonItem;
use xxhash_rust::xxh3::xxh3_64;

use crate::definition::Definition;
use crate::flags::Import;
use crate::progress::{Progress, counted};
use crate::read::Rules;
use crate::scan::{self, Segment};
use crate::server::Server;
use crate::wait;
use crate::write::{self, Batch, Intake, Position, Reuse};

pub fn run(url: &str, flags: &Import) -> Result<Vec<String>> {
    let inward = &flags.inward;
    ensure!(!inward.check, "--check is for files");
    let source = Server::at(url, &flags.from_signing.resolve(&inward.server)?)?;
    let server = Server::of(&inward.server)?;
    let tables = source.tables(&flags.tables)?;
    let names = inward.names(&tables.iter().map(String::as_str).collect::<Vec<_>>())?;
    let described = tables.iter().map(|it| source.describe(it)).collect::<Result<Vec<_>>>()?;

    let mut intakes = Vec::new();
    for (table, name) in described.iter().zip(&names) {
        // Two addresses may lead to one server, where --replace would delete what is to be copied.
        if let Some(existing) = server.find(name)? {
            let is_source = described.iter().any(|it| identity(it) == identity(&existing));
            ensure!(!is_source, "the table {name:?} is itself to be copied: use --rename");
        }
        // A key that may describe the source but not read it must not cost a table its items.
        let probe = json!({"TableName": table["TableName"], "Limit": 1});
        source
            .call("Scan", &probe)
            .with_context(|| format!("cannot scan {}", table["TableName"]))?;
        let definition = Definition::of_table(&source, table)?;
        let mut intake = Intake::plan(&server, name, Some(&definition), inward, Reuse::of(flags))?;
        intake.identify(identity(table))?;
        intakes.push(intake);
    }
    let mut lines = Vec::new();
    write::all(&mut intakes, |place, intake| {
        let resumed = if intake.position().done > 0 { " more" } else { "" };
        let (items, bad) = copy(&source, &described[place], intake, flags)?;
        let mut line = format!("copied {}{resumed} into {}", counted(items, "item"), intake.name);
        if bad > 0 {
            line += &format!(", without {}", counted(bad, "bad item"));
        }
        lines.push(line);
        Ok(())
    })?;
    Ok(lines)
}

fn identity(table: &Value) -> u64 {
    let parts = ["TableArn", "TableId", "CreationDateTime"].map(|member| table[member].to_string());
    xxh3_64(parts.concat().as_bytes())
}

/// Answers with how many items were copied, and how many were left out.
fn copy(from: &Server, table: &Value, intake: &mut Intake, flags: &Import) -> Result<(u64, u64)> {
    let (server, name) = (intake.server, intake.name);
    let source = table["TableName"].as_str().context("a description has no TableName")?;
    let (rules, connections) = (Rules::of(&intake.definition)?, flags.inward.connections);
    let Position { done, mut total, .. } = intake.position();
    if done == 0 {
        total = scan::segments_for(table).max(connections.into());
    }
    let estimate = table["ItemCount"].as_u64().unwrap_or(0) * (total - done) / total;
    let progress = Progress::new(&format!("copying {source}"), estimate, "items");
    let segments: Vec<_> = (done..total).map(|number| Segment { source, number, total }).collect();
    let shared = Mutex::new((intake, (done..total).collect::<BTreeSet<_>>()));
    let (copied, bad) = (AtomicU64::new(0), AtomicU64::new(0));

    scan::in_parallel(from, connections, &segments, |scanner, &segment| {
        let (mut client, mut batch) = (server.client(), Batch::new(name));
        scanner.scan(segment, |items| {
            for item in items {
                match key_of(item, &rules) {
                    Ok(key) => {
                        if let Some(full) = batch.add(key, item.get()) {
                            wait(write::send(&mut client, full))?;
                        }
                        copied.fetch_add(1, Relaxed);
                    }
                    Err(cause) if flags.skip_bad_rows => {
                        progress.say(&format!("{source}: {cause}"));
                        bad.fetch_add(1, Relaxed);
                    }
                    Err(cause) => {
                        bail!("{source}: {cause} (--skip-bad-rows leaves such items out)")
                    }
                }
            }
            progress.advance(items.len() as u64);
            Ok(())
        })?;
        batch.take().map_or(Ok(()), |rest| wait(write::send(&mut client, rest)))?;
        let (intake, open) = &mut *shared.lock().expect("no holder panics");
        open.remove(&segment.number);
        let done = open.first().copied().unwrap_or(total);
        if intake.is_due() || done == total {
            intake.save(Position { done, total, ..Position::default() })?;
        }
        Ok(())
    })?;
    Ok((copied.into_inner(), bad.into_inner()))
}

fn key_of(item: &RawValue, rules: &Rules) -> Result<u128, String> {
    let key = match serde_json::from_str(item.get()) {
        Ok(JsonItem(Ok(item))) => rules.check(&item),
        Ok(JsonItem(Err(invalid))) => Err(invalid.0),
        Err(error) => Err(error.to_string()),
    };
    key.map_err(|cause| {
        let item: Value = serde_json::from_str(item.get()).unwrap_or_default();
        let key: Value = rules.key.iter().map(|it| (&it.name, item[&it.name].clone())).collect();
        format!("the item {key}: {cause}")
    })
}
