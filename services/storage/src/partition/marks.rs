//! Marks, vouchers and holds, and rule 4: applying a write.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sextant_calls::{Caller, GRACE};
use sextant_item::{ItemKey, PackedItem, TableId};
use sextant_protocol::{
    Cause, Ending, HoldName, LedgerKey, NodeId, OnConflict, Refusal, Timestamp,
};
use sextant_replication::View;

use super::Partition;
use super::evaluate::Intent;
use super::items::{self, Stored};
use super::lanes::{Access, Lanes};
use super::operation::Operation;
use crate::records::{self, Space};
use crate::turn::Turn;
use crate::{Result, metrics};

/// A prepared transaction's claim on its items in this partition.
pub(super) struct Mark {
    pub record: MarkRecord,
    pub since: Duration,
    /// When to ask what has become of the attempt.
    pub inquiry_due: Duration,
}

#[derive(Serialize, Deserialize)]
pub(super) struct MarkRecord {
    timestamp: Timestamp,
    pub coordinator: NodeId,
    pub ledger: LedgerKey,
    items: Vec<Marked>,
}

#[derive(Serialize, Deserialize)]
struct Marked {
    key: ItemKey,
    intent: Intent,
    /// A younger write has been applied, so this one is discarded at commit.
    superseded: bool,
}

/// A read transaction's claim. It lives in this leader's memory only.
pub(super) struct Hold {
    pub name: HoldName,
    pub coordinator: NodeId,
    pub expires: Duration,
    keys: Vec<ItemKey>,
}

fn key(at: Timestamp) -> Bytes {
    Space::Marks.key([at.micros, at.issuer, at.counter].map(u64::to_be_bytes).as_flattened())
}

/// A stored mark, cut down to its items among `hashes`. None if it has none there.
/// A voucher does not say where its items were, so it is kept whole.
pub(super) fn within(mark: &[u8], hashes: &RangeInclusive<u32>) -> Result<Option<Bytes>> {
    let mut record: MarkRecord = postcard::from_bytes(mark)?;
    let is_voucher = record.items.is_empty();
    record.items.retain(|item| hashes.contains(&item.key.hash()));
    Ok((is_voucher || !record.items.is_empty()).then(|| records::encode(&record, 0).into()))
}

impl Mark {
    fn new(record: MarkRecord, caller: &Caller, arrived: Duration) -> Mark {
        Mark { record, since: caller.now(), inquiry_due: arrived + caller.policy().recovery_after }
    }

    pub fn has_superseded(&self, table: TableId) -> bool {
        self.record.items.iter().any(|item| item.superseded && item.key.table() == table)
    }

    pub fn written_keys(&self) -> impl Iterator<Item = &ItemKey> {
        let writes =
            self.record.items.iter().filter(|item| matches!(item.intent, Intent::Write(_)));
        writes.map(|item| &item.key)
    }
}

impl Partition {
    /// Whether an inherited write was blind no longer matters: it counts as seen.
    pub(super) fn inherit_marks(&mut self, view: &View<'_>, caller: &Caller) -> Result<()> {
        for record in Space::Marks.all::<MarkRecord>(view)? {
            for item in &record.items {
                let access = match (&item.intent, self.on_conflict) {
                    (Intent::Write(_), _) => Access::Write,
                    (Intent::Keep, OnConflict::Wait) => Access::Read,
                    (Intent::Keep, OnConflict::Cancel) => Access::SoleCheck,
                };
                self.lanes.claim(&item.key, record.timestamp, access);
            }
            let kept = if record.items.is_empty() { &mut self.vouchers } else { &mut self.marks };
            kept.insert(record.timestamp, Mark::new(record, caller, caller.now()));
        }
        Ok(())
    }

    /// After a split: forgets every claim, and inherits what is left of the marks.
    pub(super) fn keep_own_marks(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        for (timestamp, mark) in std::mem::take(&mut self.marks) {
            match within(&records::encode(&mark.record, 0), &self.hashes)? {
                Some(own) => turn.log.put(key(timestamp), own),
                None => turn.log.delete(key(timestamp)),
            }
        }
        self.holds.clear();
        self.lanes = Lanes::default();
        self.inherit_marks(&turn.log.view(), turn.caller)
    }

    pub(super) fn mark(
        &mut self,
        turn: &mut Turn<'_>,
        operation: &Operation,
        ledger: LedgerKey,
        intents: Vec<Intent>,
    ) {
        let timestamp = operation.timestamp;
        let items = operation.steps.iter().zip(intents).map(|(step, intent)| {
            self.lanes.claim(step.key(), timestamp, step.access);
            Marked { key: step.key().clone(), intent, superseded: step.superseded }
        });
        let coordinator = operation.to.node;
        let record = MarkRecord { timestamp, coordinator, ledger, items: items.collect() };
        records::write(&mut turn.log, key(timestamp), &record);
        self.marks.insert(timestamp, Mark::new(record, turn.caller, operation.arrived));
    }

