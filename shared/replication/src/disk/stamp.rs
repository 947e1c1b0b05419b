//! Telling a torn write from a damaged log.
//!
//! raft-engine cuts its last file at the first record that it cannot read. That is right if the
//! record was being written when the power failed, and loses acknowledged writes otherwise. So
//! every write carries a numbered stamp, and a cut is only accepted if nothing shows that the write
//! after the last readable one had been synced. Two things can show it: a stamp with a still higher
//! number in the part that would be cut, and the witness, a small file that gets a copy of each
//! stamp after its sync. The witness is not synced itself, so it can lag but never lead.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

const STAMP_BYTES: usize = 28;

#[derive(Clone, Copy)]
pub(super) struct Stamp {
    /// Random for each log, so that no stored value can pass for a stamp.
    salt: [u8; 8],
    /// How many writes the log has had.
    pub writes: u64,
    /// Of the latest state of every group, which shows if an old record has gone missing.
    pub digest: u64,
}

impl Stamp {
    pub fn first() -> Stamp {
        Stamp { salt: RandomState::new().hash_one(0).to_le_bytes(), writes: 0, digest: 0 }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(STAMP_BYTES);
        bytes.extend(
            [self.salt, self.writes.to_le_bytes(), self.digest.to_le_bytes()].as_flattened(),
        );
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Stamp> {
        let (&[salt, writes, digest], checksum) = bytes.as_chunks::<8>() else { return None };
        let (writes, digest) = (u64::from_le_bytes(writes), u64::from_le_bytes(digest));
        let is_intact = checksum == crc32fast::hash(&bytes[..24]).to_le_bytes();
        is_intact.then_some(Stamp { salt, writes, digest })
    }

    /// How many writes were certainly synced, going by this log's stamps in `bytes`.
    pub fn writes_proved_by(&self, bytes: &[u8]) -> u64 {
        let found = bytes.windows(STAMP_BYTES).filter(|window| window[..8] == self.salt);
        // A write only starts when the one before it has been synced.
        found.filter_map(Stamp::decode).map(|stamp| stamp.writes - 1).max().unwrap_or(0)
    }
}

pub(super) struct Witness(File);

impl Witness {
    const NAME: &str = "WITNESS";

    pub fn create(log: &Path) -> io::Result<()> {
        let witness = Witness(File::create(log.join(Witness::NAME))?);
        witness.record(&Stamp::first())?;
        witness.0.sync_all()
    }

    /// With the stamp that it holds, unless that is missing or damaged.
    pub fn open(log: &Path) -> io::Result<(Witness, Option<Stamp>)> {
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).open(log.join(Witness::NAME))?;
        let mut bytes = [0; STAMP_BYTES];
        let length = file.read_at(&mut bytes, 0)?;
        Ok((Witness(file), Stamp::decode(&bytes[..length])))
    }

    pub fn record(&self, stamp: &Stamp) -> io::Result<()> {
        self.0.write_all_at(&stamp.encode(), 0)
    }
}
