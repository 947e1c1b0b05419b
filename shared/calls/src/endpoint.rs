//! The part of a service that faces its host.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::executor::LocalPool;
use sextant_protocol::{
    Beacon, ClientCall, Event, Layout, Message, NodeId, Now, Outbox, PartitionId, Request,
};

use crate::caller::{Awaits, Map, Shared, Waits};
use crate::clock::Clock;
use crate::directory::Directory;
use crate::{Caller, GRACE, ReplyTo, Setup};

/// Deadlines are checked no more often than this, because each check visits every wait.
const TIMER_RESOLUTION: Duration = Duration::from_millis(2);

/// A stopping service stays this long after it has given its work away, to turn back requests that
/// were on their way. If it vanished instead, their senders could not know that they had not run.
pub const LINGER: Duration = Duration::from_millis(200);

/// An event that is the service's own business.
#[derive(Debug)]
pub enum Incoming {
    Request { request: Request, last_hash: Option<u32>, reply_to: ReplyTo, deadline: Duration },
    Replication(NodeId, Bytes),
    Client(Box<ClientCall>),
    Up(NodeId),
    Down(NodeId),
    Drain,
}

pub struct Endpoint {
    caller: Caller,
    tasks: LocalPool,
    beacon: Beacon,
    beacon_due: Duration,
    /// A newer layout is asked of one peer at a time.
    may_ask_at: Duration,
}

impl Endpoint {
    pub fn new(setup: Setup, now: Now) -> Endpoint {
        // Services of one process may share a seed, but not the ids that are drawn from it.
        let mut random = fastrand::Rng::with_seed(setup.seed ^ setup.me.0.rotate_left(32));
        let tasks = LocalPool::new();
        let mut directory = Directory::default();
        directory.connect(setup.me);
        let waits = Waits {
            by_id: BTreeMap::new(),
            last_id: random.u64(..1 << 55),
            earliest: Duration::MAX,
        };
        let map = Map::new(Arc::new(setup.layout.clone()));
        let shared = Rc::new(Shared {
            setup,
            newest: RefCell::new(Rc::clone(&map)),
            spawner: tasks.spawner(),
            now: Cell::new(now),
            turns: Cell::new(0),
            clock: RefCell::new(Clock::new(random.u64(1..), now)),
            directory: RefCell::new(directory),
            outbox: RefCell::default(),
            waits: RefCell::new(waits),
        });
        let (caller, due) = (Caller(shared, map), now.elapsed);
        Endpoint { caller, tasks, beacon: Beacon::default(), beacon_due: due, may_ask_at: due }
    }

