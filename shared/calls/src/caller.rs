//! The handle through which a service's tasks call, answer, wait and read the clock.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::executor::LocalSpawner;
use futures::task::LocalSpawnExt;
use sextant_protocol::{
    CallId, Layout, Message, NodeId, Now, Outbox, PartitionId, Policy, Refusal, Reply, Request,
    Timestamp,
};

use crate::Setup;
use crate::clock::Clock;
use crate::directory::Directory;

/// Where the reply to a request goes.
#[derive(Clone, Copy, Debug)]
pub struct ReplyTo {
    pub node: NodeId,
    pub(crate) id: CallId,
}

/// It keeps the layout that it was made with, so that one step of a protocol routes by one map.
#[derive(Clone)]
pub struct Caller(pub(crate) Rc<Shared>, pub(crate) Rc<Map>);

/// A layout, with what every call looks up in it.
pub(crate) struct Map {
    pub layout: Arc<Layout>,
    last_hashes: BTreeMap<PartitionId, u32>,
    coordinators: Vec<NodeId>,
}

impl Map {
    pub fn new(layout: Arc<Layout>) -> Rc<Map> {
        let last_hashes = layout.partitions().map(|(id, hashes)| (id, *hashes.end())).collect();
        Rc::new(Map { last_hashes, coordinators: layout.coordinators(), layout })
    }
}

pub(crate) struct Shared {
    pub setup: Setup,
    pub newest: RefCell<Rc<Map>>,
    pub spawner: LocalSpawner,
    pub now: Cell<Now>,
    pub turns: Cell<usize>,
    pub clock: RefCell<Clock>,
    pub directory: RefCell<Directory>,
    pub outbox: RefCell<Outbox>,
    pub waits: RefCell<Waits>,
}

/// All that tasks are waiting for. Each wait has a deadline, so none is left behind.
pub(crate) struct Waits {
    pub by_id: BTreeMap<CallId, Wait>,
    pub last_id: u64,
    /// No wait's deadline is earlier.
    pub earliest: Duration,
}

pub(crate) struct Wait {
    pub awaits: Awaits,
    pub deadline: Duration,
    pub wake: oneshot::Sender<Result<Reply, Refusal>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Awaits {
    Reply(NodeId, Option<PartitionId>),
    News,
    Time,
}

impl Caller {
    pub fn me(&self) -> NodeId {
        self.0.setup.me
    }

    pub fn layout(&self) -> &Layout {
        &self.1.layout
    }

    /// The layout that the configuration implies.
    pub fn founding_layout(&self) -> &Layout {
        &self.0.setup.layout
    }

    /// The same handle, with the newest layout.
    pub fn fresh(&self) -> Caller {
        Caller(Rc::clone(&self.0), Rc::clone(&self.0.newest.borrow()))
    }

    pub fn pick_coordinator(&self) -> Option<NodeId> {
        self.pick(&self.1.coordinators)
    }

    pub fn policy(&self) -> &Policy {
        &self.0.setup.policy
    }

    /// The time on which all deadlines rest.
    pub fn now(&self) -> Duration {
        self.0.now.get().elapsed
    }

    /// The deadline of work that starts now.
    pub fn deadline(&self) -> Duration {
        self.now() + self.policy().request_timeout
    }

    /// The corrected wall clock.
    pub fn clock_micros(&self) -> u64 {
        self.0.clock.borrow().micros(self.0.now.get())
    }

    /// Whether the clock rests on enough of the partition's replicas to outvote a wrong one.
    pub fn is_clock_corrected(&self, partition: PartitionId) -> bool {
        let (clock, replicas) = (self.0.clock.borrow(), self.layout().replicas(partition));
        let heard = replicas.iter().filter(|&&node| clock.has_heard(node)).count();
        heard > replicas.len() / 2 && heard >= replicas.len().min(3)
    }

    pub fn clock_offset_micros(&self) -> i64 {
        self.0.clock.borrow().offset_micros()
    }

    /// A new timestamp at `micros`, or just above `above` if that is later.
    pub fn timestamp(&self, micros: u64, above: Timestamp) -> Timestamp {
        self.0.clock.borrow_mut().issue(micros.max(above.micros.saturating_add(1)))
    }

    pub fn leader(&self, partition: PartitionId) -> Option<NodeId> {
        self.0.directory.borrow().leader(partition)
    }

    /// Whether a peer is in reach and is not stopping.
    pub fn takes_work(&self, peer: NodeId) -> bool {
        self.0.directory.borrow().takes_work(peer)
    }

    /// One of `nodes` that is in reach and not stopping. The choice rotates by turn and not by
    /// call, so that all of a turn's calls share one write.
    pub fn pick(&self, nodes: &[NodeId]) -> Option<NodeId> {
        let directory = self.0.directory.borrow();
        (0..nodes.len())
            .map(|step| nodes[(self.0.turns.get() + step) % nodes.len()])
            .find(|&node| directory.takes_work(node))
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.0.spawner.spawn_local(task).expect("the executor lives as long as its service");
    }

    pub fn reply(&self, to: ReplyTo, reply: Result<Reply, Refusal>) {
        self.0.outbox.borrow_mut().push((to.node, Message::Reply { id: to.id, reply }));
    }

    /// Sends a request once. It may be queued until `deadline`, and its reply may take `grace`
    /// longer.
    pub async fn call(
        &self,
        node: NodeId,
        request: Request,
        deadline: Duration,
        grace: Duration,
    ) -> Result<Reply, Refusal> {
        if !self.0.directory.borrow().is_up(node) {
            return Err(Refusal::Elsewhere);
        }
        let partition = match request {
            Request::Partition(partition, _) => Some(partition),
            _ => None,
        };
        let (id, reply) = self.wait(Awaits::Reply(node, partition), deadline + grace);
        let budget = deadline.saturating_sub(self.now());
        let last_hash = partition.and_then(|id| self.1.last_hashes.get(&id).copied());
        self.0
            .outbox
            .borrow_mut()
            .push((node, Message::Request { id, budget, last_hash, request }));
        reply.await
    }

    pub async fn sleep(&self, time: Duration) {
        let _ = self.wait(Awaits::Time, self.now() + time).1.await;
    }

    /// Waits for a new link, leader or layout, for at most `time`.
    pub async fn news(&self, time: Duration) {
        let _ = self.wait(Awaits::News, self.now() + time).1.await;
    }

    fn wait(
        &self,
        awaits: Awaits,
        deadline: Duration,
    ) -> (CallId, impl Future<Output = Result<Reply, Refusal>> + use<>) {
        let (wake, woken) = oneshot::channel();
        let mut waits = self.0.waits.borrow_mut();
        waits.last_id += 1;
        let id = CallId(waits.last_id);
        waits.by_id.insert(id, Wait { awaits, deadline, wake });
        waits.earliest = waits.earliest.min(deadline);
        (id, woken.map(|reply| reply.unwrap_or(Err(Refusal::Lost))))
    }
}
