//! Time to live: an index of items by the second at which they expire, and their removal.
//!
//! The index changes in the same batch as its item, and only ever *proposes*. The leader sends
//! itself an ordinary local operation for the items that are due. That waits for its turn like any
//! other, and deletes only what is still expired when it runs.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use sextant_calls::{Caller, GRACE, Job};
use sextant_item::{Item, ItemKey, KeyRange, PackedItem, Table, TableId, Value};
use sextant_protocol::{
    Action, Actions, Effect, LocalKind, PartitionId, PartitionRequest, Request, Returns,
};
use sextant_replication::{Leader, View};

use super::Partition;
use super::derive::{CHORE_BYTES, Pace};
use super::share::word;
use crate::Result;
use crate::records::{self, Space};
use crate::turn::Turn;

/// As in DynamoDB, a time more than five years ago is taken for something else, and never expires.
const OLDEST_SECONDS: u64 = (5 * 365 + 1) * 24 * 60 * 60;

/// The items that one operation removes.
const OPERATION_ITEMS: usize = 25;

/// The space, the table's id, the generation and the second. The item's key follows.
const PREFIX_BYTES: usize = 4 + 4 + 8 + 8;

#[derive(Default)]
pub(super) struct Expiry {
    by_table: BTreeMap<TableId, Schedule>,
    /// A pass visits all that was due when it began, so an item that cannot go holds up no other.
    pass: VecDeque<(TableId, KeyRange)>,
    pass_second: u64,
    /// Resolves when the last step's operations have all been answered.
    step: Option<Job<()>>,
    pace: Pace,
}

/// One table's index.
#[derive(Clone, Copy)]
struct Schedule {
    table: TableId,
    /// The table's version when the index began, which sets it apart from what is left of the last.
    generation: u64,
    /// No item expires before this second.
    earliest: u64,
}

impl Schedule {
    fn key(&self, second: u64, item: &[u8]) -> Bytes {
        let (table, generation) = (self.table.0.to_be_bytes(), self.generation.to_be_bytes());
        Space::Expiries.key(&[&table[..], &generation, &second.to_be_bytes(), item].concat())
    }

    fn range(&self, seconds: Range<u64>) -> KeyRange {
        KeyRange { start: self.key(seconds.start, &[]), end: self.key(seconds.end, &[]) }
    }
}

pub(super) fn parse(key: &[u8]) -> Result<(u64, &[u8])> {
    let (prefix, item) = key.split_at_checked(PREFIX_BYTES).unwrap_or_default();
    Ok((u64::from_be_bytes(*prefix.last_chunk().ok_or("an expiry has no time")?), item))
}

/// The second during which the item expires.
fn second(table: &Table, item: &Item) -> Option<u64> {
    let Value::N(number) = item.get(table.ttl_attribute.as_ref()?)? else { return None };
    u64::try_from(number.to_i64()?).ok()
}

/// The seconds whose items are to be removed at `now_seconds`.
fn due(now_seconds: u64) -> Range<u64> {
    now_seconds.saturating_sub(OLDEST_SECONDS)..now_seconds
}

pub(super) fn has_expired(
    table: &Table,
    item: Option<&PackedItem>,
    now_seconds: u64,
) -> Result<bool> {
    let Some(item) = item else { return Ok(false) };
    Ok(second(table, &item.unpack()?).is_some_and(|second| due(now_seconds).contains(&second)))
}

impl Expiry {
    pub fn load(view: &View<'_>) -> Result<Expiry> {
        let schedules = Space::Schedules.all::<(TableId, u64)>(view)?.into_iter();
        let schedule = |(table, generation)| (table, Schedule { table, generation, earliest: 0 });
        Ok(Expiry { by_table: schedules.map(schedule).collect(), ..Expiry::default() })
    }

    pub fn begin(&mut self, log: &mut Leader<'_>, table: &Table) {
        let (table, generation) = (table.id, table.version);
        records::write(log, Space::Schedules.key_of(table), &(table, generation));
        self.by_table.insert(table, Schedule { table, generation, earliest: u64::MAX });
    }

    /// Returns the keys that are left of the table's index.
    pub fn end(&mut self, log: &mut Leader<'_>, table: TableId) -> Option<KeyRange> {
        let schedule = self.by_table.remove(&table)?;
        log.delete(Space::Schedules.key_of(table));
        self.pass.retain(|&(id, _)| id != table);
        Some(schedule.range(0..u64::MAX))
    }

