//! Turns files into rows.
//!
//! Input is read twice. The first pass finds bad rows, repeated keys and damage, and writes
//! nothing. Only a [`Checked`] input can be read for writing. Neither pass holds more than a few
//! megabytes, however large the files are.

mod cells;
mod csv;
mod input;
mod lines;
mod records;
mod repeats;
mod rules;

use anyhow::{Context, Result, anyhow, ensure};
use sextant_item::Item;
use xxhash_rust::xxh3::Xxh3Default;

pub use input::{Algorithm, Input, Promise};
pub use rules::Rules;

use crate::flags::{CsvFlags, Format};
use crate::progress::{Progress, counted};
use repeats::{Repeats, Spot};

/// JSON can make an item of 400 KB six times as long, and a list of nulls longer still.
const MAX_ROW_BYTES: usize = 8 << 20;
/// An import that is going to be refused anyway stops looking after this many faults.
const MAX_FAULTS: u64 = 100;

pub struct Reading {
    pub rules: Rules,
    pub format: Option<Format>,
    pub csv: CsvFlags,
}

pub struct Leniency {
    pub skip_bad_rows: bool,
    /// `None` if repeated keys need not be looked for.
    pub keep_last: Option<bool>,
}

enum Found<'a> {
    /// A hash of its key, its attributes as DynamoDB JSON, and the same parsed.
    Item(u128, &'a str, &'a Item),
    Bad(String),
    /// A line that is rightly no item, but is not blank either.
    Skipped(String),
}

/// Takes what was found, with the number of the line on which it begins.
type Sink<'s> = &'s mut dyn FnMut(u64, Found<'_>) -> Result<()>;

pub struct Checked {
    reading: Reading,
    files: Vec<CheckedFile>,
    pub bad_rows: u64,
    /// How many rows have the key of an earlier one.
    pub repeats: u64,
}

struct CheckedFile {
    input: Input,
    rows: u64,
    digest: u128,
}

impl Checked {
    /// Tells of every fault as `FILE:LINE: cause`, and fails if there is one that is not allowed.
    pub fn new(inputs: Vec<Input>, reading: Reading, leniency: Leniency) -> Result<Checked> {
        let progress = Progress::new("checking", inputs.iter().map(|it| it.bytes).sum(), "bytes");
        let mut checked = Checked { reading, files: Vec::new(), bad_rows: 0, repeats: 0 };
        let mut keys = leniency.keep_last.map(|_| Repeats::default());
        let mut first_fault = None;
        let refusal = |count: &str, first: &str| {
            anyhow!("{first} (found {count}; --skip-bad-rows imports the others)")
        };
        for (file, input) in (0..).zip(inputs) {
            let (shown, mut rows, mut bad) = (input.shown(), 0, 0);
            let digest = input.read(&checked.reading, Some(&progress), &mut |line, found| {
                match found {
                    Found::Item(key, ..) => {
                        rows += 1;
                        keys.iter_mut().try_for_each(|keys| keys.add(key, Spot { file, line }))?;
                    }
                    Found::Skipped(why) => progress.say(&format!("{shown}:{line}: {why}")),
                    Found::Bad(cause) => {
                        let fault = format!("{shown}:{line}: {cause}");
                        progress.say(&fault);
                        let first = first_fault.get_or_insert(fault);
                        bad += 1;
                        if !leniency.skip_bad_rows && checked.bad_rows + bad == MAX_FAULTS {
                            return Err(refusal(&format!("{MAX_FAULTS} bad rows or more"), first));
                        }
                    }
                }
                Ok(())
            })?;
            if let Some(Promise { items, .. }) = input.promise {
                let found = rows + bad;
                ensure!(found == items, "{shown} has {found} items, and its manifest says {items}");
            }
            checked.bad_rows += bad;
            checked.files.push(CheckedFile { input, rows, digest });
        }
        if let Some(first) = first_fault.filter(|_| !leniency.skip_bad_rows) {
            return Err(refusal(&counted(checked.bad_rows, "bad row"), &first));
        }
        // An empty file is what a failed export leaves. Only a manifest can vouch for one.
        let is_vouched = checked.files.iter().all(|file| file.input.promise.is_some());
        ensure!(checked.rows() > 0 || is_vouched, "the input holds no items");
        if let Some(keys) = keys {
            checked.find_repeats(keys, leniency.keep_last == Some(true), &progress)?;
        }
        Ok(checked)
    }

    fn find_repeats(&mut self, keys: Repeats, allowed: bool, progress: &Progress) -> Result<()> {
        let show = |at: Spot| format!("{}:{}", self.files[at.file as usize].input.shown(), at.line);
        keys.each(|earlier, later| {
            self.repeats += 1;
            if allowed || self.repeats <= MAX_FAULTS {
                progress.say(&format!("{}: has the same key as {}", show(later), show(earlier)));
            }
        })?;
        ensure!(
            allowed || self.repeats == 0,
            "found {} with the key of an earlier one: choose another key, or add --keep-last",
            counted(self.repeats, "row")
        );
        Ok(())
    }

    /// The good ones.
    pub fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.rows).sum()
    }

    /// Of all the files' bytes.
    pub fn digest(&self) -> u128 {
        let mut hasher = Xxh3Default::new();
        self.files.iter().for_each(|file| hasher.update(&file.digest.to_le_bytes()));
        hasher.digest128()
    }

    /// Hands over the good rows after the first `skip`.
    pub fn read_again(
        &self,
        mut skip: u64,
        mut take: impl FnMut(u128, &str, &Item) -> Result<()>,
    ) -> Result<()> {
        for CheckedFile { input, rows, digest } in &self.files {
            if let Some(rest) = skip.checked_sub(*rows) {
                skip = rest;
                continue;
            }
            let again = input.read(&self.reading, None, &mut |_, found| match found {
                Found::Item(key, text, item) if skip == 0 => take(key, text, item),
                Found::Item(..) => {
                    skip -= 1;
                    Ok(())
                }
                Found::Bad(_) | Found::Skipped(_) => Ok(()),
            })?;
            (again == *digest)
                .then_some(())
                .with_context(|| format!("{} changed after it was checked", input.shown()))?;
        }
        Ok(())
    }
}

const NOT_UTF8: &str = "is not UTF-8: save the file as UTF-8";