    pub(super) fn hold(&mut self, turn: &Turn<'_>, operation: &Operation) -> HoldName {
        self.holds_given += 1;
        let name = HoldName { term: self.term, serial: self.holds_given };
        let keys = operation.steps.iter().map(|step| {
            self.lanes.claim(step.key(), operation.timestamp, step.access);
            step.key().clone()
        });
        let expires = operation.deadline.max(turn.caller.now()) + GRACE;
        let hold = Hold { name, coordinator: operation.to.node, expires, keys: keys.collect() };
        self.holds.insert(operation.timestamp, hold);
        name
    }

    pub(super) fn drop_hold(&mut self, timestamp: Timestamp) {
        for key in self.holds.remove(&timestamp).iter().flat_map(|hold| &hold.keys) {
            self.lanes.leave(key, timestamp);
        }
    }

    pub(super) fn drop_voucher(&mut self, turn: &mut Turn<'_>, timestamp: Timestamp) {
        if self.vouchers.remove(&timestamp).is_some() {
            turn.log.delete(key(timestamp));
        }
    }

    /// Ends whatever the attempt has here. If it has nothing, that was done before.
    pub(super) fn finish(
        &mut self,
        turn: &mut Turn<'_>,
        timestamp: Timestamp,
        ending: Ending,
    ) -> Result<()> {
        if let Some(waiter) = self.withdraw(timestamp) {
            turn.refuse(waiter.to, Refusal::Lost);
        }
        self.drop_hold(timestamp);
        self.thomas.retract_vote(turn.caller, timestamp);
        if ending != Ending::CommitStaged {
            self.drop_voucher(turn, timestamp);
        }
        if let Some(Mark { mut record, .. }) = self.marks.remove(&timestamp) {
            let items = std::mem::take(&mut record.items);
            if ending == Ending::CommitStaged {
                records::write(&mut turn.log, key(timestamp), &record);
                // No item waits for it, so its coordinator is given longer.
                let later = turn.caller.now() + turn.caller.policy().recovery_after;
                self.vouchers.insert(timestamp, Mark::new(record, turn.caller, later));
            } else {
                turn.log.delete(key(timestamp));
            }
            for Marked { key, intent, superseded } in items {
                self.lanes.leave(&key, timestamp);
                let Intent::Write(new) = intent else { continue };
                if ending == Ending::Abort || superseded || new.is_none() {
                    // No row may change, and yet a read relies on this batch. If it is lost, the
                    // mark is back, and the audit or the write that overruled it may be gone.
                    turn.log.unsettle(key.bytes().clone());
                }
                if ending == Ending::Abort {
                    continue;
                }
                self.thomas.seal(&key, timestamp);
                if superseded {
                    metrics::THOMAS_DISCARDS.inc();
                } else {
                    let old = items::read(&turn.log.view(), &key)?;
                    self.apply(turn, &key, old, new, timestamp, Cause::User)?;
                }
            }
        }
        self.advance(turn)
    }

    /// Rule 4. Every write to an item, local or committed, comes through here.
    pub(super) fn apply(
        &mut self,
        turn: &mut Turn<'_>,
        item: &ItemKey,
        old: Option<Stored>,
        new: Option<PackedItem>,
        timestamp: Timestamp,
        cause: Cause,
    ) -> Result<()> {
        // Marks outlive their table. Committing one of those changes nothing.
        if self.tables.get(item.table()).is_none() {
            return Ok(());
        }
        self.supersede_older(turn, item, timestamp);
        self.derive(turn, item, old.as_ref(), new.as_ref(), timestamp, cause)?;
        self.items.write(&mut turn.log, item, old.as_ref().map(|old| &old.item), new, timestamp);
        Ok(())
    }

    /// The flags go into the same batch as the write that set them.
    fn supersede_older(&mut self, turn: &mut Turn<'_>, item: &ItemKey, timestamp: Timestamp) {
        let Some(lane) = self.lanes.get(item) else { return };
        for (older, _) in lane.rivals(Access::Read).filter(|&(at, _)| at < timestamp) {
            if let Some(Mark { record, .. }) = self.marks.get_mut(&older)
                && let Some(marked) = record.items.iter_mut().find(|marked| marked.key == *item)
                && !std::mem::replace(&mut marked.superseded, true)
            {
                records::write(&mut turn.log, key(older), record);
            }
        }
    }
}
