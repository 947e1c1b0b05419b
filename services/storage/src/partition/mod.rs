//! The rules of a partition, as its leader applies them.
//!
//! An operation is admitted (`admit`), waits for its turn (`queue`), runs (`run`) and is answered.
//! A prepare leaves a mark (`marks`) and a read transaction a hold, which are claims in the `lanes`
//! of their items until they are finished. Indexes, streams and TTL follow from applied writes
//! (`derive`). Two invariants carry the guarantees:
//!
//! - Conflicting operations take effect in the order of their timestamps.
//! - An operation only ever waits for older ones, so there is no deadlock.

mod admit;
mod audit;
mod backfill;
mod copy;
pub(crate) mod cradle;
mod derive;
mod evaluate;
mod expiry;
mod history;
mod indexes;
mod items;
mod lanes;
mod ledger;
mod marks;
mod operation;
mod outbox;
mod page;
mod queue;
mod readers;
mod recovery;
mod run;
mod shards;
mod share;
mod split;
mod tables;
mod thomas;
mod traffic;
mod unfinished;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use sextant_calls::{Caller, ReplyTo};
use sextant_protocol::{
    Ending, Load, LocalKind, NodeId, OnConflict, PartitionId, PartitionRequest, Refusal, Reply,
    Timestamp,
};
use sextant_replication::{Urgency, View};

use self::audit::Bars;
use self::backfill::Backfills;
use self::derive::Earlier;
use self::expiry::Expiry;
use self::history::Histories;
use self::items::Items;
use self::lanes::Lanes;
use self::ledger::Ledger;
use self::marks::{Hold, Mark};
use self::operation::{Kind, Operation};
use self::outbox::Outbox;
use self::readers::{Read, Reader};
use self::split::Splitting;
use self::tables::Tables;
use self::thomas::Thomas;
use self::traffic::Traffic;
use crate::Result;
use crate::turn::Turn;

pub(crate) use self::readers::stale_read;

/// With this many operations waiting or holding items, new ones are refused.
const MAX_OPEN: usize = 16_384;

pub(crate) struct Partition {
    id: PartitionId,
    /// Rises from each leadership to the next, even within one of Raft's terms.
    term: u64,
    /// Items with other hashes may still be stored here, after a split, but are not its own.
    hashes: RangeInclusive<u32>,
    splitting: Splitting,
    traffic: Traffic,
    on_conflict: OnConflict,
    tables: Tables,
    items: Items,
    ledger: Ledger,
    lanes: Lanes,
    thomas: Thomas,
    marks: BTreeMap<Timestamp, Mark>,
    /// What is left of the marks of staged attempts that have committed.
    vouchers: BTreeMap<Timestamp, Mark>,
    bars: Bars,
    holds: BTreeMap<Timestamp, Hold>,
    holds_given: u64,
    waiters: BTreeMap<Timestamp, Operation>,
    readers: Vec<Reader>,
    outbox: Outbox,
    backfills: Backfills,
    histories: Histories,
    earlier: Earlier,
    expiry: Expiry,
}

impl Partition {
    pub fn load(
        view: &View<'_>,
        caller: &Caller,
        id: PartitionId,
        hashes: RangeInclusive<u32>,
        term: u64,
    ) -> Result<Partition> {
        let mut partition = Partition {
            id,
            term,
            hashes: hashes.clone(),
            splitting: Splitting::load(view)?,
            traffic: Traffic::new(caller.now()),
            on_conflict: caller.policy().on_conflict,
            tables: Tables::load(view)?,
            items: Items::load(view)?,
            ledger: Ledger::load(view, caller)?,
            lanes: Lanes::default(),
            thomas: Thomas::default(),
            marks: BTreeMap::new(),
            vouchers: BTreeMap::new(),
            bars: Bars::load(view)?,
            holds: BTreeMap::new(),
            holds_given: 0,
            waiters: BTreeMap::new(),
            readers: Vec::new(),
            outbox: Outbox::load(view, caller, id, hashes, term)?,
            backfills: Backfills::load(view, term)?,
            histories: Histories::load(view)?,
            earlier: Earlier::new(),
            expiry: Expiry::load(view)?,
        };
        partition.inherit_marks(view, caller)?;
        Ok(partition)
    }

    pub fn last_hash(&self) -> u32 {
        *self.hashes.end()
    }

