//! Scans tables into files of gzipped DynamoDB JSON lines.
//!
//! The server first makes a backup of each table, all cut at one moment, and those are what is
//! scanned. They never change, so a run can be resumed for as long as they live. They expire by
//! themselves, so one that is killed leaves nothing behind for good.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::definition::Definition;
use crate::flags::Outward;
use crate::place::Place;
use crate::progress::{Progress, say};
use crate::read::Algorithm;
use crate::scan::{self, Scanner, Segment};
use crate::server::{Server, list, until};

/// A file is built in memory, and closed once its lines are this long.
const FILE_BYTES: usize = 32 << 20;
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_TABLES: usize = 1000;

/// The state of a run, as it is saved beside the files until they are complete.
#[derive(Serialize, Deserialize)]
pub struct Run {
    /// Of the form that Amazon gives its exports: milliseconds, and a random part.
    pub id: String,
    pub started: String,
    pub tables: Vec<Extract>,
}

#[derive(Serialize, Deserialize)]
pub struct Extract {
    pub name: String,
    pub arn: Value,
    pub table_id: Value,
    pub definition: Definition,
    backup: Option<String>,
    estimated_items: u64,
    segments: u64,
    done: BTreeMap<u64, Vec<File>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct File {
    pub name: String,
    pub items: u64,
    pub bytes: u64,
    /// In hexadecimal.
    pub checksum: String,
}

/// Where a run puts things.
pub struct Layout<'a> {
    pub place: &'a Place,
    pub state: String,
    /// A folder that holds only this run's files.
    pub data: String,
    pub checksum: Algorithm,
}

impl Extract {
    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.done.values().flatten()
    }

    pub fn items(&self) -> u64 {
        self.files().map(|file| file.items).sum()
    }
}

pub fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}

impl Run {
    pub fn plan(server: &Server, tables: &[String]) -> Result<Run> {
        ensure!(tables.len() <= MAX_TABLES, "one cut takes at most {MAX_TABLES} tables");
        let extract = |name: &String| {
            let table = server.describe(name)?;
            Ok(Extract {
                name: name.clone(),
                arn: table["TableArn"].clone(),
                table_id: table["TableId"].clone(),
                definition: Definition::of_table(server, &table)?,
                backup: None,
                estimated_items: table["ItemCount"].as_u64().unwrap_or(0),
                segments: scan::segments_for(&table),
                done: BTreeMap::new(),
            })
        };
        let tables = tables.iter().map(extract).collect::<Result<_>>()?;
        let (time, random) = (jiff::Timestamp::now(), sextant_client::nonce() as u32);
        Ok(Run {
            id: format!("{:014}-{random:08x}", time.as_millisecond()),
            started: now(),
            tables,
        })
    }

    pub fn saved(place: &Place, state: &str) -> Result<Run> {
        let run = serde_json::from_str(&place.text(state)?);
        run.with_context(|| format!("{} is damaged, or of another version", place.show(state)))
    }

    pub fn is_live(&self) -> bool {
        self.tables.iter().any(|table| table.backup.is_none())
    }

    pub fn cut(&mut self, server: &Server, flags: &Outward) -> Result<()> {
        let request = json!({
            "TableNames": self.tables.iter().map(|table| &table.name).collect::<Vec<_>>(),
            "BackupName": format!("sextant-{}", self.id),
            "ExpiresInSeconds": flags.keep_hours * 3600,
        });
        self.started = now();
        let made = server.call("Sextant.CreateBackups", &request)?;
        for (table, backup) in self.tables.iter_mut().zip(list(&made["BackupDetails"])) {
            table.backup = backup["BackupArn"].as_str().map(String::from);
        }
        ensure!(self.tables.iter().all(|it| it.backup.is_some()), "the answer lacks a backup");
        Ok(())
    }

    /// Writes every segment that is not done.
    pub fn extract(mut self, server: &Server, flags: &Outward, layout: &Layout) -> Result<Run> {
        if let Err(cause) = layout.place.write_json(&layout.state, &self) {
            self.release(server);
            return Err(cause);
        }
        let expected = self.tables.iter_mut().map(|table| table.await_backup(server));
        let expected = expected.collect::<Result<Vec<_>>>()?;

        let total = self.tables.iter().map(|table| table.estimated_items).sum();
        let progress = Progress::new("writing", total, "items");
        progress.advance(self.tables.iter().map(Extract::items).sum());
        let sources: Vec<String> =
            self.tables.iter().map(|it| it.backup.clone().unwrap_or(it.name.clone())).collect();
        let mut jobs = Vec::new();
        for (place, (table, source)) in self.tables.iter().zip(&sources).enumerate() {
            let left = (0..table.segments).filter(|number| !table.done.contains_key(number));
            jobs.extend(
                left.map(|number| (place, Segment { source, number, total: table.segments })),
            );
        }
        let shared = Mutex::new((self, Instant::now()));
        let outcome = scan::in_parallel(server, flags.connections, &jobs, |scanner, job| {
            let files = write_segment(scanner, *job, layout, &progress)?;
            let (run, saved) = &mut *shared.lock().expect("no holder panics");
            run.tables[job.0].done.insert(job.1.number, files);
            if saved.elapsed() >= SAVE_INTERVAL {
                layout.place.write_json(&layout.state, run)?;
                *saved = Instant::now();
            }
            Ok(())
        });
        outcome.context("stopped part way; add --resume to go on")?;
        let (run, _) = shared.into_inner().expect("no holder panics");

        for (table, expected) in run.tables.iter().zip(expected) {
            let (name, found) = (&table.name, table.items());
            let expected = expected.unwrap_or(found);
            ensure!(found == expected, "{name} had {expected} items, but its scan gave {found}");
        }
        run.sweep(layout).map(|()| run)
    }

