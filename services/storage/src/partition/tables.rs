//! The partition's own copy of each table's definition, and the removal of deleted tables' items.

use std::collections::BTreeMap;

use bytes::Bytes;
use sextant_item::{KeyRange, Table, TableId, TableStatus};
use sextant_protocol::{Failure, Timestamp};
use sextant_replication::{Leader, View};

use super::copy::last_within;
use super::items::Items;
use crate::Result;
use crate::records::{self, Space};
use crate::turn::Turn;

/// What one round of chores may remove, so that requests are not held up for long.
const PURGE_KEYS: usize = 1_000;

pub(super) struct Tables {
    by_id: BTreeMap<TableId, Table>,
    /// The sources of unfinished copies.
    copied: BTreeMap<TableId, Cuts>,
    /// What is left of each range that is being emptied, by the key of its record.
    purges: BTreeMap<Bytes, KeyRange>,
}

/// What the copies of one table ask of it.
#[derive(Default)]
struct Cuts {
    /// The highest that has been fixed.
    floor: Timestamp,
    /// One has yet to be fixed, so any version of an item may turn out to span it.
    is_any_open: bool,
}

pub(super) fn stored(view: &View<'_>, id: TableId) -> Result<Option<Table>> {
    records::read(view, &Space::Tables.key_of(id))
}

impl Tables {
    pub fn load(view: &View<'_>) -> Result<Tables> {
        let tables = Space::Tables.all::<Table>(view)?.into_iter();
        let purges = Space::Purges.all::<KeyRange>(view)?.into_iter();
        let mut tables = Tables {
            copied: BTreeMap::new(),
            by_id: tables.map(|table| (table.id, table)).collect(),
            purges: purges.map(|keys| (Space::Purges.key(&keys.start), keys)).collect(),
        };
        tables.find_copied();
        Ok(tables)
    }

    fn find_copied(&mut self) {
        // A group's definitions arrive one by one. The first to bring the cut makes it the floor of all.
        let origins = self.by_id.values().filter_map(|table| table.origin.as_deref());
        let by_group: BTreeMap<u128, u64> =
            origins.filter_map(|origin| Some((origin.group, origin.stage.cut_micros()?))).collect();
        self.copied.clear();
        for origin in self.by_id.values().filter_map(Table::copying) {
            let cuts = self.copied.entry(origin.source.id).or_default();
            match by_group.get(&origin.group) {
                Some(&cut_micros) => cuts.floor = cuts.floor.max(last_within(cut_micros)),
                None => cuts.is_any_open = true,
            }
        }
    }

    pub fn is_copied(&self, id: TableId) -> bool {
        self.copied.contains_key(&id)
    }

    /// Whether a cut may need the version of an item that was written at `stamp`.
    pub fn keeps_version(&self, table: &Table, stamp: Timestamp) -> bool {
        let is_wanted = |cuts: &Cuts| cuts.is_any_open || stamp <= cuts.floor;
        table.recovery.is_some() || self.copied.get(&table.id).is_some_and(is_wanted)
    }

    /// Whether a stream or a cut may need any write, which rules out discarding one.
    pub fn keeps_history(&self, table: &Table) -> bool {
        table.keeps_history() || table.recovery.is_some() || self.is_copied(table.id)
    }

    /// While the table is being copied, whatever arrives for it must come after this.
    pub fn floor(&self, id: TableId) -> Timestamp {
        self.copied.get(&id).map_or(Timestamp::ZERO, |cuts| cuts.floor)
    }

    pub fn get(&self, id: TableId) -> Option<&Table> {
        self.by_id.get(&id)
    }

    /// Whether `id` names a table or an index that the partition enforces.
    pub fn has_space(&self, id: TableId) -> bool {
        let mut indexes = self.by_id.values().flat_map(|table| &table.indexes);
        self.by_id.contains_key(&id) || indexes.any(|index| index.id == id)
    }

    /// The table, unless it has changed since a router read it at `version`.
    pub fn current(&self, id: TableId, version: u64) -> std::result::Result<&Table, Failure> {
        self.get(id).filter(|table| table.version <= version).ok_or(Failure::StaleTable(id))
    }

    /// Returns whether the definition was news.
    pub fn install(&mut self, turn: &mut Turn<'_>, items: &mut Items, new: Table) -> Result<bool> {
        let (id, deleted) = (new.id, new.status == TableStatus::Deleting);
        let outdated = match self.get(id) {
            Some(known) => known.version >= new.version,
            None => turn.log.view().get(&Space::Dropped.key_of(id))?.is_some(),
        };
        if !outdated {
            let is_copy = new.origin.is_some();
            let old = self.by_id.remove(&id);
            let indexes = old.iter().flat_map(|old| &old.indexes).map(|index| index.id);
            let gone = indexes.filter(|&id| deleted || !new.indexes.iter().any(|i| i.id == id));
            for space in gone.chain(deleted.then_some(id)) {
                self.discard(&mut turn.log, KeyRange::whole(space));
                items.forget(space);
            }
            if deleted {
                turn.log.delete(Space::Tables.key_of(id));
                turn.log.put(Space::Dropped.key_of(id), Bytes::new());
            } else {
                records::write(&mut turn.log, Space::Tables.key_of(id), &new);
                self.by_id.insert(id, new);
            }
            if is_copy {
                self.find_copied();
            }
        }
        Ok(!outdated)
    }

    /// Has a range emptied in the background. Nothing may be written to it any more.
    pub fn discard(&mut self, log: &mut Leader<'_>, keys: KeyRange) {
        let record = Space::Purges.key(&keys.start);
        records::write(log, record.clone(), &keys);
        self.purges.insert(record, keys);
    }

    pub fn purge(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let mut budget = PURGE_KEYS;
        while budget > 0
            && !turn.log.is_congested()
            && let Some(mut purge) = self.purges.first_entry()
        {
            let mut keys = Vec::new();
            records::scan(&turn.log.view(), purge.get(), true, |key, _| {
                keys.push(Bytes::copy_from_slice(key));
                Ok(keys.len() < budget)
            })?;
            match keys.last() {
                Some(last) if keys.len() == budget => purge.get_mut().start = last.clone(),
                _ => turn.log.delete(purge.remove_entry().0),
            }
            budget = budget.saturating_sub(keys.len() + 1);
            keys.into_iter().for_each(|key| turn.log.delete(key));
        }
        Ok(())
    }
}