    pub fn serve(
        &mut self,
        turn: &mut Turn<'_>,
        request: PartitionRequest,
        to: ReplyTo,
        deadline: Duration,
        winding_down: bool,
    ) -> Result<()> {
        use PartitionRequest as Asked;
        self.traffic.note(&request);
        let open = self.waiters.len() + self.marks.len() + self.holds.len() + self.readers.len();
        let (kind, timestamp, actions) = match request {
            // What ends other work is never refused.
            Asked::Finish { timestamp, ending } => {
                self.finish(turn, timestamp, ending)?;
                let awaited = self.on_conflict == OnConflict::Cancel;
                let urgency = if awaited { Urgency::Now } else { Urgency::Lazy };
                turn.answer_with(urgency, to, Reply::Done);
                return Ok(());
            }
            Asked::Audit(timestamp) => return self.audit(turn, timestamp, to),
            Asked::DropVouchers(winners) => {
                winners.into_iter().for_each(|winner| self.drop_voucher(turn, winner));
                turn.bounce(to, Reply::Done);
                return Ok(());
            }
            Asked::Release { timestamp, hold } => {
                let kept = self.holds.get(&timestamp).is_some_and(|held| held.name == hold);
                self.finish(turn, timestamp, Ending::Abort)?;
                turn.answer_read(false, to, Reply::Flag(kept));
                return Ok(());
            }
            Asked::Decide { key, timestamp, verdict } => {
                let decision = self.ledger.decide(turn, key, timestamp, verdict, to.node)?;
                turn.answer(to, Reply::Decision(decision));
                return Ok(());
            }
            Asked::Complete(winners) => {
                self.ledger.unfinished.complete(&mut turn.log, &winners);
                turn.answer_with(Urgency::Lazy, to, Reply::Done);
                return Ok(());
            }
            Asked::Install(table) => return self.install(turn, *table, to),
            Asked::Deliver { source, parcels } => return self.receive(turn, source, &parcels, to),
            Asked::Shard(request) => {
                let shard =
                    shards::answer(&turn.log.view(), turn.caller, &self.histories, request)?;
                turn.answer(to, Reply::Shard(shard));
                return Ok(());
            }
            Asked::Usage(ids) => {
                let usage = ids.into_iter().map(|id| self.items.usage(id)).collect();
                turn.bounce(to, Reply::Usage(usage));
                return Ok(());
            }
            Asked::Split(split) => {
                self.begin_split(turn, split, to);
                return Ok(());
            }
            Asked::Catalog(_) | Asked::AnyReplica(_) | Asked::Fill(_) => {
                turn.refuse(to, Refusal::Elsewhere);
                return Ok(());
            }
            _ if open >= MAX_OPEN => {
                turn.refuse(to, Refusal::Overloaded);
                return Ok(());
            }
            Asked::Page(page) => return self.read(turn, Read::Page(page), to, deadline),
            Asked::Local { kind: LocalKind::EventualRead, actions } => {
                return self.read(turn, Read::Items(actions), to, deadline);
            }
            Asked::Local { kind, actions } => (Kind::Local(kind), Timestamp::ZERO, actions),
            Asked::Prepare { timestamp, ledger, actions } => {
                (Kind::Prepare(ledger), timestamp, actions)
            }
            Asked::Hold { timestamp, actions } => (Kind::Hold, timestamp, actions),
        };
        let arrived = turn.caller.now();
        let steps = match self.steps(kind, actions) {
            Ok(steps) => steps,
            Err(stale) => {
                turn.bounce(to, Reply::Failed(stale));
                return Ok(());
            }
        };
        let operation = Operation { kind, timestamp, steps, to, arrived, deadline };
        if winding_down && operation.is_blind_single() {
            turn.refuse(to, Refusal::Elsewhere);
        } else if self.splitting.holds_back(&operation, arrived)
            || operation.writes()
                && (turn.log.is_congested() || self.is_backlogged(turn.caller, &operation))
        {
            turn.refuse(to, Refusal::Overloaded);
        } else {
            self.arrive(turn, operation)?;
        }
        Ok(())
    }

    pub fn work(&mut self, turn: &mut Turn<'_>, chores: bool) -> Result<()> {
        if chores {
            self.traffic.roll(turn.caller.now());
            self.expire(turn)?;
            self.recover(turn.caller);
            self.ledger.chores(turn)?;
            self.tables.purge(turn)?;
            self.derived_chores(turn)?;
        }
        self.advance(turn)?;
        self.serve_readers(turn)?;
        self.save_derived(turn);
        self.items.save(&mut turn.log);
        self.go_on_splitting(turn, chores)
    }

    /// Nothing that waits for `peer`, or on its behalf, will come to anything.
    pub fn forsake(&mut self, turn: &mut Turn<'_>, peer: NodeId) -> Result<()> {
        self.suspect(peer);
        self.readers.retain(|reader| reader.to.node != peer);
        let waiters = self.waiters.values().filter(|waiter| waiter.to.node == peer);
        let holds = self.holds.iter().filter(|(_, hold)| hold.coordinator == peer);
        let orphans: Vec<Timestamp> =
            waiters.map(|waiter| waiter.timestamp).chain(holds.map(|(&at, _)| at)).collect();
        for timestamp in orphans {
            self.withdraw(timestamp);
            self.drop_hold(timestamp);
        }
        self.advance(turn)
    }

    pub fn owes_answers(&self) -> bool {
        self.thomas.has_unanswered_singles()
    }

    /// The term is ending. What has not run may go elsewhere, and the rest cannot be answered.
    pub fn abandon(&mut self, caller: &Caller) {
        let waiters = std::mem::take(&mut self.waiters).into_values().map(|waiter| waiter.to);
        for to in waiters.chain(self.readers.drain(..).map(|reader| reader.to)) {
            caller.reply(to, Err(Refusal::Elsewhere));
        }
        self.thomas.abandon(caller);
    }

    pub fn backlog(&self) -> (u64, u64, Load) {
        let load = self.traffic.load(self.items.total());
        (
            (self.marks.len() + self.vouchers.len()) as u64,
            self.ledger.unfinished.count() as u64,
            load,
        )
    }

    pub fn oldest_mark(&self) -> Option<Duration> {
        self.marks.values().map(|mark| mark.since).min()
    }
}
