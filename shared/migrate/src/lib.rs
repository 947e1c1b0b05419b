//! Moves tables in and out: `sextant dump`, `load`, `import` and `export`.
//!
//! All four are clients of the HTTP API, so they work with a cluster of any shape and obey its keys.
//!
//! - Outwards, [`extract`] has the server cut backups at one moment, and scans them into gzipped
//!   lines. [`dump`] and [`export`] differ only in the manifests that they add.
//! - Inwards, [`read`] goes through every file twice: once to find all that is wrong, before any
//!   table is touched, and once to [`write`] the rows. A [`copy`] writes what it scans.
//!
//! Progress is kept with the work itself, in the folder that is written or in a tag of the table
//! that is filled, so any machine can resume it. The code blocks, and only requests are tasks.

#![allow(clippy::disallowed_methods, reason = "these commands meet real servers in real time")]

mod amazon;
mod copy;
mod definition;
mod dump;
mod export;
mod extract;
mod flags;
mod import;
mod load;
mod manifest;
mod place;
mod progress;
mod read;
mod s3;
mod scan;
mod server;
mod write;

use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use tokio::runtime::{Builder, Runtime};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write tables, cut at one moment, to a folder or an S3-compatible store
    Dump(Box<flags::Dump>),
    /// Restore the tables of a dump
    Load(Box<flags::Load>),
    /// Fill a table from CSV, DynamoDB JSON lines or Amazon's export, or copy another server's tables
    Import(Box<flags::Import>),
    /// Write a table in the layout of Amazon's export, which Amazon's import reads
    Export(Box<flags::Export>),
}

impl Command {
    /// Answers with a summary of what was done.
    pub fn run(self) -> Result<String> {
        let outcome = match self {
            Command::Dump(flags) => dump::run(&flags),
            Command::Load(flags) => load::run(&flags),
            Command::Import(flags) => match &flags.from {
                Some(url) => copy::run(url, &flags),
                None => import::run(&flags),
            },
            Command::Export(flags) => export::run(&flags),
        };
        match outcome {
            Ok(lines) => Ok(lines.iter().map(|line| progress::printable(line) + "\n").collect()),
            Err(cause) => Err(anyhow!(progress::printable(&format!("{cause:#}")))),
        }
    }
}

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let runtime =
        Builder::new_multi_thread().worker_threads((cores / 2).clamp(1, 4)).enable_all().build();
    runtime.expect("the system starts threads")
});

fn wait<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(work)
}
