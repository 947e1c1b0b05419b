//! The change history: what each write made of each item, numbered in the order of applying.
//!
//! A table has one history in each partition, written in the same batch as its items. A change has
//! both images and the write's timestamp whatever its readers want, so it can be shown in any view,
//! or undone. Streams read it through `shards`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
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
    /// Each history that has changes, with a time at or before that of its oldest.
    by_age: BTreeSet<(u64, TableId)>,
    pace: Pace,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct History {
    /// Every change with a lower number has been removed.
    pub trimmed: u64,
    pub next: u64,
    /// By the `opened_micros` of each stream, oldest first.
    pub streams: BTreeMap<u64, Vec<Shard>>,
    #[serde(skip)]
    is_in_by_age: bool,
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
    mut visit: impl FnMut(u64, Change, usize) -> bool,
) -> Result<()> {
    records::scan(view, &range(table, sequences), true, |key, record| {
        let sequence = u64::from_be_bytes(*key.last_chunk().ok_or("a change has no number")?);
        Ok(visit(sequence, postcard::from_bytes(&record)?, record.len()))
    })
}

impl History {
    pub fn take_number(&mut self) -> u64 {
        self.next += 1;
        self.next - 1
    }
}

impl Histories {
    pub fn load(view: &View<'_>) -> Result<Histories> {
        let mut histories = Histories::default();
        for (id, history) in Space::Histories.all::<(TableId, History)>(view)? {
            histories.by_table.insert(id, History { is_in_by_age: true, ..history });
            histories.by_age.insert((0, id));
        }
        Ok(histories)
    }

    /// Opens and closes shards to match the table's streams.
    pub fn follow(&mut self, table: &Table) {
        if table.streams.is_empty() && !self.by_table.contains_key(&table.id) {
            return;
        }
        self.by_table.entry(table.id).or_default().follow_streams(&table.streams);
        self.changed.insert(table.id);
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
        self.by_age.retain(|&(_, id)| id != table);
        self.changed.insert(table);
        Some(range(table, history.trimmed..history.next))
    }

    pub fn record(&mut self, log: &mut Leader<'_>, table: TableId, change: &Change) {
        let history = self.by_table.entry(table).or_default();
        records::write(log, key(table, history.take_number()), change);
        if !std::mem::replace(&mut history.is_in_by_age, true) {
            self.by_age.insert((change.applied_micros, table));
        }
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
        let retention_micros = turn.caller.policy().history_retention.as_micros() as u64;
        let horizon = turn.caller.clock_micros().saturating_sub(retention_micros);
        let (mut keys, mut bytes) = (self.pace.keys(turn.caller), 8 * CHORE_BYTES);
        while keys > 0
            && bytes > 0
            && let Some(&(since, id)) = self.by_age.first().filter(|&&(since, _)| since < horizon)
            && let Some(history) = self.by_table.get_mut(&id)
        {
            let (mut old, mut oldest_kept) = (Vec::new(), None);
            visit(
                &turn.log.view(),
                id,
                history.trimmed..history.next,
                |sequence, change, size| {
                    if change.applied_micros >= horizon || keys == 0 || bytes == 0 {
                        oldest_kept = Some(change.applied_micros);
                        return false;
                    }
                    (keys, bytes) = (keys - 1, bytes.saturating_sub(size));
                    old.push(sequence);
                    true
                },
            )?;
            self.by_age.remove(&(since, id));
            self.by_age.extend(oldest_kept.map(|since| (since, id)));
            history.is_in_by_age = oldest_kept.is_some();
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
    is_early: impl Fn(&Change) -> bool,
) -> Result<u64> {
    while !within.is_empty() {
        let (middle, mut early) = (within.start.midpoint(within.end), false);
        visit(view, table, middle..within.end, |_, change, _| {
            early = is_early(&change);
            false
        })?;
        within = if early { middle + 1..within.end } else { within.start..middle };
    }
    Ok(within.start)
}
