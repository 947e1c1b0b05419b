//! Load tests and history checks for any endpoint that speaks DynamoDB's API.
//!
//! `load` decides what to send and when, and `report` shows what
//! was measured. `verify` records histories for the checker, and `compare` starts servers and times
//! them in turn. Nothing here knows how Sextant works inside, so peers are judged by the
//! same code.

#![allow(clippy::disallowed_methods, reason = "a load test measures real servers in real time")]

mod command;
mod compare;
mod cpu;
mod load;
mod report;
mod verify;

use std::path::Path;
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sextant_client::{self as client, append, nonce, read_text};

pub use command::{Command, Status};

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("another connection panicked")
}

/// Drawn only when standard error is a terminal, and cleared when dropped.
fn progress_bar(doing: &str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {bar:30} {percent:>3}% {msg}")
        .expect("a valid template");
    ProgressBar::new(length)
        .with_style(style)
        .with_prefix(doing.to_owned())
        .with_finish(ProgressFinish::AndClear)
}

fn number_within(least: f64, most: f64) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.parse().ok().filter(|number| (least..=most).contains(number));
        number.ok_or_else(|| format!("it must be a number from {least} to {most}"))
    }
}

fn write_text(path: &Path, text: &str) -> Result<()> {
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}
