//! A process's lives: how one begins, is paused, and ends.

use std::time::Duration;

use futures::channel::oneshot;
use sextant_calls::Setup;
use sextant_coordinator::Coordinator;
use sextant_protocol::{
    ClientCall, Event, Failure, Halt, NodeId, Now, Operation, Outbox, Outcome, Service,
};
use sextant_replication::rescue::{Order, Report};
use sextant_router::Router;
use sextant_storage::Storage;

use super::{Cluster, Drive, Happening, Pid};
use crate::chance::{Chance, ms};

/// What a right clock reads when a run begins.
pub const EPOCH_MICROS: u64 = 1_800_000_000_000_000;

/// A token is only good for a while, so a transaction that has waited for longer than this in the
/// socket of a paused router counts as never having been sent.
const SOCKET_PATIENCE: Duration = ms(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Router,
    Coordinator,
    Storage { zone: usize },
    Solo,
}

impl Role {
    pub fn routes(self) -> bool {
        matches!(self, Role::Router | Role::Solo)
    }

    pub fn coordinates(self) -> bool {
        matches!(self, Role::Coordinator | Role::Solo)
    }

    pub fn stores(self) -> bool {
        matches!(self, Role::Storage { .. } | Role::Solo)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Death {
    /// The kernel closes its links, and keeps what it wrote.
    Killed,
    /// Its links fall silent, and what was not synced is at risk.
    PowerCut,
}

pub(super) struct Process {
    pub role: Role,
    pub drive: Drive,
    pub clock_offset_micros: i64,
    pub life: Option<Life>,
    lives: u64,
}

pub(super) struct Life {
    /// The first is the one that links and clients talk to.
    pub guests: Vec<Guest>,
    started: Duration,
    pub inbox: Vec<Event>,
    /// What a turn has said and the process has not yet sent.
    pub unsent: Outbox,
    /// The one wake-up in the agenda that counts.
    pub wake_at: Duration,
    /// It takes in nothing before this.
    pub busy_until: Duration,
    /// When the sync that is under way will end.
    pub sync_ends_at: Option<Duration>,
    pub is_draining: bool,
    pub paused_since: Option<Duration>,
    /// It will be paused between its next turn that calls or answers anyone and the sending of that.
    pub will_pause: bool,
}

pub(super) struct Guest {
    pub id: NodeId,
    pub server: Server,
    pub is_stirred: bool,
}

pub(super) enum Server {
    Router(Box<Router>),
    Coordinator(Box<Coordinator>),
    Storage(Box<Storage>),
}

impl Server {
    pub fn service(&mut self) -> &mut dyn Service {
        match self {
            Server::Router(router) => &mut **router,
            Server::Coordinator(coordinator) => &mut **coordinator,
            Server::Storage(storage) => &mut **storage,
        }
    }
}

impl Process {
    pub fn new(role: Role, drive: Drive, clock_offset_micros: i64) -> Process {
        Process { role, drive, clock_offset_micros, life: None, lives: 0 }
    }

    pub fn reads_clock(&self, now: Duration) -> Now {
        let wall_micros = EPOCH_MICROS + now.as_micros() as u64;
        Now {
            elapsed: now - self.life.as_ref().map_or(now, |life| life.started),
            wall_micros: wall_micros.saturating_add_signed(self.clock_offset_micros),
        }
    }

    /// Its address, if it is alive and not paused.
    pub fn running_as(&self) -> Option<NodeId> {
        self.life.as_ref().filter(|life| life.paused_since.is_none()).map(|life| life.guests[0].id)
    }
}

impl Cluster {
    pub fn is_alive(&self, pid: Pid) -> bool {
        self.processes[pid.0].life.is_some()
    }

    /// Does nothing to a process that is alive.
    pub fn start(&mut self, pid: Pid) {
        if self.is_alive(pid) {
            return;
        }
        self.note(format_args!("{pid:?} starts as {:?}", self.role(pid)));
        self.processes[pid.0].lives += 1;
        match self.open(pid) {
            Ok(guests) => {
                self.processes[pid.0].life = Some(Life {
                    guests,
                    started: self.now,
                    inbox: Vec::new(),
                    unsent: Outbox::new(),
                    wake_at: Duration::MAX,
                    busy_until: self.now,
                    sync_ends_at: None,
                    is_draining: false,
                    paused_since: None,
                    will_pause: false,
                });
                self.rouse(pid, self.now);
            }
            Err(halt) => self.violate(format!("{pid:?} cannot start: {halt}")),
        }
    }

    fn open(&mut self, pid: Pid) -> Result<Vec<Guest>, Halt> {
        let process = &self.processes[pid.0];
        let (now, seed) = (process.reads_clock(self.now), self.random.u64(..));
        let setup = |me| Setup {
            me,
            layout: self.founding_layout.clone(),
            policy: self.config.policy,
            seed,
        };
        let mut servers = Vec::new();
        if process.role.routes() {
            // A router has a new address in each life.
            let me = pid.node(1 + process.lives);
            servers.push((me, Server::Router(Box::new(Router::new(setup(me), now)))));
        }
        if process.role.coordinates() {
            let me = pid.node(u64::from(process.role == Role::Solo));
            servers.push((me, Server::Coordinator(Box::new(Coordinator::new(setup(me), now)))));
        }
        if process.role.stores() {
            let (me, settings) = (pid.node(0), self.config.settings.clone());
            let storage = Storage::open(setup(me), settings, process.drive.mount(), now)?;
            servers.push((me, Server::Storage(Box::new(storage))));
        }
        let ids: Vec<NodeId> = servers.iter().map(|(id, _)| *id).collect();
        let mut guests = Vec::new();
        for (id, mut server) in servers {
            for &other in ids.iter().filter(|&&other| other != id) {
                server.service().handle(now, Event::Up(other))?;
            }
            guests.push(Guest { id, server, is_stirred: true });
        }
        Ok(guests)
    }

    /// The receiver is cancelled if the router dies first.
    pub fn submit(
        &mut self,
        router: Pid,
        operation: Operation,
    ) -> oneshot::Receiver<Result<Outcome, Failure>> {
        let (reply, outcome) = oneshot::channel();
        self.count_call();
        if self.takes_calls(router) {
            self.tell(router, Event::Client(Box::new(ClientCall { operation, reply })));
        }
        outcome
    }

    pub fn takes_calls(&self, router: Pid) -> bool {
        self.processes[router.0].life.as_ref().is_some_and(|life| !life.is_draining)
    }

    pub fn is_draining(&self, pid: Pid) -> bool {
        self.processes[pid.0].life.as_ref().is_some_and(|life| life.is_draining)
    }

    pub fn end(&mut self, pid: Pid, death: Death) {
        if let Some(mut life) = self.processes[pid.0].life.take() {
            self.note(format_args!("{pid:?} ends: {death:?}"));
            if life.sync_ends_at.is_some() {
                self.count("crashes between a send and its sync", 1);
                // A failed sync leaves what an interrupted one may.
                self.platter(pid).fails_next_sync = true;
                drop(life.end_sync());
                self.platter(pid).fails_next_sync = false;
            }
            self.platter(pid).interrupt();
            self.close_all(pid, death == Death::Killed);
        }
        if death == Death::PowerCut {
            let (lost, torn) = self.platter(pid).lose_power();
            self.count("unsynced writes lost", lost);
            self.count("unsynced writes torn", torn);
        }
    }

    /// Ends the process, and gives it an empty disk.
    pub fn wipe(&mut self, pid: Pid) {
        let death = self.random.pick(&[Death::Killed, Death::PowerCut]);
        self.end(pid, death);
        self.note(format_args!("{pid:?} is wiped"));
        self.processes[pid.0].drive = Drive::new(self.random.fork(), self.config.disk_latency);
        self.wipes += 1;
    }

    /// What `sextant recover` does to one storage node. None if that does not answer.
    pub fn rescue(&mut self, pid: Pid, orders: Vec<Order>) -> Option<Report> {
        self.note(format_args!("{pid:?} is ordered {orders:?}"));
        let life = self.processes[pid.0].life.as_mut().filter(|it| it.paused_since.is_none())?;
        let Guest { server: Server::Storage(storage), is_stirred, .. } = &mut life.guests[0] else {
            return None;
        };
        *is_stirred = true;
        // A node whose disk fails it halts in its next turn.
        let report = storage.rescue(orders).ok();
        self.rouse(pid, self.now);
        report
    }

    /// A service may only halt because its disk failed. A supervisor then starts it again.
    pub(super) fn halt(&mut self, pid: Pid, halt: &Halt) {
        if !self.platter(pid).has_failed {
            self.violate(format!("{pid:?} halted on a sound disk: {halt}"));
        }
        self.count("halts on a disk error", 1);
        let death = self.random.pick(&[Death::Killed, Death::PowerCut]);
        self.end(pid, death);
        let delay = self.random.between(ms(20), ms(500));
        self.plan(self.now + delay, Happening::Start(pid));
    }

    /// Asks the process to stop, which it does when it has drained.
    pub fn drain(&mut self, pid: Pid) {
        if let Some(life) = self.processes[pid.0].life.as_mut().filter(|life| !life.is_draining) {
            life.is_draining = true;
            self.tell(pid, Event::Drain);
        }
    }

    /// Stops the process now, or else in the middle of its next piece of work.
    pub fn pause(&mut self, pid: Pid, at_once: bool) {
        self.note(format_args!("{pid:?} is paused; at once: {at_once}"));
        match &mut self.processes[pid.0].life {
            Some(life) if at_once => drop(life.paused_since.get_or_insert(self.now)),
            Some(life) => life.will_pause = true,
            None => {}
        }
    }

    pub fn resume(&mut self, pid: Pid) {
        let Some(life) = &mut self.processes[pid.0].life else { return };
        life.will_pause = false;
        let Some(since) = life.paused_since.take() else { return };
        if self.now > since + SOCKET_PATIENCE {
            life.inbox.retain(|event| match event {
                Event::Client(call) => !matches!(call.operation, Operation::TransactWrite { .. }),
                _ => true,
            });
        }
        self.note(format_args!("{pid:?} resumes"));
        self.send(pid);
        self.rouse(pid, self.now);
    }
}
