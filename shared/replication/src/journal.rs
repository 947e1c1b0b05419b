//! One group's part of the log, as Raft sees it.
//!
//! The term and size of every entry are in memory, and so are the latest entries themselves: all
//! that are unapplied, and on a leader those that a follower is about to need. Only a member that
//! has fallen behind makes anyone read the log back.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use raft::eraftpb::{self, ConfState, HardState};
use raft::{GetEntriesContext, RaftState, StorageError};

use crate::content::Content;
use crate::wire::Position;
use crate::{Entry, Fault, GroupId, Log};

/// What the log spends on an entry besides its data, on disk and in its index.
const ENTRY_OVERHEAD_BYTES: u64 = 128;

pub(crate) type SharedLog = Rc<RefCell<Box<dyn Log>>>;

pub(crate) struct Journal {
    group: GroupId,
    log: SharedLog,
    /// For Raft to start from.
    pub members: ConfState,
    /// As Raft last handed it over, so it never runs ahead of the entries here.
    pub hard_state: HardState,
    /// The last entry that has been dropped.
    floor: Position,
    /// The first entry of each term.
    terms: Vec<Position>,
    /// A running total of bytes, at the floor and then at each entry.
    totals: VecDeque<u64>,
    /// The last entries, up to the very last.
    cache: VecDeque<Entry>,
    /// Entries from here on have not been written to the log.
    unwritten_from: u64,
    /// Followers that need entries from below the floor.
    pub left_behind: RefCell<Vec<u64>>,
    /// Raft has no way to pass on a failed read, so it waits here.
    pub fault: RefCell<Option<Fault>>,
}

impl Journal {
    pub fn new(group: GroupId, log: SharedLog, floor: Position) -> Journal {
        Journal {
            group,
            log,
            members: ConfState::default(),
            hard_state: HardState::default(),
            floor,
            terms: Vec::new(),
            totals: VecDeque::from([0]),
            cache: VecDeque::new(),
            unwritten_from: floor.index + 1,
            left_behind: RefCell::default(),
            fault: RefCell::default(),
        }
    }

    pub fn floor(&self) -> Position {
        self.floor
    }

    pub fn last(&self) -> u64 {
        self.floor.index + self.totals.len() as u64 - 1
    }

    fn first_cached(&self) -> u64 {
        self.last() + 1 - self.cache.len() as u64
    }

    fn total_at(&self, index: u64) -> u64 {
        self.totals[(index.clamp(self.floor.index, self.last()) - self.floor.index) as usize]
    }

    /// The size of the entries above `after`, up to and including `through`.
    pub fn bytes_between(&self, after: u64, through: u64) -> usize {
        self.total_at(through).saturating_sub(self.total_at(after)) as usize
    }

    /// `index` must lie between the floor and the last entry.
    pub fn position(&self, index: u64) -> Position {
        let start = self.terms.iter().rfind(|start| start.index <= index);
        Position { index, term: start.unwrap_or(&self.floor).term }
    }

    /// Replaces the entries from this one's index on.
    pub fn append(&mut self, entry: Entry) {
        assert!((self.floor.index + 1..=self.last() + 1).contains(&entry.index));
        if entry.index <= self.last() {
            self.cache.truncate(entry.index.saturating_sub(self.first_cached()) as usize);
            self.totals.truncate((entry.index - self.floor.index) as usize);
            self.terms.retain(|start| start.index < entry.index);
            self.unwritten_from = self.unwritten_from.min(entry.index);
        }
        if self.terms.last().is_none_or(|start| start.term != entry.term) {
            self.terms.push(Position { index: entry.index, term: entry.term });
        }
        let total = self.total_at(self.last()) + ENTRY_OVERHEAD_BYTES + entry.data.len() as u64;
        self.totals.push_back(total);
        self.cache.push_back(entry);
    }

    /// The entries that the next write to the log must hold.
    pub fn take_unwritten(&mut self) -> Vec<Entry> {
        let written = (self.unwritten_from - self.first_cached()) as usize;
        self.unwritten_from = self.last() + 1;
        self.cache.range(written..).cloned().collect()
    }

