//! The two things that a node keeps, and what replication asks of each.
//!
//! The [`Log`] is small, synced on the hot path, and is the truth. The [`Store`] is large, written
//! in the background, and only needs to be right about what it has sealed.

mod direct;
mod engine_log;
mod folder;
mod log_files;
mod log_thread;
mod memory;
mod sled_panics;
mod sled_rows;
mod sled_store;
mod stamp;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::LocalBoxFuture;

use self::engine_log::EngineLog;
use self::folder::Folder;
use self::log_thread::LogThread;
use self::sled_store::SledStore;
use crate::{Fault, GroupId, Rows};

pub struct Disk {
    pub log: Box<dyn Log>,
    pub store: Box<dyn Store>,
}

impl Disk {
    /// Opens a data folder, or makes one, and locks it until the disk is dropped.
    ///
    /// `identity` is one line that says whose data this is: the cluster, the node and the layout.
    /// A folder of another identity or of a newer format is refused, untouched.
    pub fn open(folder: impl AsRef<Path>, identity: &str, cache_bytes: u64) -> Result<Disk, Fault> {
        let folder = Arc::new(Folder::open(folder.as_ref(), identity)?);
        let log = Box::new(LogThread::start(EngineLog::open(folder.clone())?)?);
        Ok(Disk { log, store: Box::new(SledStore::open(folder, cache_bytes)?) })
    }

    /// Moves all that a folder holds into `damaged` within it, so that the node can join its
    /// cluster anew. Nothing is deleted, so it refuses if an earlier copy is still there.
    pub fn set_aside(folder: impl AsRef<Path>, identity: &str) -> Result<(), Fault> {
        Folder::open(folder.as_ref(), identity)?.set_aside()
    }

    /// Keeps nothing: the write-behind tables are all there is. Only for groups of one member.
    pub fn in_memory() -> Disk {
        Disk { log: Box::new(memory::Nothing), store: Box::new(memory::Nothing) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub index: u64,
    pub term: u64,
    pub data: Bytes,
}

/// One group's share of a write to the log.
#[derive(Clone, Debug)]
pub struct Change {
    pub group: GroupId,
    /// Entries up to and including this index may be dropped. It falls back to zero if the
    /// node gives the group up and later takes it again.
    pub floor: u64,
    /// Consecutive. They replace any that the log has from the first one's index on.
    pub entries: Vec<Entry>,
    /// Replaces the group's state: its vote, its checkpoint and so on.
    pub state: Vec<u8>,
}

impl Change {
    pub(crate) fn of_state(group: GroupId, floor: u64, state: &impl serde::Serialize) -> Change {
        let mut bytes = Vec::with_capacity(128);
        crate::wire::append(&mut bytes, state);
        Change { group, floor, entries: Vec::new(), state: bytes }
    }
}

/// A write to the log that is under way.
pub type Writing = LocalBoxFuture<'static, Result<(), Fault>>;

pub trait Log {
    /// The state in the group's latest change.
    fn state(&self, group: GroupId) -> Result<Option<Vec<u8>>, Fault>;

    /// The entries of `low..high`.
    fn read(&self, group: GroupId, low: u64, high: u64) -> Result<Vec<Entry>, Fault>;

    /// Writes and syncs. After an error or a crash, all of the changes are there or none is. Until
    /// it has ended, no other write begins and none of its entries is read.
    fn write(&mut self, changes: Vec<Change>) -> Writing;

    /// True for a log that keeps nothing. It is never written, and no checkpoint is made.
    fn is_volatile(&self) -> bool {
        false
    }

    /// True for a log that took the place of a damaged one.
    fn is_replacement(&self) -> bool {
        false
    }
}

/// A key space in the store. A group moves to a new generation with each snapshot that it takes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot {
    pub group: GroupId,
    pub generation: u32,
}

/// Background work for the store. Jobs are done in the order given.
#[derive(Clone, Debug)]
pub enum Job {
    /// Once this has finished, reads show the rows. Until a later `Seal` has finished, a crash may
    /// keep any part of them.
    Write { slot: Slot, rows: Arc<Rows> },
    /// Records an index for each slot, and makes that and all earlier jobs durable.
    Seal(Vec<(Slot, u64)>),
}

pub trait Store {
    /// Every slot that holds anything, with the index of its last seal, or zero. It is asked once,
    /// at the start, and is where a store reports [`Fault::DamagedStore`] if it knows.
    fn slots(&self) -> Result<BTreeMap<Slot, u64>, Fault>;

    /// Starts again with nothing, after damage was found at the start.
    fn discard(&mut self) -> Result<(), Fault>;

    fn get(&self, slot: Slot, key: &[u8]) -> Result<Option<Bytes>, Fault>;

    /// A cursor on the first key of `start..end` in the given direction. The range is not inverted.
    fn scan(
        &self,
        slot: Slot,
        start: &[u8],
        end: Option<&[u8]>,
        forward: bool,
    ) -> Result<Box<dyn Cursor + '_>, Fault>;

    /// The keys of a `Write` must not be read again until it has finished.
    fn begin(&mut self, job: Job);

    /// How many jobs have finished since the store was opened.
    fn finished(&mut self) -> Result<u64, Fault>;

    /// Removes a slot at leisure, after the jobs given so far. Nothing will use it again.
    fn remove(&mut self, slot: Slot);
}

/// A position in a scan. The value is a separate step because that of a key that an unfinished job
/// was writing may be torn. Such a key is always hidden by a newer row, and its value never read.
pub trait Cursor {
    /// `None` past the end.
    fn key(&self) -> Option<&[u8]>;
    fn value(&self) -> Result<Bytes, Fault>;
    fn advance(&mut self) -> Result<(), Fault>;
}
