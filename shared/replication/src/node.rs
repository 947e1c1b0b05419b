//! What all the replicas of one node share.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::outbox::Outbox;
use crate::{Fault, Job, MemberId, Settings, Slot, Store};

/// How far checkpoints have fallen behind the writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pressure {
    Low,
    /// A checkpoint should be running.
    Due,
    /// Leaders take no new writes, and followers keep their acknowledgements back.
    High,
    /// Followers drop entries: a quorum of others is outrunning this node.
    Full,
}

impl Pressure {
    pub fn of(table_bytes: usize, log_bytes: usize, settings: &Settings) -> Pressure {
        let quarters = |bytes: usize, limit: usize| bytes.saturating_mul(4) / limit.max(1);
        let table = quarters(table_bytes, settings.write_behind_bytes);
        match (table, quarters(log_bytes, settings.log_bytes)) {
            (6.., _) | (_, 7..) => Pressure::Full,
            (5.., _) | (_, 6..) => Pressure::High,
            (4.., _) | (_, 4..) => Pressure::Due,
            _ => Pressure::Low,
        }
    }
}

pub(crate) struct Node {
    pub me: MemberId,
    pub settings: Settings,
    /// As of the latest turn.
    pub now: Duration,
    pub random: fastrand::Rng,
    pub links_up: BTreeSet<MemberId>,
    /// Links that have gone down, as against those that have not come up yet.
    pub links_lost: BTreeSet<MemberId>,
    pub outbox: Outbox,
    pub is_draining: bool,
    pub pressure: Pressure,
    pub store: Box<dyn Store>,
    pub jobs: Jobs,
    /// Slots to remove once the log durably says that they are not current.
    pub stale_slots: Vec<Slot>,
}

/// Names a job that was given to the store.
#[derive(Clone, Copy)]
pub(crate) struct Ticket(u64);

#[derive(Default)]
pub(crate) struct Jobs {
    begun: u64,
    finished: u64,
}

impl Jobs {
    pub fn is_finished(&self, ticket: Ticket) -> bool {
        ticket.0 <= self.finished
    }

    pub fn is_idle(&self) -> bool {
        self.finished == self.begun
    }
}

impl Node {
    pub fn begin(&mut self, job: Job) -> Ticket {
        self.store.begin(job);
        self.jobs.begun += 1;
        Ticket(self.jobs.begun)
    }

    pub fn poll_store(&mut self) -> Result<(), Fault> {
        if !self.jobs.is_idle() {
            self.jobs.finished = self.store.finished()?;
        }
        Ok(())
    }
}
