//! The change history: what each write made of each item, numbered in the order of applying.
//!
//! A table has one history in each partition, written in the same batch as its items. Streams read it
//! through `shards`, and backups and recovery through `copy`. While a stream is open a change has both
//! images, so it can be shown in any view. Otherwise only what a write replaced is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sextant_calls::Caller;
use sextant_item::{KeyRange, Table, TableId};
use sextant_protocol::{Change, PartitionId, Shard};
use sextant_replication::{Leader, View};

use super::derive::{CHORE_BYTES, Pace};
use crate::records::{self, Space};
use crate::turn::Turn;
use crate::{Result, metrics};

#[derive(Default)]
pub(super) struct Histories {
    by_table: BTreeMap<TableId, History>,
    /// Their records change with every write, so they are staged once in each batch.
    changed: BTreeSet<TableId>,
    /// Each history that has changes, with a time before which none of them can go.
    by_due: BTreeSet<(u64, TableId)>,
    pace: Pace,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct History {
    /// Every change with a lower number has been removed.
    pub trimmed: u64,
    pub next: u64,
    /// By the `opened_micros` of each stream, oldest first.
    pub streams: BTreeMap<u64, Vec<Shard>>,
    /// How long a change is kept. It has no limit while the table is being copied.
    days: Option<u8>,
    /// With point-in-time recovery: every version that was replaced above this time is here.
    pub lowest_cut_micros: Option<u64>,
    highest_micros: u64,
    #[serde(skip)]
    is_scheduled: bool,
}

/// A change as it is stored.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub change: Change,
    /// From the stamp of the old image.
    pub old_micros: u64,
    /// Of all timestamps up to this entry. They do not rise, but this does, and can be searched.
    highest_micros: u64,
}

fn key(table: TableId, sequence: u64) -> Bytes {
    Space::Changes.key(&[&table.0.to_be_bytes()[..], &sequence.to_be_bytes()].concat())
}

fn range(table: TableId, sequences: Range<u64>) -> KeyRange {
    KeyRange { start: key(table, sequences.start), end: key(table, sequences.end) }
}

/// Visits changes with their numbers and stored sizes, until `visit` says to stop.
pub(super) fn visit(
    view: &View<'_>,
    table: TableId,
    sequences: Range<u64>,
    mut visit: impl FnMut(u64, Entry, usize) -> bool,
) -> Result<()> {
    records::scan(view, &range(table, sequences), true, |key, record| {
        let sequence = u64::from_be_bytes(*key.last_chunk().ok_or("a change has no number")?);
        Ok(visit(sequence, postcard::from_bytes(&record)?, record.len()))
    })
}

impl History {
    /// When a change that was applied at `micros` can go.
    fn due_micros(&self, caller: &Caller, micros: u64) -> u64 {
        let day_micros = caller.policy().history_retention.as_micros() as u64;
        self.days.map_or(u64::MAX, |days| micros.saturating_add(u64::from(days) * day_micros))
    }

    pub fn take_number(&mut self) -> u64 {
        self.next += 1;
        self.next - 1
    }
}

impl Histories {
    pub fn load(view: &View<'_>) -> Result<Histories> {
        let mut histories = Histories::default();
        for (id, history) in Space::Histories.all::<(TableId, History)>(view)? {
            histories.by_table.insert(id, History { is_scheduled: true, ..history });
            histories.by_due.insert((0, id));
        }
        Ok(histories)
    }

    /// Keeps what the table's streams, its recovery and copies of it need, and no more.
    pub fn follow(&mut self, table: &Table, is_copied: bool, highest_micros: u64) {
        let is_wanted = is_copied || table.recovery.is_some() || !table.streams.is_empty();
        if !is_wanted && !self.by_table.contains_key(&table.id) {
            return;
        }
        let history = self.by_table.entry(table.id).or_default();
        history.follow_streams(&table.streams);
        history.lowest_cut_micros =
            table.recovery.map(|_| history.lowest_cut_micros.unwrap_or(highest_micros));
        let days = table.recovery.map_or(0, |recovery| recovery.days);
        let days = (!is_copied).then_some(days.max(u8::from(!table.streams.is_empty())));
        (history.days, history.is_scheduled) = (days, true);
        self.by_due.retain(|&(_, id)| id != table.id);
        self.by_due.insert((0, table.id));
        self.changed.insert(table.id);
    }

