//! The simulated world: processes that run the real services, the links between them, their disks
//! and their clocks, all moved on by one agenda of things that are due.
//!
//! Nothing here reads the machine's time or randomness, and things that are due at the same instant
//! happen in the order in which they were planned.

mod disk;
mod host;
mod network;
mod process;
mod steps;

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use futures::channel::oneshot;
use sextant_protocol::{Layout, NodeId, PartitionId};
use sextant_storage::Storage;

pub use self::disk::Drive;
use self::disk::Platter;
pub use self::network::{Fate, Meddling};
use self::network::{Network, Packet};
pub use self::process::{Death, EPOCH_MICROS, Role};
use self::process::{Process, Server};
pub(crate) use self::steps::Step;
use crate::chance::Chance;
use crate::config::{Config, Shape, ZONES};

/// A process, through all its lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pid(usize);

/// A `NodeId` is its process's number plus a multiple of this.
const IDS_APART: u64 = 100;

impl Pid {
    pub fn of(node: NodeId) -> Pid {
        Pid((node.0 % IDS_APART) as usize)
    }

    pub(crate) fn node(self, serial: u64) -> NodeId {
        NodeId(self.0 as u64 + serial * IDS_APART)
    }
}

/// How often each fault was injected and each path taken, by name.
pub type Counts = BTreeMap<&'static str, u64>;