    /// It has the newest layout.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    pub fn is_draining(&self) -> bool {
        self.beacon.draining
    }

    /// Tells everyone which partitions this node now serves.
    pub fn announce(&mut self, leads: Vec<(PartitionId, u64)>) {
        if self.beacon.leads != leads {
            self.beacon.leads = leads;
            self.beacon_due = Duration::ZERO;
        }
    }

    /// Takes a layout from the catalog, and tells everyone at once if it is news.
    pub fn publish(&mut self, layout: Layout) {
        if self.adopt(Arc::new(layout)) {
            self.beacon_due = Duration::ZERO;
        }
    }

    fn adopt(&mut self, layout: Arc<Layout>) -> bool {
        let is_news = layout.version > self.beacon.layout_version;
        if is_news {
            self.beacon.layout_version = layout.version;
            self.may_ask_at = Duration::ZERO;
            self.caller.0.newest.replace(Map::new(layout));
            self.caller = self.caller.fresh();
            self.end_waits(|awaits| awaits == Awaits::News);
        }
        is_news
    }

    pub fn handle(&mut self, now: Now, event: Event) -> Option<Incoming> {
        let shared = &self.caller.0;
        shared.now.set(now);
        match event {
            Event::Message { from, message } => self.receive(from, message),
            Event::Up(peer) => {
                shared.directory.borrow_mut().connect(peer);
                self.beacon.wall_micros = now.wall_micros;
                shared.outbox.borrow_mut().push((peer, Message::Beacon(self.beacon.clone())));
                self.end_waits(|awaits| awaits == Awaits::News);
                Some(Incoming::Up(peer))
            }
            Event::Down(peer) => {
                shared.directory.borrow_mut().disconnect(peer);
                shared.clock.borrow_mut().forget(peer);
                shared.outbox.borrow_mut().retain(|&(to, _)| to != peer);
                self.end_waits(|awaits| matches!(awaits, Awaits::Reply(node, _) if node == peer));
                Some(Incoming::Down(peer))
            }
            Event::Client(call) => Some(Incoming::Client(call)),
            Event::Drain => {
                self.beacon.draining = true;
                self.beacon_due = Duration::ZERO;
                Some(Incoming::Drain)
            }
        }
    }

    fn receive(&mut self, from: NodeId, message: Message) -> Option<Incoming> {
        match message {
            Message::Request { id, budget, last_hash, request } => {
                let deadline = self.caller.now() + budget.min(self.caller.policy().request_timeout);
                let reply_to = ReplyTo { node: from, id };
                Some(Incoming::Request { request, last_hash, reply_to, deadline })
            }
            Message::Reply { id, reply } => {
                let wait = self.caller.0.waits.borrow_mut().by_id.remove(&id)?;
                // The task may have stopped caring, as after another participant's refusal.
                let _ = wait.wake.send(reply);
                None
            }
            Message::Beacon(beacon) => {
                self.hear(from, &beacon);
                let now = self.caller.now();
                if beacon.layout_version > self.beacon.layout_version && now >= self.may_ask_at {
                    self.may_ask_at = now + GRACE;
                    self.caller.0.outbox.borrow_mut().push((from, Message::WantLayout));
                }
                None
            }
            Message::WantLayout => {
                let layout = Arc::clone(&self.caller.1.layout);
                self.caller.0.outbox.borrow_mut().push((from, Message::Layout(layout)));
                None
            }
            Message::Layout(layout) => {
                self.adopt(layout);
                None
            }
            Message::Replication(packet) => Some(Incoming::Replication(from, packet)),
        }
    }

    fn hear(&self, from: NodeId, beacon: &Beacon) {
        let shared = &self.caller.0;
        shared.clock.borrow_mut().hear(from, beacon.wall_micros, shared.now.get());
        let changed = shared.directory.borrow_mut().hear(from, beacon);
        if changed.is_empty() {
            return;
        }
        self.end_waits(|awaits| awaits == Awaits::News);
        // A leader that handed over has answered everything, but its answers may still be on their
        // way. One that was cut off never will.
        let soon = self.caller.now() + GRACE;
        let waits = &mut *shared.waits.borrow_mut();
        for wait in waits.by_id.values_mut() {
            if let Awaits::Reply(node, Some(partition)) = wait.awaits
                && node != from
                && changed.contains(&partition)
            {
                wait.deadline = wait.deadline.min(soon);
                waits.earliest = waits.earliest.min(soon);
            }
        }
    }

    /// A wait that is dropped wakes its task, with `Refusal::Lost` if it was for a reply.
    fn end_waits(&self, ends: impl Fn(Awaits) -> bool) {
        self.caller.0.waits.borrow_mut().by_id.retain(|_, wait| !ends(wait.awaits));
    }

    /// Runs every task as far as it can go, and collects what was sent.
    pub fn turn(&mut self, now: Now, outbox: &mut Outbox) {
        let shared = &self.caller.0;
        shared.now.set(now);
        self.expire(now.elapsed);
        if now.elapsed >= self.beacon_due {
            self.beacon_due = now.elapsed + self.caller.policy().ping_interval;
            self.beacon.wall_micros = now.wall_micros;
            self.hear(self.caller.me(), &self.beacon);
            let directory = shared.directory.borrow();
            let peers = directory.peers().filter(|&peer| peer != self.caller.me());
            outbox.extend(peers.map(|peer| (peer, Message::Beacon(self.beacon.clone()))));
        }
        self.tasks.run_until_stalled();
        let mut sent = shared.outbox.borrow_mut();
        if sent.iter().any(|(_, message)| matches!(message, Message::Request { .. })) {
            shared.turns.set(shared.turns.get() + 1);
        }
        outbox.append(&mut sent);
    }

    fn expire(&self, now: Duration) {
        let mut waits = self.caller.0.waits.borrow_mut();
        if now >= waits.earliest {
            waits.by_id.retain(|_, wait| wait.deadline > now);
            let earliest = waits.by_id.values().map(|wait| wait.deadline).min();
            waits.earliest = earliest.unwrap_or(Duration::MAX).max(now + TIMER_RESOLUTION);
        }
    }

    pub fn wake_at(&self) -> Duration {
        self.beacon_due.min(self.caller.0.waits.borrow().earliest)
    }
}
