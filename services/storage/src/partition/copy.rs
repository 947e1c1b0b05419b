//! Copying a table as it stood at a cut, while it is being written: a backup, or a restore.
//!
//! Each version of an item lives from the timestamp that wrote it to the one that replaced it, and
//! at most one of them spans the cut. That one is either still in the table, or is the old image of
//! a change in the history. So a backfill walks first the table and then the history, and takes every
//! version that spans the cut. Nothing is ever undone or removed, so the order does not matter, and
//! it is no harm that a split leaves an item in one partition and its past in another.

use bytes::{BufMut, Bytes};
use sextant_item::{CopyStage, ItemKey, Origin, PackedItem, Table};
use sextant_protocol::Timestamp;

use super::Partition;
use super::history::Entry;
use super::indexes::{self, Image};
use super::items::{Items, Stored};
use super::operation::Step;
use super::outbox::Outbox;
use crate::Result;
use crate::turn::Turn;

/// The highest timestamp that a cut takes in.
pub(super) fn last_within(cut_micros: u64) -> Timestamp {
    Timestamp { micros: cut_micros, issuer: u64::MAX, counter: u64::MAX }
}

pub(super) fn cut_of(copy: &Table) -> Option<(&Origin, u64)> {
    let origin = copy.copying()?;
    let CopyStage::Copying { cut_micros } = origin.stage else { return None };
    Some((origin, cut_micros))
}

/// The key in `copy` of a row of its source, and the item, if that stood at the cut.
pub(super) fn from_row(
    copy: &Table,
    cut_micros: u64,
    key: &[u8],
    record: Bytes,
) -> Result<Option<(ItemKey, PackedItem)>> {
    let Stored { stamp, item } = Stored::decode(record)?;
    Ok((stamp.micros <= cut_micros).then(|| {
        // The two tables hash alike, so only the id differs.
        let mut key = key.to_vec();
        key.as_mut_slice().put_u32(copy.id.0);
        (ItemKey::from_bytes(key.into()), item)
    }))
}

/// The same for the item that a change replaced.
pub(super) fn from_change(
    copy: &Table,
    cut_micros: u64,
    record: &[u8],
) -> Result<Option<(ItemKey, PackedItem)>> {
    let Entry { change, old_micros, .. } = postcard::from_bytes(record)?;
    let stood = (old_micros..change.timestamp.micros).contains(&cut_micros);
    let Some(old) = change.old.filter(|_| stood) else { return Ok(None) };
    Ok(Some((copy.key_of_item(&old.unpack()?)?, old)))
}

/// Gives the copy an item and its index entries, wherever they belong.
pub(super) fn add(
    turn: &mut Turn<'_>,
    items: &mut Items,
    outbox: &mut Outbox,
    copy: &Table,
    (key, item): (ItemKey, PackedItem),
) -> Result<()> {
    if !copy.indexes.is_empty() {
        let image = Image::of(&item)?;
        for index in &copy.indexes {
            indexes::update(turn, items, outbox, (copy, index), None, Some(&image))?;
        }
    }
    indexes::place(turn, items, outbox, copy, key, Some(item))
}

impl Partition {
    /// No write that has been applied or is open here has a later timestamp. That takes in every
    /// blind write that came before a history began, so one that is discarded is missed by no cut.
    pub(super) fn highest_micros(&self) -> u64 {
        let open = [self.marks.keys().next_back(), self.waiters.keys().next_back()];
        open.into_iter().flatten().fold(self.items.highest_micros(), |high, at| high.max(at.micros))
    }

    /// The lowest cut at which `copy` can be made here. One of the present must also take in all
    /// that has been acknowledged.
    pub(super) fn lowest_cut_micros(&self, copy: &Table) -> u64 {
        let Some(origin) = copy.copying() else { return 0 };
        let history =
            self.histories.get(origin.source.id).filter(|_| origin.asked_micros.is_some());
        history.and_then(|it| it.lowest_cut_micros).unwrap_or_else(|| self.highest_micros())
    }

    /// Whether a write at or below the cut may still be applied to a table that is being copied. That
    /// is any such table: a copy that ended sooner would lift its source's floor, and let in the rest
    /// of a transaction that another copy of its group is waiting for.
    pub(super) fn is_open_within(&self, cut_micros: u64) -> bool {
        let within = ..=last_within(cut_micros);
        let marked = self.marks.range(within).flat_map(|(_, mark)| mark.written_keys());
        let waiting = self.waiters.range(within).flat_map(|(_, waiter)| &waiter.steps);
        marked.chain(waiting.map(Step::key)).any(|key| self.tables.is_copied(key.table()))
    }
}
