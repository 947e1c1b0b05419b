//! All that follows from a table's items: index entries, the expiry index and the change history.
//!
//! Each is staged in the batch of the write that causes it, so it needs no recovery of its own, and
//! a table that has none of them pays for none. This module joins them to the rules: when a write is
//! applied, when a definition arrives, and in each round of chores.

use std::collections::BTreeMap;

use sextant_calls::{Caller, ReplyTo};
use sextant_item::{IndexScope, ItemKey, PackedItem, Table, TableId};
use sextant_protocol::{Cause, Change, Refusal, Reply, Timestamp};
use sextant_replication::Round;

use super::Partition;
use super::backfill::Task;
use super::copy::cut_of;
use super::indexes::{self, Image};
use super::items::Stored;
use super::lanes::Access;
use super::operation::Operation;
use crate::turn::Turn;
use crate::{Result, metrics};

/// What one round of chores may copy, so that requests are not held up for long. Work that only
/// reads and deletes may take a few times as much.
pub(super) const CHORE_BYTES: usize = 512 * 1024;

/// The share of a round of chores for work that must keep up with writes: a base, and as much again
/// as was written since the last round.
#[derive(Default)]
pub(super) struct Pace {
    written: usize,
}

impl Pace {
    pub fn note_write(&mut self) {
        self.written += 1;
    }

    pub fn keys(&mut self, caller: &Caller) -> usize {
        let base = caller.policy().chore_keys;
        base + std::mem::take(&mut self.written).min(8 * base)
    }
}

/// For each table whose stream is about to open or close, the marks that must be finished first.
pub(super) type Earlier = BTreeMap<TableId, (u64, Vec<Timestamp>)>;

impl Partition {
    pub(super) fn derive(
        &mut self,
        turn: &mut Turn<'_>,
        key: &ItemKey,
        stored: Option<&Stored>,
        new: Option<&PackedItem>,
        timestamp: Timestamp,
        cause: Cause,
    ) -> Result<()> {
        let Some(table) = self.tables.get(key.table()) else { return Ok(()) };
        let is_indexed = !table.indexes.is_empty() || table.ttl_attribute.is_some();
        let old = stored.map(|stored| &stored.item);
        if is_indexed && old != new {
            let (old, new) = (old.map(Image::of).transpose()?, new.map(Image::of).transpose()?);
            let (old, new) = (old.as_ref(), new.as_ref());
            for index in &table.indexes {
                indexes::update(turn, &mut self.items, &mut self.outbox, (table, index), old, new)?;
            }
            let [old, new] = [old, new].map(|image| image.map(|image| &image.item));
            self.expiry.update(&mut turn.log, table, key, old, new);
        }
        let is_streamed = table.keeps_history() && old != new;
        if is_streamed || stored.is_some_and(|old| self.tables.keeps_version(table, old.stamp)) {
            // A cut only ever needs the old image.
            let new = new.filter(|_| table.keeps_history());
            let (applied_micros, old, new) =
                (turn.caller.clock_micros(), old.cloned(), new.cloned());
            let change = Change { timestamp, applied_micros, cause, old, new };
            let old_micros = stored.map_or(0, |stored| stored.stamp.micros);
            self.histories.record(turn, table.id, change, old_micros);
        }
        if cause == Cause::Expiry {
            metrics::EXPIRED.inc();
        }
        Ok(())
    }

    /// Whether the operation could add to an outbox that is full.
    pub(super) fn is_backlogged(&self, caller: &Caller, operation: &Operation) -> bool {
        let has_global_index =
            |table: &Table| table.indexes.iter().any(|index| index.scope == IndexScope::Global);
        let refused = self.outbox.bytes() >= caller.policy().outbox_bytes
            && (operation.steps.iter().filter(|step| step.access.writes()))
                .any(|step| self.tables.get(step.key().table()).is_some_and(has_global_index));
        if refused {
            metrics::BACKLOG_REFUSALS.inc();
        }
        refused
    }

    /// The catalog repeats a definition until it is answered, so to wait is to refuse for now.
    pub(super) fn install(&mut self, turn: &mut Turn<'_>, new: Table, to: ReplyTo) -> Result<()> {
        if self.awaits_earlier_marks(&new) {
            turn.refuse(to, Refusal::Overloaded);
            return Ok(());
        }
        let old = self.tables.get(new.id).cloned();
        if self.tables.install(turn, &mut self.items, new.clone())? {
            self.follow(turn, old.as_ref(), &new);
            // A small table is done at once.
            self.backfill(turn)?;
        }
        if new.keeps_history() && self.has_blind_writes(new.id) {
            turn.refuse(to, Refusal::Overloaded);
        } else {
            let is_filled = self.tables.get(new.id).is_none() || self.is_backfilled(&new);
            let lowest_cut_micros = self.lowest_cut_micros(&new);
            turn.answer(to, Reply::Installed { is_filled, lowest_cut_micros });
        }
        Ok(())
    }

