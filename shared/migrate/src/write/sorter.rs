//! Puts rows roughly into the order in which the server stores them.
//!
//! The server stores items by a hash of their keys. Rows in any other order land all over its
//! tree, and once that outgrows the cache, each costs a page read and a page written. So rows are
//! dealt into piles by the first byte of that hash, and written pile by pile. Within a pile they
//! keep their order. Piles go to a temporary file in chunks, so memory holds one chunk of each.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};

const CHUNK_BYTES: usize = 64 << 10;

pub struct Sorter {
    piles: Vec<Pile>,
    file: Option<File>,
    file_bytes: u64,
}

#[derive(Clone, Default)]
struct Pile {
    /// Where its full chunks are in the file.
    chunks: Vec<(u64, usize)>,
    /// Each row is its key, its length and its text.
    latest: Vec<u8>,
}

fn trouble() -> String {
    let folder = std::env::temp_dir();
    format!("cannot sort rows in {}: set TMPDIR, or lower --sort-mb", folder.display())
}

impl Sorter {
    pub fn new() -> Sorter {
        Sorter { piles: vec![Pile::default(); 256], file: None, file_bytes: 0 }
    }

    pub fn add(&mut self, pile: u8, key: u128, item: &str) -> Result<()> {
        let Pile { chunks, latest } = &mut self.piles[usize::from(pile)];
        latest.extend_from_slice(&key.to_le_bytes());
        latest.extend_from_slice(&(item.len() as u32).to_le_bytes());
        latest.extend_from_slice(item.as_bytes());
        if latest.len() + item.len() >= CHUNK_BYTES {
            let file =
                self.file.take().map_or_else(tempfile::tempfile, Ok).with_context(trouble)?;
            self.file.insert(file).write_all_at(latest, self.file_bytes).with_context(trouble)?;
            chunks.push((self.file_bytes, latest.len()));
            self.file_bytes += latest.len() as u64;
            latest.clear();
            latest.shrink_to(2 * CHUNK_BYTES);
        }
        Ok(())
    }

    /// Hands over every row, and is then empty.
    pub fn drain(&mut self, mut take: impl FnMut(u128, &str) -> Result<()>) -> Result<()> {
        let mut take_all = |mut rows: &[u8]| -> Result<()> {
            while let Some((key, rest)) = rows.split_first_chunk() {
                let (length, rest) = rest.split_first_chunk().with_context(trouble)?;
                let length = u32::from_le_bytes(*length) as usize;
                let (item, rest) = rest.split_at_checked(length).with_context(trouble)?;
                take(u128::from_le_bytes(*key), str::from_utf8(item).with_context(trouble)?)?;
                rows = rest;
            }
            Ok(())
        };
        let mut chunk = Vec::new();
        for pile in &mut self.piles {
            for (offset, length) in pile.chunks.drain(..) {
                chunk.resize(length, 0);
                let file = self.file.as_ref().expect("a chunk was written to it");
                file.read_exact_at(&mut chunk, offset).with_context(trouble)?;
                take_all(&chunk)?;
            }
            take_all(&pile.latest)?;
            pile.latest.clear();
        }
        self.file_bytes = 0;
        Ok(())
    }
}
