//! Giving the items that are older than an index, or than a table's TTL, their entries.
//!
//! From the moment that a partition has the definition, every write keeps the index up. A backfill
//! walks the table a few items at a time, and treats each as if it had just been inserted as it now
//! stands. Its entries take the same way as those of writes, in the same order, so they cannot
//! overwrite newer ones. Its place is stored with each step, and the next leader goes on from there.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sextant_item::{ItemKey, KeyRange, Table, TableId};
use sextant_protocol::ParcelNumber;
use sextant_replication::{Leader, View};

use super::Partition;
use super::derive::CHORE_BYTES;
use super::indexes::{self, Image};
use super::items::Stored;
use crate::records::{self, Space};
use crate::turn::Turn;
use crate::{Result, metrics};

/// A backfill rests while the outbox is fuller than this share, which leaves the rest to writers.
const OUTBOX_SHARE: usize = 8;

#[derive(Serialize, Deserialize)]
struct Backfill {
    /// The index, or the table itself for its expiry index.
    fills: TableId,
    table: TableId,
    /// The items that are still to be visited.
    rest: KeyRange,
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
            running: running.map(|backfill| (backfill.fills, backfill)).collect(),
            last_parcel: ParcelNumber { term, serial: 0 },
        })
    }

    pub fn start(&mut self, log: &mut Leader<'_>, table: TableId, fills: TableId) {
        self.keep(log, Backfill { fills, table, rest: KeyRange::whole(table) });
    }

    fn keep(&mut self, log: &mut Leader<'_>, backfill: Backfill) {
        records::write(log, Space::Backfills.key_of(backfill.fills), &backfill);
        self.running.insert(backfill.fills, backfill);
    }

    pub fn stop(&mut self, log: &mut Leader<'_>, fills: TableId) {
        if self.running.remove(&fills).is_some() {
            log.delete(Space::Backfills.key_of(fills));
        }
    }
}

impl Partition {
    /// Whether this partition's items all have their entries in the table's indexes, wherever those
    /// are kept.
    pub(super) fn is_backfilled(&self, table: &Table) -> bool {
        table.indexes.iter().filter(|index| index.backfilling).all(|index| {
            !self.backfills.running.contains_key(&index.id)
                && self.outbox.has_delivered(self.backfills.last_parcel)
        })
    }

    /// Takes the backfills one step further, one after another.
    pub(super) fn backfill(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let policy = *turn.caller.policy();
        let (mut keys, mut bytes) = (0, 0);
        while keys < policy.chore_keys
            && bytes < CHORE_BYTES
            && self.outbox.bytes() <= policy.outbox_bytes / OUTBOX_SHARE
            && !turn.log.is_congested()
            && let Some((fills, mut backfill)) = self.backfills.running.pop_first()
        {
            let (mut found, mut more) = (Vec::new(), false);
            // Items that a split took may not have been purged yet.
            let own =
                backfill.rest.intersect(&KeyRange::of_hashes(backfill.table, self.hashes.clone()));
            records::scan(&turn.log.view(), &own, true, |key, record| {
                (keys, bytes) = (keys + 1, bytes + record.len());
                found.push((
                    ItemKey::from_bytes(Bytes::copy_from_slice(key)),
                    Stored::decode(record)?,
                ));
                more = keys >= policy.chore_keys || bytes >= CHORE_BYTES;
                Ok(!more)
            })?;
            let table = self.tables.get(backfill.table).ok_or("a backfill outlived its table")?;
            for (key, stored) in &found {
                let image = Image::of(&stored.item)?;
                match table.indexes.iter().find(|index| index.id == fills) {
                    Some(index) => {
                        let (items, outbox) = (&mut self.items, &mut self.outbox);
                        indexes::update(turn, items, outbox, (table, index), None, Some(&image))?;
                    }
                    None => self.expiry.update(&mut turn.log, table, key, None, Some(&image.item)),
                }
            }
            metrics::BACKFILLED.inc_by(found.len() as u64);
            match found.last().filter(|_| more) {
                Some((last, _)) => {
                    backfill.rest = backfill.rest.after(last);
                    self.backfills.keep(&mut turn.log, backfill);
                }
                None => {
                    turn.log.delete(Space::Backfills.key_of(fills));
                    self.backfills.last_parcel = self.outbox.save(&mut turn.log);
                }
            }
        }
        Ok(())
    }
}