    pub fn update(
        &mut self,
        log: &mut Leader<'_>,
        table: &Table,
        key: &ItemKey,
        old: Option<&Item>,
        new: Option<&Item>,
    ) {
        let [old, new] = [old, new].map(|item| second(table, item?));
        let Some(schedule) = self.by_table.get_mut(&table.id).filter(|_| old != new) else {
            return;
        };
        if let Some(second) = old {
            log.delete(schedule.key(second, key.as_bytes()));
        }
        if let Some(second) = new {
            log.put(schedule.key(second, key.as_bytes()), Bytes::new());
            schedule.earliest = schedule.earliest.min(second);
            self.pace.note_write();
        }
    }

    fn begin_pass(&mut self, view: &View<'_>, now_seconds: u64) -> Result<()> {
        self.pass_second = now_seconds;
        let due = due(now_seconds);
        for schedule in self.by_table.values_mut().filter(|schedule| schedule.earliest < due.end) {
            let rest = schedule.range(schedule.earliest.max(due.start)..u64::MAX);
            schedule.earliest = u64::MAX;
            records::scan(view, &rest, true, |key, _| {
                schedule.earliest = parse(key)?.0;
                Ok(false)
            })?;
            if schedule.earliest < due.end {
                self.pass.push_back((schedule.table, schedule.range(schedule.earliest..due.end)));
            }
        }
        Ok(())
    }

    /// The next items of the pass, as many as one round of chores may remove.
    fn take(
        &mut self,
        log: &mut Leader<'_>,
        own: &RangeInclusive<u32>,
        max_keys: usize,
    ) -> Result<Vec<ItemKey>> {
        let (mut items, mut bytes, mut full) = (Vec::new(), 0, false);
        // A split leaves the entries of the items that it took, to go when they fall due.
        let (view, mut strays) = (&log.view(), Vec::new());
        while !full && let Some((table, rest)) = self.pass.pop_front() {
            records::scan(view, &rest, true, |key, _| {
                full = items.len() + strays.len() >= max_keys || bytes >= 8 * CHORE_BYTES;
                if full {
                    let start = Bytes::copy_from_slice(key);
                    self.pass.push_front((table, KeyRange { start, end: rest.end.clone() }));
                } else if !own.contains(&word(parse(key)?.1, 1)) {
                    strays.push(Bytes::copy_from_slice(key));
                } else {
                    let item = parse(key)?.1;
                    bytes += view.get(item)?.map_or(0, |record| record.len());
                    items.push(ItemKey::from_bytes(Bytes::copy_from_slice(item)));
                }
                Ok(!full)
            })?;
        }
        strays.into_iter().for_each(|key| log.delete(key));
        Ok(items)
    }
}

impl Partition {
    /// Starts removing some of the items that are due. The clock must be corrected.
    pub(super) fn remove_expired(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let (caller, expiry) = (turn.caller, &mut self.expiry);
        if expiry.step.as_mut().is_some_and(|step| step.outcome().is_none()) {
            return Ok(());
        }
        expiry.step = None;
        let now_seconds = caller.clock_micros() / 1_000_000;
        if expiry.pass.is_empty() && now_seconds != expiry.pass_second {
            expiry.begin_pass(&turn.log.view(), now_seconds)?;
        }
        let max_keys = expiry.pace.keys(caller);
        let deletes =
            expiry.take(&mut turn.log, &self.hashes, max_keys)?.into_iter().filter_map(|key| {
                let table_version = self.tables.get(key.table())?.version;
                let (effect, returns) = (Effect::Delete, Returns::default());
                Some(Arc::new(Action { key, table_version, effect, condition: None, returns }))
            });
        // An operation waits for all of its items, so one that is in use goes alone.
        let (free, in_use): (Actions, Actions) =
            deletes.partition(|delete| self.lanes.get(&delete.key).is_none());
        let operations: Vec<Actions> =
            free.chunks(OPERATION_ITEMS).chain(in_use.chunks(1)).map(<[_]>::to_vec).collect();
        if !operations.is_empty() {
            let id = self.id;
            expiry.step =
                Some(caller.job(async move |it| remove(it, id, now_seconds, operations).await));
        }
        Ok(())
    }
}

/// An item that is not removed stays in the index, for the next pass.
async fn remove(
    caller: Caller,
    partition: PartitionId,
    now_seconds: u64,
    operations: Vec<Actions>,
) {
    let deadline = caller.now() + GRACE;
    let calls = operations.into_iter().map(|actions| {
        let request = PartitionRequest::Local { kind: LocalKind::Expire { now_seconds }, actions };
        caller.call(caller.me(), Request::Partition(partition, request), deadline, GRACE)
    });
    join_all(calls).await;
}