    /// Forgets the data of entries that are in the log, up to `through`.
    pub fn evict(&mut self, through: u64) {
        let through = through.min(self.unwritten_from - 1);
        while self.cache.pop_front_if(|entry| entry.index <= through).is_some() {}
    }

    pub fn cached_bytes(&self) -> usize {
        self.bytes_between(self.first_cached() - 1, self.last())
    }

    /// Drops the entries up to `through`, of those that have been written.
    pub fn truncate(&mut self, through: u64) {
        let through = through.min(self.unwritten_from - 1);
        if through > self.floor.index {
            self.evict(through);
            self.totals.drain(..(through - self.floor.index) as usize);
            self.floor = self.position(through);
            self.terms.retain(|start| start.index > through);
        }
    }

    /// Drops every entry, to go on from a snapshot.
    pub fn restart_at(&mut self, floor: Position) {
        self.floor = floor;
        self.terms.clear();
        self.totals = VecDeque::from([0]);
        self.cache.clear();
        self.unwritten_from = floor.index + 1;
    }

    /// The first entries of `low..high`: at least one, and no more than fit in `limit_bytes`.
    pub fn read(&self, low: u64, high: u64, limit_bytes: u64) -> Result<Vec<Entry>, Fault> {
        let limit = self.total_at(low - 1).saturating_add(limit_bytes);
        let fitting =
            self.floor.index + self.totals.partition_point(|total| *total <= limit) as u64;
        let high = high.min(fitting.max(low + 1));
        let cached = self.first_cached();
        if low >= cached {
            let range = (low - cached) as usize..(high - cached) as usize;
            return Ok(self.cache.range(range).cloned().collect());
        }
        read_exactly(&self.log, self.group, low, high.min(cached))
    }
}

/// Reads `low..high` from the log, which must have every one of them.
pub(crate) fn read_exactly(
    log: &SharedLog,
    group: GroupId,
    low: u64,
    high: u64,
) -> Result<Vec<Entry>, Fault> {
    let entries = log.borrow().read(group, low, high)?;
    if !entries.iter().map(|entry| entry.index).eq(low..high) {
        let (group, last) = (group.0, high - 1);
        return Err(Fault::DamagedLog(format!("group {group} lacks entries in {low} to {last}")));
    }
    Ok(entries)
}

impl raft::Storage for Journal {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.hard_state.clone(), self.members.clone()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        limit_bytes: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<eraftpb::Entry>> {
        if low <= self.floor.index {
            return Err(StorageError::Compacted.into());
        }
        match self.read(low, high, limit_bytes.into().unwrap_or(u64::MAX)) {
            Ok(entries) => Ok(entries.into_iter().map(Entry::into_raft).collect()),
            Err(fault) => {
                self.fault.replace(Some(fault));
                Err(StorageError::LogTemporarilyUnavailable.into())
            }
        }
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index < self.floor.index {
            Err(StorageError::Compacted.into())
        } else if index > self.last() {
            Err(StorageError::Unavailable.into())
        } else {
            Ok(self.position(index).term)
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.floor.index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last())
    }

    /// Snapshots are streamed beside Raft, which only says who needs one.
    fn snapshot(&self, _: u64, to: u64) -> raft::Result<eraftpb::Snapshot> {
        let mut left_behind = self.left_behind.borrow_mut();
        if !left_behind.contains(&to) {
            left_behind.push(to);
        }
        Err(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}

impl Entry {
    pub(crate) fn into_raft(self) -> eraftpb::Entry {
        let Entry { index, term, data } = self;
        // Raft must not campaign while it knows of a committed change that it has not applied.
        let entry_type = match Content::of(&data) {
            Some(Content::Membership(_)) => eraftpb::EntryType::EntryConfChangeV2,
            _ => eraftpb::EntryType::EntryNormal,
        };
        eraftpb::Entry { entry_type, index, term, data, ..Default::default() }
    }

    pub(crate) fn from_raft(entry: eraftpb::Entry) -> Entry {
        Entry { index: entry.index, term: entry.term, data: entry.data }
    }
}
