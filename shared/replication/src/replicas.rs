//! All the groups of one node, driven by one loop and made durable by one sync.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use crate::checkpoint::Checkpoint;
use crate::journal::SharedLog;
use crate::metrics::METRICS;
use crate::node::{Jobs, Node, Pressure};
use crate::outbox::Outbox;
use crate::replica::Replica;
use crate::wire;
use crate::{
    Disk, Fault, Group, GroupId, Leader, MemberId, Output, Settings, Status, View, recovery,
};

pub struct Replicas {
    groups: BTreeMap<GroupId, Replica>,
    node: Node,
    log: SharedLog,
    /// Nothing is kept, so there is nothing to sync and nowhere to checkpoint to.
    is_volatile: bool,
    checkpoint: Checkpoint,
    next_tick: Duration,
    /// After a fault, what is in memory may be ahead of the disk for good.
    fault: Option<Fault>,
}

impl Replicas {
    /// Recovers from `disk`. Every link counts as down until [`Replicas::link_up`].
    pub fn open(
        me: MemberId,
        groups: Vec<Group>,
        settings: Settings,
        disk: Disk,
        seed: u64,
        now: Duration,
    ) -> Result<Replicas, Fault> {
        let is_volatile = disk.log.is_volatile();
        check(me, &groups, is_volatile)?;
        let log = Rc::new(RefCell::new(disk.log));
        let mut node = Node {
            me,
            settings,
            now,
            random: fastrand::Rng::with_seed(seed),
            links_up: BTreeSet::new(),
            links_lost: BTreeSet::new(),
            outbox: Outbox::default(),
            is_draining: false,
            pressure: Pressure::Low,
            store: disk.store,
            jobs: Jobs::default(),
            stale_slots: Vec::new(),
        };
        let groups = recovery::recover(groups, &log, &mut node)?;
        let checkpoint = Checkpoint::default();
        Ok(Replicas { groups, node, log, is_volatile, checkpoint, next_tick: now, fault: None })
    }

    /// A packet that is malformed, or is not from a member of its group, is dropped.
    pub fn receive(&mut self, from: MemberId, packet: Bytes) -> Result<(), Fault> {
        self.guarded(|this| {
            let Some(messages) = wire::unpack(&packet) else {
                tracing::debug!(from = from.0, "dropped a malformed packet");
                return Ok(());
            };
            for (group, message) in messages {
                if let Some(replica) = this.groups.get_mut(&group) {
                    replica.receive(from, message, &packet, &mut this.node)?;
                }
            }
            Ok(())
        })
    }

    pub fn link_up(&mut self, peer: MemberId) {
        self.node.links_up.insert(peer);
        self.node.links_lost.remove(&peer);
        self.groups.values_mut().for_each(|replica| replica.link_up(peer));
    }

    /// Hurries the election in the groups that `peer` led.
    pub fn link_down(&mut self, peer: MemberId) {
        if self.node.links_up.remove(&peer) {
            self.node.links_lost.insert(peer);
            self.groups.values_mut().for_each(|replica| replica.link_down(peer));
        }
    }

    /// Ticks, proposes what is staged, readies entries for the log and applies what is committed.
    pub fn turn(&mut self, now: Duration, output: &mut Output) -> Result<(), Fault> {
        self.guarded(|this| {
            this.node.now = now;
            this.node.poll_store()?;
            let is_tick = now >= this.next_tick;
            if is_tick {
                this.next_tick = now + this.node.settings.tick;
                let lag = this.groups.values().map(Replica::lag).max();
                METRICS.replica_lag.set(lag.unwrap_or(0) as i64);
            }
            for replica in this.groups.values_mut() {
                replica.turn(is_tick, &mut this.node, &mut output.notices)?;
                while this.is_volatile && replica.needs_sync {
                    replica.skip_sync();
                    replica.turn(false, &mut this.node, &mut output.notices)?;
                }
            }
            if !this.is_volatile {
                this.checkpoint.turn(&mut this.groups, &mut this.node);
                this.measure_pressure();
            }
            this.node.outbox.flush(now, &mut output.packets);
            Ok(())
        })
    }