    /// Removes what an interrupted segment left, and makes sure of what an earlier attempt wrote.
    fn sweep(&self, layout: &Layout) -> Result<()> {
        let present = layout.place.list(&layout.data)?;
        let mut wanted = BTreeSet::new();
        for File { name, bytes, .. } in self.tables.iter().flat_map(Extract::files) {
            let shown = layout.place.show(name);
            ensure!(
                present.get(name) == Some(bytes),
                "{shown} was removed or changed: start again"
            );
            wanted.insert(name);
        }
        let mut strays = present.keys().filter(|name| !wanted.contains(name));
        strays.try_for_each(|name| layout.place.remove(name))
    }

    /// Deletes the backups. One that stays expires later.
    pub fn release(&self, server: &Server) {
        for arn in self.tables.iter().filter_map(|table| table.backup.as_ref()) {
            let request = json!({"BackupArn": arn});
            if let Err(failure) = server.call_unless("DeleteBackup", &request, GONE) {
                say(&format!("the backup {arn} stays until it expires: {failure}"));
            }
        }
    }
}

const GONE: &str = "BackupNotFoundException";

impl Extract {
    /// Takes the table's shape as of the cut, and answers with its number of items if that is known.
    fn await_backup(&mut self, server: &Server) -> Result<Option<u64>> {
        let Some(arn) = &self.backup else { return Ok(None) };
        let backup = until(|| {
            let answer = server.call_unless("DescribeBackup", &json!({"BackupArn": arn}), GONE)?;
            let backup = &answer.with_context(|| {
                format!("the server no longer has the backup {arn}: start again without --resume")
            })?["BackupDescription"];
            Ok((backup["BackupDetails"]["BackupStatus"] == "AVAILABLE").then(|| backup.clone()))
        })?;
        let tags = self.definition.create_table["Tags"].clone();
        self.definition.create_table =
            Definition::of_description(&backup["SourceTable"]).create_table;
        if !tags.is_null() {
            self.definition.create_table["Tags"] = tags;
        }
        Ok(backup["SourceTableDetails"]["ItemCount"].as_u64())
    }
}

fn write_segment(
    scanner: &mut Scanner<'_>,
    (table, segment): (usize, Segment<'_>),
    layout: &Layout,
    progress: &Progress,
) -> Result<Vec<File>> {
    let mut files = Vec::new();
    let mut close = |draft: Draft| -> Result<()> {
        let name = format!("{}/{table}-{}-{}.json.gz", layout.data, segment.number, files.len());
        let content = draft.gzip.finish()?;
        let (bytes, checksum) = (content.len() as u64, layout.checksum.of(&content));
        layout.place.write(&name, content)?;
        files.push(File { name, items: draft.items, bytes, checksum });
        Ok(())
    };
    let (mut draft, mut lines) = (Draft::new(), String::new());
    scanner.scan(segment, |items| {
        if draft.bytes >= FILE_BYTES && !items.is_empty() {
            close(std::mem::replace(&mut draft, Draft::new()))?;
        }
        lines.clear();
        for item in items {
            // Another server may indent its answers. A line break is never part of a JSON string.
            lines.push_str(r#"{"Item":"#);
            lines.extend(item.get().split('\n'));
            lines.push_str("}\n");
        }
        draft.gzip.write_all(lines.as_bytes())?;
        (draft.items, draft.bytes) = (draft.items + items.len() as u64, draft.bytes + lines.len());
        progress.advance(items.len() as u64);
        Ok(())
    })?;
    close(draft).map(|()| files)
}

struct Draft {
    gzip: GzEncoder<Vec<u8>>,
    items: u64,
    bytes: usize,
}

impl Draft {
    fn new() -> Draft {
        Draft { gzip: GzEncoder::new(Vec::new(), Compression::fast()), items: 0, bytes: 0 }
    }
}