    /// Keys that cover all of the table's changes above a cut.
    pub fn above(&self, view: &View<'_>, table: TableId, cut_micros: u64) -> Result<KeyRange> {
        let all = self.get(table).map_or(0..0, |history| history.trimmed..history.next);
        let first = search(view, table, all.clone(), |entry| entry.highest_micros <= cut_micros)?;
        Ok(range(table, first..all.end))
    }

    /// The partition has given some of its hashes away. All past changes stay here.
    pub fn split(&mut self, own: PartitionId) {
        self.by_table.values_mut().for_each(|history| history.next_generation(own));
        self.changed.extend(self.by_table.keys());
    }

    /// The partition is born with a copy of what `parent` had before it split, less the changes.
    pub fn inherit(&mut self, parent: PartitionId) {
        for history in self.by_table.values_mut() {
            history.trimmed = history.next;
            history.next_generation(parent);
            history.streams.values_mut().for_each(|shards| shards.retain(|it| it.end.is_none()));
        }
        self.changed.extend(self.by_table.keys());
    }

    pub fn get(&self, table: TableId) -> Option<&History> {
        self.by_table.get(&table)
    }

    /// Returns the keys that are left of a deleted table's history.
    pub fn forget(&mut self, table: TableId) -> Option<KeyRange> {
        let history = self.by_table.remove(&table)?;
        self.by_due.retain(|&(_, id)| id != table);
        self.changed.insert(table);
        Some(range(table, history.trimmed..history.next))
    }

    pub fn record(&mut self, turn: &mut Turn<'_>, table: TableId, change: Change, old_micros: u64) {
        let history = self.by_table.entry(table).or_default();
        if !std::mem::replace(&mut history.is_scheduled, true) {
            self.by_due.insert((history.due_micros(turn.caller, change.applied_micros), table));
        }
        history.highest_micros = history.highest_micros.max(change.timestamp.micros);
        let entry = Entry { change, old_micros, highest_micros: history.highest_micros };
        records::write(&mut turn.log, key(table, history.take_number()), &entry);
        self.changed.insert(table);
        self.pace.note_write();
    }

    /// Must be called before each batch is proposed.
    pub fn save(&mut self, log: &mut Leader<'_>) {
        while let Some(id) = self.changed.pop_first() {
            match self.by_table.get(&id) {
                Some(history) => records::write(log, Space::Histories.key_of(id), &(id, history)),
                None => log.delete(Space::Histories.key_of(id)),
            }
        }
    }

    /// Removes some of the changes that are past the retention time. The clock must be corrected.
    pub fn trim(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let now_micros = turn.caller.clock_micros();
        let (mut keys, mut bytes) = (self.pace.keys(turn.caller), 8 * CHORE_BYTES);
        while keys > 0
            && bytes > 0
            && let Some(&(due, id)) = self.by_due.first().filter(|&&(due, _)| due < now_micros)
            && let Some(history) = self.by_table.get_mut(&id)
        {
            let (mut old, mut next_due, all) = (Vec::new(), None, history.trimmed..history.next);
            visit(&turn.log.view(), id, all, |sequence, Entry { change, .. }, size| {
                let due = history.due_micros(turn.caller, change.applied_micros);
                if due >= now_micros || keys == 0 || bytes == 0 {
                    next_due = Some(due);
                    return false;
                }
                (keys, bytes) = (keys - 1, bytes.saturating_sub(size));
                history.lowest_cut_micros =
                    history.lowest_cut_micros.map(|lowest| lowest.max(change.timestamp.micros));
                old.push(sequence);
                true
            })?;
            self.by_due.remove(&(due, id));
            self.by_due.extend(next_due.map(|due| (due, id)));
            history.is_scheduled = next_due.is_some();
            if let Some(last) = old.last() {
                history.trimmed = last + 1;
                self.changed.insert(id);
            }
            metrics::TRIMMED.inc_by(old.len() as u64);
            old.into_iter().for_each(|sequence| turn.log.delete(key(id, sequence)));
        }
        Ok(())
    }
}

/// Finds by halving where the changes that are not early begin.
pub(super) fn search(
    view: &View<'_>,
    table: TableId,
    mut within: Range<u64>,
    is_early: impl Fn(&Entry) -> bool,
) -> Result<u64> {
    while !within.is_empty() {
        let (middle, mut early) = (within.start.midpoint(within.end), false);
        visit(view, table, middle..within.end, |_, entry, _| {
            early = is_early(&entry);
            false
        })?;
        within = if early { middle + 1..within.end } else { within.start..middle };
    }
    Ok(within.start)
}
