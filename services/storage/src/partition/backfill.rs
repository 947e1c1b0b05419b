//! Giving the items that are older than an index, or than a table's TTL, their entries.
//!
//! From the moment that a partition has the definition, every write keeps the index up. A backfill
//! walks the table a few items at a time, and treats each as if it had just been inserted as it now
//! stands. Its entries take the same way as those of writes, in the same order, so they cannot
//! overwrite newer ones. Its place is stored with each step, and the next leader goes on from there.
//! A `copy` of another table is filled by the same steps.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sextant_calls::Caller;
use sextant_item::{ItemKey, KeyRange, Table, TableId};
use sextant_protocol::ParcelNumber;
use sextant_replication::{Leader, View};

use super::Partition;
use super::copy::{self, cut_of};
use super::derive::CHORE_BYTES;
use super::indexes::{self, Image};
use super::items::Stored;
use crate::records::{self, Space};
use crate::turn::Turn;
use crate::{Result, metrics};

const STRAY: &str = "a backfill outlived what it fills";

/// A backfill rests while the outbox is fuller than this share, which leaves the rest to writers.
const OUTBOX_SHARE: usize = 8;

/// Under load, the copies in up to this many partitions share one round of chores' worth.
const MOST_SHARES: usize = 16;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Task {
    Index(TableId),
    Expiry,
    /// The table's own items, from its source.
    Copy,
}

#[derive(Serialize, Deserialize)]
struct Backfill {
    table: TableId,
    task: Task,
    /// The items that are still to be visited, or after those a copy's part of the history.
    rest: KeyRange,
}

impl Backfill {
    /// A table has no TTL until it has been copied, so those two can share its id.
    fn fills(&self) -> TableId {
        match self.task {
            Task::Index(index) => index,
            Task::Expiry | Task::Copy => self.table,
        }
    }
}

pub(super) struct Backfills {
    running: BTreeMap<TableId, Backfill>,
    /// No backfill that has ended put anything in a later parcel.
    last_parcel: ParcelNumber,
}

impl Backfills {
    pub fn load(view: &View<'_>, term: u64) -> Result<Backfills> {
        let running = Space::Backfills.all::<Backfill>(view)?.into_iter();
        Ok(Backfills {
            running: running.map(|backfill| (backfill.fills(), backfill)).collect(),
            last_parcel: ParcelNumber { term, serial: 0 },
        })
    }

    pub fn start(&mut self, log: &mut Leader<'_>, table: TableId, task: Task, from: TableId) {
        self.keep(log, Backfill { table, task, rest: KeyRange::whole(from) });
    }

    fn keep(&mut self, log: &mut Leader<'_>, backfill: Backfill) {
        records::write(log, Space::Backfills.key_of(backfill.fills()), &backfill);
        self.running.insert(backfill.fills(), backfill);
    }

    pub fn stop(&mut self, log: &mut Leader<'_>, fills: TableId) {
        if self.running.remove(&fills).is_some() {
            log.delete(Space::Backfills.key_of(fills));
        }
    }
}

impl Partition {
    /// Whether this partition has done its part for the table and its indexes, and all of that has
    /// arrived where it is kept.
    pub(super) fn is_backfilled(&self, table: &Table) -> bool {
        let indexes = table.indexes.iter().filter(|index| index.backfilling).map(|index| index.id);
        indexes.chain(table.copying().map(|_| table.id)).all(|fills| {
            !self.backfills.running.contains_key(&fills)
                && self.outbox.has_delivered(self.backfills.last_parcel)
        })
    }

