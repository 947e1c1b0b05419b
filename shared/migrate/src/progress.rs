//! What a command says while it works: a bar on a terminal, and otherwise a line now and then.

use std::io::Write;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

const LINE_INTERVAL: Duration = Duration::from_secs(10);

pub struct Progress {
    bar: ProgressBar,
    unit: &'static str,
    last_line: Mutex<Instant>,
}

impl Progress {
    /// `total` may be an estimate.
    pub fn new(doing: &str, total: u64, unit: &'static str) -> Progress {
        let template = format!("{{prefix}} {{bar:30}} {{human_pos}} {unit}, {{eta}} left");
        let bar = ProgressBar::new(total)
            .with_style(ProgressStyle::with_template(&template).expect("a valid template"))
            .with_prefix(printable(doing))
            .with_finish(ProgressFinish::AndClear);
        Progress { bar, unit, last_line: Mutex::new(Instant::now()) }
    }

    pub fn advance(&self, amount: u64) {
        let Progress { bar, unit, .. } = self;
        bar.inc(amount);
        if bar.is_hidden()
            && let Ok(mut last) = self.last_line.try_lock()
            && last.elapsed() >= LINE_INTERVAL
        {
            *last = Instant::now();
            let total = HumanCount(bar.length().unwrap_or(0).max(bar.position()));
            say(&format!("{}: {} of {total} {unit}", bar.prefix(), HumanCount(bar.position())));
        }
    }

    pub fn say(&self, text: &str) {
        self.bar.suspend(|| say(text));
    }
}

pub fn say(text: &str) {
    // A reader that has gone is no reason to leave a table half filled.
    let _ = writeln!(std::io::stderr(), "{}", printable(text));
}

/// Names and values from files end up on a terminal, so they must not carry its control codes.
pub fn printable(text: &str) -> String {
    let shown = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(shown).collect()
}

/// The start of a user's text, in quotes.
pub fn quoted(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(80)];
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}
