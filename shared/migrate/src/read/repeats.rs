//! Finds rows with the same key, one of which would silently replace the other.
//!
//! Hashes of the keys are sorted in runs of a fixed size. Full runs go to a temporary file, and all
//! are merged at the end.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};

/// The hash, the file and the line, in an order of bytes that sorts by each in turn.
type Entry = [u8; ENTRY_BYTES];
const ENTRY_BYTES: usize = 28;
const RUN_ENTRIES: usize = if cfg!(test) { 256 } else { 1 << 18 };
/// How much of each run is held while merging. It divides a run.
const BLOCK_ENTRIES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spot {
    pub file: u32,
    pub line: u64,
}

#[derive(Default)]
pub struct Repeats {
    latest: Vec<Entry>,
    spilled: Option<File>,
    runs: usize,
}

fn trouble() -> String {
    let folder = std::env::temp_dir();
    format!("cannot keep a temporary file in {}: set TMPDIR to another folder", folder.display())
}

impl Repeats {
    pub fn add(&mut self, key: u128, spot: Spot) -> Result<()> {
        let mut entry = [0; ENTRY_BYTES];
        entry[..16].copy_from_slice(&key.to_be_bytes());
        entry[16..20].copy_from_slice(&spot.file.to_be_bytes());
        entry[20..].copy_from_slice(&spot.line.to_be_bytes());
        self.latest.push(entry);
        if self.latest.len() == RUN_ENTRIES { self.spill().with_context(trouble) } else { Ok(()) }
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = self.spilled.take().map_or_else(tempfile::tempfile, Ok)?;
        self.latest.sort_unstable();
        self.spilled.insert(file).write_all(self.latest.as_flattened())?;
        self.latest.clear();
        self.runs += 1;
        Ok(())
    }

    /// Tells of each row that has an earlier one's key, and of the last such one before it.
    pub fn each(mut self, mut tell: impl FnMut(Spot, Spot)) -> Result<()> {
        self.latest.sort_unstable_by(|one, other| other.cmp(one));
        // For each run, its next entries backwards, and how many it still has in the file.
        let mut runs = vec![(Vec::new(), RUN_ENTRIES); self.runs];
        runs.push((self.latest, 0));
        let count = runs.len();
        let mut next = |run: usize| -> Result<Option<Reverse<(Entry, usize)>>> {
            let (block, left) = &mut runs[run];
            if let Some(file) = self.spilled.as_ref().filter(|_| block.is_empty() && *left > 0) {
                block.resize(BLOCK_ENTRIES, [0; ENTRY_BYTES]);
                let offset = ((run + 1) * RUN_ENTRIES - *left) * ENTRY_BYTES;
                file.read_exact_at(block.as_flattened_mut(), offset as u64)
                    .with_context(trouble)?;
                block.reverse();
                *left -= BLOCK_ENTRIES;
            }
            Ok(block.pop().map(|entry| Reverse((entry, run))))
        };
        let mut heads = BinaryHeap::new();
        for run in 0..count {
            heads.extend(next(run)?);
        }
        let mut previous: Option<Entry> = None;
        while let Some(Reverse((entry, run))) = heads.pop() {
            if let Some(earlier) = previous.replace(entry).filter(|it| it[..16] == entry[..16]) {
                tell(spot_of(&earlier), spot_of(&entry));
            }
            heads.extend(next(run)?);
        }
        Ok(())
    }
}

fn spot_of(entry: &Entry) -> Spot {
    let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
    Spot { file: number(&entry[16..20]) as u32, line: number(&entry[20..]) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_found_within_runs_and_across_them() {
        for rows in [0, 255, 256, 257, 1024, 1500] {
            let (mut repeats, mut last, mut expected) =
                (Repeats::default(), std::collections::BTreeMap::new(), Vec::new());
            for line in 0..rows {
                let (key, spot) = (u128::from(line * line % 401), Spot { file: 7, line });
                repeats.add(key, spot).unwrap();
                expected.extend(last.insert(key, spot).map(|earlier| (earlier, spot)));
            }
            let mut found = Vec::new();
            repeats.each(|earlier, later| found.push((earlier, later))).unwrap();
            found.sort_by_key(|pair| pair.1);
            assert_eq!(found, expected);
        }
    }
}