    /// Takes the backfills one step further, one after another.
    pub(super) fn backfill(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        if self.backfills.running.is_empty() {
            return Ok(());
        }
        let policy = *turn.caller.policy();
        let (mut keys, mut bytes) = (policy.chore_keys, CHORE_BYTES);
        while keys > 0
            && bytes > 0
            && self.outbox.bytes() <= policy.outbox_bytes / OUTBOX_SHARE
            && !turn.log.is_congested()
            && let Some(mut backfill) = self.next_backfill()
        {
            let (space, mut found) = (backfill.rest.table(), Vec::new());
            let weight = self.weight(turn.caller, backfill.task);
            let is_in_history = space < TableId::FIRST;
            let rest = match is_in_history {
                true => backfill.rest.clone(),
                // Items that a split took may not have been purged yet.
                false => backfill.rest.intersect(&KeyRange::of_hashes(space, self.hashes.clone())),
            };
            records::scan(&turn.log.view(), &rest, true, |key, record| {
                keys = keys.saturating_sub(weight);
                bytes = bytes.saturating_sub(weight * record.len());
                found.push((ItemKey::from_bytes(Bytes::copy_from_slice(key)), record));
                Ok(keys > 0 && bytes > 0)
            })?;
            metrics::BACKFILLED.inc_by(found.len() as u64);
            let last = found.last().filter(|_| keys == 0 || bytes == 0);
            let mut rest = last.map(|(last, _)| rest.after(last));
            for (key, record) in found {
                self.fill(turn, backfill.table, backfill.task, &key, record)?;
            }
            if let (None, Task::Copy, false) = (&rest, backfill.task, is_in_history) {
                let (_, cut_micros) =
                    self.tables.get(backfill.table).and_then(cut_of).ok_or(STRAY)?;
                rest = Some(self.histories.above(&turn.log.view(), space, cut_micros)?);
            }
            match rest {
                Some(rest) => {
                    backfill.rest = rest;
                    self.backfills.keep(&mut turn.log, backfill);
                }
                None => {
                    turn.log.delete(Space::Backfills.key_of(backfill.fills()));
                    self.backfills.last_parcel = self.outbox.save(&mut turn.log);
                }
            }
        }
        Ok(())
    }

    /// How many times over an item counts against a round of chores. A copy gives way to clients: all
    /// partitions make it at once, on every replica, and those may share machines.
    fn weight(&self, caller: &Caller, task: Task) -> usize {
        if !matches!(task, Task::Copy) || !self.traffic.is_busy() {
            return 1;
        }
        let layout = caller.layout();
        layout.partitions().take(MOST_SHARES).count()
            * layout.replicas(self.id).len().div_ceil(2).max(1)
    }

    /// A copy waits until all that lies within its cut has been applied.
    fn next_backfill(&mut self) -> Option<Backfill> {
        let waits = |backfill: &Backfill| {
            let cut = self.tables.get(backfill.table).and_then(cut_of);
            cut.is_some_and(|(_, cut_micros)| self.is_open_within(cut_micros))
        };
        let fills = self.backfills.running.values().find(|backfill| !waits(backfill))?.fills();
        self.backfills.running.remove(&fills)
    }

    fn fill(
        &mut self,
        turn: &mut Turn<'_>,
        table: TableId,
        task: Task,
        key: &ItemKey,
        record: Bytes,
    ) -> Result<()> {
        let table = self.tables.get(table).ok_or(STRAY)?;
        let (items, outbox) = (&mut self.items, &mut self.outbox);
        match task {
            Task::Index(id) => {
                let index = table.indexes.iter().find(|index| index.id == id).ok_or(STRAY)?;
                let item = Stored::decode(record)?.item;
                indexes::update(turn, items, outbox, (table, index), None, Some(&Image::of(&item)?))
            }
            Task::Expiry => {
                let item = Stored::decode(record)?.item.unpack()?;
                self.expiry.update(&mut turn.log, table, key, None, Some(&item));
                Ok(())
            }
            Task::Copy => {
                let (origin, cut_micros) = cut_of(table).ok_or(STRAY)?;
                let stood = match key.table() == origin.source.id {
                    true => copy::from_row(table, cut_micros, key.as_bytes(), record)?,
                    false => copy::from_change(table, cut_micros, &record)?,
                };
                stood.map_or(Ok(()), |item| copy::add(turn, items, outbox, table, item))
            }
        }
    }
}