/// Is given a line for everything that happens.
pub type Trace = Box<dyn FnMut(fmt::Arguments<'_>)>;

pub struct Cluster {
    pub config: Config,
    /// The newest that any storage node has.
    pub layout: Layout,
    /// What the processes are started with.
    founding_layout: Layout,
    /// A storage node that the founding layout does not have.
    pub spare: Option<Pid>,
    /// How many disks have been replaced by empty ones.
    wipes: usize,
    /// While it lasts, clients make no new calls. Each of these wakes one.
    lull: Option<Vec<oneshot::Sender<()>>>,
    tripwires: Vec<(Step, oneshot::Sender<Pid>)>,
    pub now: Duration,
    pub random: Rng,
    pub counts: Counts,
    /// How many requests, replies and Raft messages processes have sent each other.
    pub messages: u64,
    /// In how many writes to a link.
    pub packets: u64,
    /// The first promise that the processes themselves were seen to break.
    pub violation: Option<String>,
    pub trace: Option<Trace>,
    agenda: BinaryHeap<Reverse<Due>>,
    planned: u64,
    /// Each rings when clients have made that many more calls.
    call_alarms: Vec<(u64, oneshot::Sender<()>)>,
    processes: Vec<Process>,
    network: Network,
    shifted_clocks: BTreeSet<Pid>,
}

struct Due {
    at: Duration,
    serial: u64,
    what: Happening,
}

enum Happening {
    Wake(Pid),
    Start(Pid),
    Arrive(Box<Packet>),
    WatchLinks,
    Ring(oneshot::Sender<()>),
}

impl Ord for Due {
    fn cmp(&self, other: &Due) -> Ordering {
        (self.at, self.serial).cmp(&(other.at, other.serial))
    }
}

impl PartialOrd for Due {
    fn partial_cmp(&self, other: &Due) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Due {
    fn eq(&self, other: &Due) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Due {}

impl Cluster {
    pub fn new(config: Config, mut random: Rng) -> Cluster {
        let (mut roles, layout) = lay_out(config.shape);
        let spare = config.upheaval.moves.then(|| {
            roles.push(Role::Storage { zone: random.usize(..ZONES) });
            Pid(roles.len() - 1)
        });
        let processes = (roles.iter())
            .map(|&role| {
                let drive = Drive::new(random.fork(), config.disk_latency);
                Process::new(role, drive, random.offset(config.skew / 2))
            })
            .collect();
        let mut cluster = Cluster {
            network: Network::new(&roles, &config, &mut random),
            config,
            founding_layout: layout.clone(),
            layout,
            spare,
            wipes: 0,
            lull: None,
            tripwires: Vec::new(),
            now: Duration::ZERO,
            random,
            counts: Counts::new(),
            messages: 0,
            packets: 0,
            violation: None,
            trace: None,
            agenda: BinaryHeap::new(),
            planned: 0,
            call_alarms: Vec::new(),
            processes,
            shifted_clocks: BTreeSet::new(),
        };
        for pid in cluster.pids() {
            cluster.plan(Duration::ZERO, Happening::Start(pid));
        }
        cluster.plan(Duration::ZERO, Happening::WatchLinks);
        cluster
    }

    /// Moves the time on to the next thing that is due, and does it.
    pub fn step(&mut self) {
        let Reverse(due) = self.agenda.pop().expect("links are watched for ever");
        self.now = due.at;
        match due.what {
            Happening::Wake(pid) => self.wake(pid),
            Happening::Start(pid) => self.start(pid),
            Happening::Arrive(packet) => self.arrive(*packet),
            Happening::WatchLinks => self.watch_links(),
            Happening::Ring(bell) => drop(bell.send(())),
        }
    }

    fn plan(&mut self, at: Duration, what: Happening) {
        self.planned += 1;
        self.agenda.push(Reverse(Due { at, serial: self.planned, what }));
    }

    pub fn alarm(&mut self, after: Duration) -> oneshot::Receiver<()> {
        let (bell, alarm) = oneshot::channel();
        self.plan(self.now + after, Happening::Ring(bell));
        alarm
    }

    pub(crate) fn alarm_after_calls(&mut self, calls: u64) -> oneshot::Receiver<()> {
        let (bell, alarm) = oneshot::channel();
        self.call_alarms.push((calls, bell));
        alarm
    }

    pub(crate) fn cancel_call_alarms(&mut self) {
        self.call_alarms.clear();
    }

    fn count_call(&mut self) {
        for (_, bell) in self.call_alarms.extract_if(.., |(calls, _)| *calls == 0) {
            let _ = bell.send(());
        }
        self.call_alarms.iter_mut().for_each(|(calls, _)| *calls -= 1);
    }

    pub(crate) fn begin_lull(&mut self) {
        self.lull.get_or_insert_default();
    }

    pub(crate) fn end_lull(&mut self) {
        self.lull = None;
    }

    /// Is cancelled when the lull ends, or at once if there is none.
    pub(crate) fn lull(&mut self) -> oneshot::Receiver<()> {
        let (bell, alarm) = oneshot::channel();
        if let Some(sleepers) = &mut self.lull {
            sleepers.push(bell);
        }
        alarm
    }

    pub fn count(&mut self, what: &'static str, times: u64) {
        *self.counts.entry(what).or_default() += times;
    }

    pub fn note(&mut self, line: fmt::Arguments<'_>) {
        if let Some(trace) = &mut self.trace {
            trace(format_args!("{:10.6} {line}", self.now.as_secs_f64()));
        }
    }

    fn violate(&mut self, promise: String) {
        self.violation.get_or_insert(promise);
    }

    pub fn pids(&self) -> impl Iterator<Item = Pid> + use<> {
        (0..self.processes.len()).map(Pid)
    }

    pub fn all(&self, wanted: impl Fn(Role) -> bool) -> Vec<Pid> {
        self.pids().filter(|pid| wanted(self.processes[pid.0].role)).collect()
    }

    pub fn role(&self, pid: Pid) -> Role {
        self.processes[pid.0].role
    }

    /// The storage service of a process that has one and is alive.
    pub fn storage(&self, pid: Pid) -> Option<&Storage> {
        self.processes[pid.0].life.as_ref()?.guests.iter().find_map(|guest| match &guest.server {
            Server::Storage(storage) => Some(&**storage),
            _ => None,
        })
    }

    /// Of the processes that believe that they lead the partition, the one with the latest term.
    pub fn leader(&self, partition: PartitionId) -> Option<Pid> {
        let claims = self.pids().filter_map(|pid| {
            let mut replicas = self.storage(pid)?.status().replicas.into_iter();
            Some((replicas.find(|it| it.partition == partition && it.leads)?.term, pid))
        });
        claims.max().map(|(_, pid)| pid)
    }

    pub(crate) fn platter(&self, pid: Pid) -> std::cell::RefMut<'_, Platter> {
        self.processes[pid.0].drive.0.borrow_mut()
    }

    /// From now on, each write to its log takes this much longer than usual.
    pub fn slow_disk(&mut self, pid: Pid, extra: Duration) {
        self.platter(pid).extra_sync_time = extra;
    }

    pub fn shift_clock(&mut self, pid: Pid, micros: i64) {
        self.note(format_args!("{pid:?} has its clock set off by {micros} us"));
        self.processes[pid.0].clock_offset_micros = micros;
        self.shifted_clocks.insert(pid);
    }

    /// How many processes have had their clocks set wrong.
    pub fn wrong_clocks(&self) -> usize {
        self.shifted_clocks.len()
    }
}

fn lay_out(shape: Shape) -> (Vec<Role>, Layout) {
    let Shape::Cluster { nodes_per_zone, partitions, coordinators, routers } = shape else {
        return (vec![Role::Solo], Layout::solo(Pid(0).node(0), Pid(0).node(1)));
    };
    let mut roles: Vec<Role> =
        (0..ZONES * nodes_per_zone).map(|index| Role::Storage { zone: index % ZONES }).collect();
    roles.extend(std::iter::repeat_n(Role::Coordinator, coordinators));
    roles.extend(std::iter::repeat_n(Role::Router, routers));
    let nodes = |role: Role| -> Vec<NodeId> {
        (0..roles.len()).filter(|&index| roles[index] == role).map(|at| Pid(at).node(0)).collect()
    };
    let zones: Vec<_> = (0..ZONES).map(|zone| nodes(Role::Storage { zone })).collect();
    let layout = Layout::new(partitions, &zones, nodes(Role::Coordinator));
    (roles, layout)
}