    fn measure_pressure(&mut self) {
        let backlogs = self.groups.values().map(Replica::backlog_bytes);
        let (table, log) = backlogs.fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        self.node.pressure = Pressure::of(table, log, &self.node.settings);
        METRICS.write_behind_bytes.set(table as i64);
    }

    pub fn needs_sync(&self) -> bool {
        self.groups.values().any(|replica| replica.needs_sync)
    }

    /// One blocking write and sync for all groups. Send the output first, and turn afterwards.
    pub fn sync(&mut self) -> Result<(), Fault> {
        self.guarded(|this| {
            let unsynced = this.groups.values_mut().filter(|replica| replica.needs_sync);
            let changes: Vec<_> = unsynced.map(Replica::take_change).collect();
            if changes.is_empty() {
                return Ok(());
            }
            this.log.borrow_mut().write(changes)?;
            this.groups.values_mut().filter(|replica| replica.needs_sync).for_each(Replica::synced);
            this.checkpoint.synced(&mut this.node);
            for slot in this.node.stale_slots.drain(..) {
                this.node.store.remove(slot);
            }
            Ok(())
        })
    }

    /// When to turn next if nothing arrives. It is in the past if there is work to do.
    pub fn wake_at(&self) -> Duration {
        let node = &self.node;
        let poll = (!node.jobs.is_idle()).then(|| node.now + node.settings.store_poll);
        let due = self.groups.values().filter_map(|replica| replica.due(node));
        due.chain(poll).chain(node.outbox.due()).fold(self.next_tick, Duration::min)
    }

    /// `None` unless this node still leads in that very term, and has said so with `Leading`.
    pub fn leader(&mut self, group: GroupId, term: u64) -> Option<Leader<'_>> {
        self.groups.get_mut(&group).filter(|_| self.fault.is_none())?.leader(term, &self.node)
    }

    /// The committed state, which may be stale. `None` if this node has none that may be served.
    pub fn applied(&self, group: GroupId) -> Option<View<'_>> {
        let state = self.groups.get(&group)?.state.as_ref()?;
        let view = View { unapplied: None, state, store: &*self.node.store };
        (state.is_whole() && self.fault.is_none()).then_some(view)
    }

    /// The process will stop: never campaign again, and want every leadership handed over.
    pub fn drain(&mut self) {
        self.node.is_draining = true;
        self.groups.values_mut().for_each(|replica| replica.has_news = true);
    }

    /// `Deposed` follows. If no other member takes over, so does a fresh `Leading`.
    pub fn hand_over(&mut self, group: GroupId) {
        if let Some(replica) = self.groups.get_mut(&group) {
            replica.hand_over(&self.node);
        }
    }

    pub fn status(&self) -> Vec<Status> {
        self.groups.values().map(Replica::status).collect()
    }

    fn guarded(&mut self, work: impl FnOnce(&mut Self) -> Result<(), Fault>) -> Result<(), Fault> {
        if self.fault.is_none() {
            self.fault = work(self).err();
        }
        self.fault.clone().map_or(Ok(()), Err)
    }
}

fn check(me: MemberId, groups: &[Group], is_volatile: bool) -> Result<(), Fault> {
    let mut ids = BTreeSet::new();
    for Group { id, members } in groups {
        let problem = if !ids.insert(id) {
            "is listed twice"
        } else if !members.contains(&me) {
            "does not have this node as a member"
        } else if members.iter().collect::<BTreeSet<_>>().len() < members.len() {
            "lists a member twice"
        } else if members.contains(&MemberId(u64::MAX)) {
            "has a member whose number is too large"
        } else if is_volatile && members.len() > 1 {
            "has several members, so it needs a log on disk"
        } else {
            continue;
        };
        return Err(Fault::Refused(format!("group {} {problem}", id.0)));
    }
    Ok(())
}
