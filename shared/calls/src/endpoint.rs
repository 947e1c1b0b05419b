//! The part of a service that faces its host.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::executor::LocalPool;
use sextant_protocol::{
    Beacon, ClientCall, Event, Message, NodeId, Now, Outbox, PartitionId, Request,
};

use crate::caller::{Awaits, Shared, Waits};
use crate::clock::Clock;
use crate::directory::Directory;
use crate::{Caller, GRACE, ReplyTo, Setup};

/// Deadlines are checked no more often than this, because each check visits every wait.
const TIMER_RESOLUTION: Duration = Duration::from_millis(2);

/// An event that is the service's own business.
#[derive(Debug)]
pub enum Incoming {
    Request { request: Request, reply_to: ReplyTo, deadline: Duration },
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
        let caller = Caller(Rc::new(Shared {
            setup,
            spawner: tasks.spawner(),
            now: Cell::new(now),
            turns: Cell::new(0),
            clock: RefCell::new(Clock::new(random.u64(1..), now)),
            directory: RefCell::new(directory),
            outbox: RefCell::default(),
            waits: RefCell::new(waits),
        }));
        Endpoint { caller, tasks, beacon: Beacon::default(), beacon_due: now.elapsed }
    }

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

    fn receive(&self, from: NodeId, message: Message) -> Option<Incoming> {
        match message {
            Message::Request { id, budget, request } => {
                let deadline = self.caller.now() + budget.min(self.caller.policy().request_timeout);
                Some(Incoming::Request { request, reply_to: ReplyTo { node: from, id }, deadline })
            }
            Message::Reply { id, reply } => {
                let wait = self.caller.0.waits.borrow_mut().by_id.remove(&id)?;
                // The task may have stopped caring, as after another participant's refusal.
                let _ = wait.wake.send(reply);
                None
            }
            Message::Beacon(beacon) => {
                self.hear(from, &beacon);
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
