//! Stored items with their stamps, the max-delete timestamp, and how much each table holds.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use sextant_item::{ItemKey, PackedItem, TableId};
use sextant_protocol::{Timestamp, Usage};
use sextant_replication::{Leader, View};

use super::operation::Step;
use crate::Result;
use crate::records::{self, Space};

/// The stored bound on stamps is kept this far ahead of them, so that it seldom changes.
const CEILING_LEAD_MICROS: u64 = 250_000;

/// An item's record: the timestamp of its last write, then the packed item.
pub(super) struct Stored {
    pub stamp: Timestamp,
    pub item: PackedItem,
}

impl Stored {
    pub fn decode(record: Bytes) -> Result<Stored> {
        let (stamp, item) = postcard::take_from_bytes(&record)?;
        Ok(Stored { stamp, item: PackedItem::from_bytes(record.slice_ref(item)) })
    }

    fn encode(&self) -> Bytes {
        let mut record = records::encode(&self.stamp, self.item.as_bytes().len());
        record.extend_from_slice(self.item.as_bytes());
        record.into()
    }
}

pub(super) fn read(view: &View<'_>, key: &ItemKey) -> Result<Option<Stored>> {
    view.get(key.as_bytes())?.map(Stored::decode).transpose()
}

pub(super) fn read_all(view: &View<'_>, steps: &[Step]) -> Result<Vec<Option<Stored>>> {
    steps.iter().map(|step| read(view, step.key())).collect()
}

pub(super) struct Items {
    /// Deletes leave no tombstone, so this stands in for the stamp of every absent item.
    max_delete: Timestamp,
    /// No stamp is later. A new leader starts from the ceiling, which is stored.
    highest_micros: u64,
    ceiling_micros: u64,
    usage: BTreeMap<TableId, Usage>,
    /// These records change with almost every write, so they are staged once in each batch.
    max_delete_changed: bool,
    usage_changed: BTreeSet<TableId>,
}

impl Items {
    pub fn load(view: &View<'_>) -> Result<Items> {
        let bounds = records::read(view, &Space::MaxDelete.key(&[]))?;
        let (max_delete, ceiling_micros) = bounds.unwrap_or_default();
        Ok(Items {
            max_delete,
            highest_micros: ceiling_micros,
            ceiling_micros,
            usage: Space::Usage.all(view)?.into_iter().collect(),
            max_delete_changed: false,
            usage_changed: BTreeSet::new(),
        })
    }

    pub fn stamp(&self, stored: Option<&Stored>) -> Timestamp {
        stored.map_or(self.max_delete, |stored| stored.stamp)
    }

    pub fn highest_micros(&self) -> u64 {
        self.highest_micros
    }

    /// Replaces `old`, which must be what is stored under `key`.
    pub fn write(
        &mut self,
        log: &mut Leader<'_>,
        key: &ItemKey,
        old: Option<&PackedItem>,
        new: Option<PackedItem>,
        stamp: Timestamp,
    ) {
        self.count(key.table(), old, new.as_ref());
        self.highest_micros = self.highest_micros.max(stamp.micros);
        match new {
            Some(item) => log.put(key.bytes().clone(), Stored { stamp, item }.encode()),
            None => {
                if old.is_some() {
                    log.delete(key.bytes().clone());
                }
                self.max_delete_changed |= stamp > self.max_delete;
                self.max_delete = self.max_delete.max(stamp);
            }
        }
    }

    pub fn count(&mut self, id: TableId, old: Option<&PackedItem>, new: Option<&PackedItem>) {
        let (old, new) = (old.map(|old| old.size() as u64), new.map(|new| new.size() as u64));
        if old != new {
            let usage = self.usage.entry(id).or_default();
            usage.items = usage.items + u64::from(new.is_some()) - u64::from(old.is_some());
            usage.bytes = usage.bytes + new.unwrap_or(0) - old.unwrap_or(0);
            self.usage_changed.insert(id);
        }
    }

    pub fn usage(&self, id: TableId) -> Usage {
        self.usage.get(&id).copied().unwrap_or_default()
    }

    /// The tables and indexes that have, or have had, something here.
    pub fn spaces(&self) -> impl Iterator<Item = TableId> + '_ {
        self.usage.keys().copied()
    }

    pub fn total(&self) -> Usage {
        let add = |sum: Usage, more: &Usage| Usage {
            items: sum.items + more.items,
            bytes: sum.bytes + more.bytes,
        };
        self.usage.values().fold(Usage::default(), add)
    }

    /// A split took this much.
    pub fn give_away(&mut self, id: TableId, given: Usage) {
        if let Some(usage) = self.usage.get_mut(&id) {
            (usage.items, usage.bytes) = (usage.items - given.items, usage.bytes - given.bytes);
            self.usage_changed.insert(id);
        }
    }

    pub fn forget(&mut self, id: TableId) {
        self.usage.remove(&id);
        self.usage_changed.insert(id);
    }

    /// Must be called before each batch is proposed.
    pub fn save(&mut self, log: &mut Leader<'_>) {
        if self.highest_micros > self.ceiling_micros {
            self.ceiling_micros = self.highest_micros.saturating_add(CEILING_LEAD_MICROS);
            self.max_delete_changed = true;
        }
        if std::mem::take(&mut self.max_delete_changed) {
            records::write(log, Space::MaxDelete.key(&[]), &(self.max_delete, self.ceiling_micros));
        }
        while let Some(id) = self.usage_changed.pop_first() {
            match self.usage.get(&id) {
                Some(usage) => records::write(log, Space::Usage.key_of(id), &(id, usage)),
                None => log.delete(Space::Usage.key_of(id)),
            }
        }
    }
}