    /// A transaction is acknowledged before its marks are applied. One that was acknowledged before
    /// a stream was opened or closed must fall on that side of it.
    fn awaits_earlier_marks(&mut self, new: &Table) -> bool {
        let Some(old) = self.tables.get(new.id).filter(|old| old.version < new.version) else {
            return false;
        };
        if old.streams != new.streams {
            let (version, earlier) = self.earlier.entry(new.id).or_default();
            if *version < new.version {
                let marks = self.marks.iter();
                let marks =
                    marks.filter(|(_, mark)| mark.written_keys().any(|k| k.table() == new.id));
                (*version, *earlier) = (new.version, marks.map(|(&at, _)| at).collect());
            }
            if earlier.iter().any(|mark| self.marks.contains_key(mark)) {
                return true;
            }
        }
        self.earlier.remove(&new.id);
        false
    }

    /// Whether a write that was judged blind before the table kept a history is still open. It may
    /// leave no change behind, so it must be over before anyone is told that there is a history.
    fn has_blind_writes(&self, table: TableId) -> bool {
        let is_blind = |key: &ItemKey| {
            let lane = self.lanes.get(key).filter(|_| key.table() == table);
            lane.is_some_and(|lane| {
                lane.rivals(Access::Read).any(|(_, claim)| claim == Access::Blind)
            })
        };
        self.thomas.has_unanswered_singles_in(table)
            || self.waiters.values().flat_map(Operation::blind_keys).any(|key| key.table() == table)
            || (self.marks.values())
                .any(|mark| mark.has_superseded(table) || mark.written_keys().any(is_blind))
    }

    /// Starts and ends what the two definitions differ in.
    fn follow(&mut self, turn: &mut Turn<'_>, old: Option<&Table>, new: &Table) {
        let (id, log) = (new.id, &mut turn.log);
        let new = self.tables.get(id).map(|_| new);
        let indexes = |table: Option<&Table>| -> Vec<TableId> {
            table.iter().flat_map(|table| &table.indexes).map(|index| index.id).collect()
        };
        let (old_indexes, new_indexes) = (indexes(old), indexes(new));
        for &index in old_indexes.iter().filter(|index| !new_indexes.contains(index)) {
            self.backfills.stop(log, index);
        }
        // A table that is new here has no items yet.
        let has_items = old.is_some();
        for &index in new_indexes.iter().filter(|index| has_items && !old_indexes.contains(index)) {
            self.backfills.start(log, id, Task::Index(index), id);
        }

        let mut unwanted = Vec::new();
        let [old_ttl, new_ttl] = [old, new].map(|table| table?.ttl_attribute.as_ref());
        if old_ttl != new_ttl {
            self.backfills.stop(log, id);
            unwanted.extend(self.expiry.end(log, id));
            if let Some(new) = new.filter(|_| new_ttl.is_some()) {
                self.expiry.begin(log, new);
                self.backfills.start(log, id, Task::Expiry, id);
            }
        }
        match (old.and_then(cut_of), new.and_then(cut_of)) {
            (None, Some((origin, _))) => {
                self.backfills.start(log, id, Task::Copy, origin.source.id)
            }
            (Some(_), None) => self.backfills.stop(log, id),
            _ => {}
        }

        let highest_micros = self.highest_micros();
        let source = [old, new].into_iter().find_map(|table| table?.copying());
        for table in new.into_iter().chain(source.and_then(|it| self.tables.get(it.source.id))) {
            self.histories.follow(table, self.tables.is_copied(table.id), highest_micros);
        }
        if new.is_none() {
            unwanted.extend(self.histories.forget(id));
        }
        unwanted.into_iter().for_each(|keys| self.tables.discard(log, keys));
    }

    pub(super) fn derived_chores(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        self.backfill(turn)?;
        // Neither can be undone, so neither may rest on this node's clock alone.
        if turn.caller.is_clock_corrected(self.id) && !turn.log.is_congested() {
            self.histories.trim(turn)?;
            self.remove_expired(turn)?;
        }
        Ok(())
    }

    /// Must be called before each batch is proposed.
    pub(super) fn save_derived(&mut self, turn: &mut Turn<'_>) {
        self.outbox.collect(turn);
        self.outbox.save(&mut turn.log);
        self.histories.save(&mut turn.log);
    }

    pub(crate) fn deliver(&mut self, caller: &Caller, settled: Round) {
        self.outbox.send(caller, settled);
        self.deliver_handoff(caller, settled);
    }

    pub(crate) fn reroute(&mut self, turn: &mut Turn<'_>) {
        self.outbox.reroute(turn);
    }
}
