//! What all the replicas of one node share.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use crate::cached_store::CachedStore;
use crate::journal::SharedLog;
use crate::outbox::Outbox;
use crate::roster::Roster;
use crate::{Disk, Fault, Group, MemberId, Settings, Slot};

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
    /// `log_share` is how far past its limit the log may go for now, from 0 to 1 of what it ever may.
    pub fn of(
        table_bytes: usize,
        log_bytes: usize,
        log_share: f64,
        settings: &Settings,
    ) -> Pressure {
        let table = table_bytes as f64 / settings.write_behind_bytes.max(1) as f64;
        let log = log_bytes as f64 / settings.log_bytes.max(1) as f64;
        if table >= 1.5 || log >= 1.75 {
            Pressure::Full
        } else if table_bytes >= settings.held_back_bytes() || log >= 1.0 + 0.5 * log_share {
            Pressure::High
        } else if table >= 1.0 || log >= 1.0 {
            Pressure::Due
        } else {
            Pressure::Low
        }
    }
}

pub(crate) struct Node {
    pub roster: Roster,
    pub zones: BTreeMap<MemberId, u32>,
    pub settings: Settings,
    /// As of the latest turn.
    pub now: Duration,
    pub ticks: usize,
    pub groups_led: u32,
    pub random: fastrand::Rng,
    pub links_up: BTreeSet<MemberId>,
    /// Links that have gone down, as against those that have not come up yet.
    pub links_lost: BTreeSet<MemberId>,
    pub outbox: Outbox,
    pub is_draining: bool,
    pub pressure: Pressure,
    pub log: SharedLog,
    /// Nothing is kept, so there is nothing to sync and nowhere to checkpoint to.
    pub is_volatile: bool,
    pub store: CachedStore,
    /// The highest that any slot has had.
    pub generation: u32,
    pub snapshots_in: Permits,
    pub snapshots_out: Permits,
    /// When the chunks received so far will have been paid for at the rate of copying.
    pub copying_until: Duration,
    /// Slots to remove once the log durably says that they are not current.
    pub stale_slots: Vec<Slot>,
}

/// Bounds how many of something there are at once. Dropping a permit gives it back.
#[derive(Default)]
pub(crate) struct Permits(Rc<()>);

impl Permits {
    pub fn take(&self, limit: usize) -> Option<Rc<()>> {
        (Rc::strong_count(&self.0) <= limit.max(1)).then(|| self.0.clone())
    }
}

impl Node {
    pub fn new(
        me: MemberId,
        founding: &[Group],
        settings: Settings,
        disk: Disk,
        seed: u64,
        now: Duration,
    ) -> Result<Node, Fault> {
        let mut random = fastrand::Rng::with_seed(seed);
        let (is_volatile, log) = (disk.log.is_volatile(), Rc::new(RefCell::new(disk.log)));
        let roster = Roster::open(me, founding, &log, &mut random)?;
        Ok(Node {
            outbox: Outbox::new(roster.me()),
            roster,
            zones: BTreeMap::new(),
            settings,
            now,
            ticks: 0,
            groups_led: 0,
            random,
            links_up: BTreeSet::new(),
            links_lost: BTreeSet::new(),
            is_draining: false,
            pressure: Pressure::Low,
            log,
            is_volatile,
            store: CachedStore::new(disk.store),
            generation: 0,
            snapshots_in: Permits::default(),
            snapshots_out: Permits::default(),
            copying_until: now,
            stale_slots: Vec::new(),
        })
    }
}
