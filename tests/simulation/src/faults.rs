//! The faults, and when they strike.
//!
//! Each is tied to a client's call, and comes a moment after it, so that it finds work half done.
//! Each mends itself after a while, and any number may overlap.

use std::time::Duration;

use fastrand::Rng;
use futures::future::{join_all, try_join3};
use sextant_protocol::{
    CatalogRequest, CoordinatorRequest, Ending, LocalKind, Message, PartitionRequest, Request,
};

use crate::chance::{Chance, ms};
use crate::cluster::{Death, Fate, Pid, Role};
use crate::config::{Config, Shape, Weather, ZONES};
use crate::sim::{Sim, Verdict};
use crate::{audit, upheavals};

const HOUR: Duration = Duration::from_secs(3_600);

/// The real host gives up on a drain after this long.
const DRAIN_LIMIT: Duration = ms(8_000);

/// Runs `load`, which makes about `calls` calls, under the faults that the seed's weather allows.
/// When this returns the cluster has settled, and no call may fail any more.
pub(crate) async fn under_faults(
    sim: &Sim,
    calls: u32,
    load: impl Future<Output = Verdict>,
) -> Verdict {
    let load = async {
        load.await?;
        sim.cluster().cancel_call_alarms();
        Ok(())
    };
    let faults = async {
        match sim.config().weather {
            Weather::Calm => Ok(()),
            Weather::Graceful => Saboteur::new(sim).restart_gracefully(calls).await,
            Weather::Stormy => {
                let count = sim.random().pick(&[1, 1, 2, 2, 3, 4, 6]);
                join_all((0..count).map(|_| Saboteur::new(sim).strike(calls))).await;
                Ok(())
            }
        }
    };
    try_join3(faults, upheavals::run(sim, calls), load).await?;
    audit::settle(sim).await
}

/// Sets clocks wrong before any process starts.
pub(crate) fn misset_clocks(sim: &Sim) {
    let mut saboteur = Saboteur::new(sim);
    let wrong = match saboteur.config.weather {
        Weather::Calm => 0,
        Weather::Graceful => saboteur.random.u32(..2),
        Weather::Stormy => saboteur.random.pick(&[0, 0, 0, 0, 1, 1, 3, 12]),
    };
    (0..wrong).for_each(|_| saboteur.shift_a_clock("clocks wrong from the start"));
}

/// Real links deliver these at most once, and nothing else protects them.
fn must_not_repeat(message: &Message) -> bool {
    match partition_request(message) {
        Some(PartitionRequest::Local { kind: LocalKind::Plain, actions }) => {
            actions.iter().any(|action| action.effect.writes())
        }
        Some(PartitionRequest::Catalog(request)) => {
            matches!(request, CatalogRequest::Replace(_) | CatalogRequest::Delete { .. })
        }
        // Two copies would apply once, but one may be throttled while the other commits. A router
        // allows for that among the copies that it sends itself, as do clients among their retries.
        Some(PartitionRequest::Local { kind: LocalKind::WriteTransaction { .. }, .. }) => true,
        _ => matches!(
            message,
            Message::Request {
                request: Request::Coordinator(CoordinatorRequest::Write { .. }),
                ..
            }
        ),
    }
}

fn partition_request(message: &Message) -> Option<&PartitionRequest> {
    match message {
        Message::Request { request: Request::Partition(_, request), .. } => Some(request),
        _ => None,
    }
}

/// The kinds of message that a fault may single out.
const KINDS: [fn(&Message) -> bool; 9] = [
    |_| true,
    |it| matches!(it, Message::Replication(_)),
    |it| matches!(it, Message::Request { .. }),
    |it| matches!(it, Message::Reply { .. }),
    |it| matches!(it, Message::Request { request: Request::Coordinator(_), .. }),
    |it| matches!(partition_request(it), Some(PartitionRequest::Decide { .. })),
    |it| {
        use PartitionRequest::{Hold, Prepare};
        matches!(partition_request(it), Some(Prepare { .. } | Hold { .. }))
    },
    |it| {
        use PartitionRequest::{Finish, Release};
        matches!(partition_request(it), Some(Finish { .. } | Release { .. }))
    },
    |it| {
        use PartitionRequest::{Audit, Complete, DropVouchers};
        matches!(partition_request(it), Some(Audit(_) | Complete(_) | DropVouchers(_)))
    },
];

pub(crate) struct Saboteur<'a> {
    pub sim: &'a Sim,
    pub config: Config,
    pub random: Rng,
}

impl<'a> Saboteur<'a> {
    pub fn new(sim: &'a Sim) -> Saboteur<'a> {
        Saboteur { sim, config: sim.config(), random: sim.random() }
    }

    /// False if the load ends first.
    pub async fn lie_in_wait(&mut self, calls: u32) -> bool {
        let alarm =
            self.sim.cluster().alarm_after_calls(self.random.u64(..u64::from(calls.max(1))));
        let has_rung = alarm.await.is_ok();
        self.sim.sleep(self.random.between(ms(0), self.config.pace())).await;
        has_rung
    }

    /// How long a fault lasts: from a moment to longer than the ledger remembers.
    pub async fn last_a_while(&mut self) {
        let longest = match self.random.u32(..12) {
            0..4 => 3 * self.config.pace(),
            4..8 => ms(400),
            8..11 => ms(1_500),
            _ => return self.outlast_the_ledger().await,
        };
        self.sim.sleep(self.random.between(ms(0), longest)).await;
    }

    async fn outlast_the_ledger(&mut self) {
        let retention = self.config.policy.ledger_retention;
        self.sim.sleep(retention + self.random.between(ms(300), ms(1_500))).await;
    }

    fn any(&mut self, wanted: fn(Role) -> bool) -> Pid {
        self.random.pick(&self.sim.cluster().all(wanted))
    }

    /// A leader more often than not.
    pub fn any_storage_node(&mut self) -> Pid {
        let groups: Vec<_> = self.sim.cluster().layout.groups().map(|(id, _)| id).collect();
        let leader = self.sim.cluster().leader(self.random.pick(&groups));
        leader.filter(|_| !self.random.one_in(4)).unwrap_or_else(|| self.any(Role::stores))
    }

    /// Whom a crash, a pause or a partition strikes.
    fn victims(&mut self, [one, zone, coordinator, all]: [&'static str; 4]) -> Vec<Pid> {
        let (name, victims) = match self.random.u32(..12) {
            _ if self.config.shape == Shape::Solo => (all, self.sim.cluster().all(|_| true)),
            0..4 => (one, vec![self.any_storage_node()]),
            4 => (one, vec![self.any(Role::routes)]),
            5 | 6 => {
                let role = Role::Storage { zone: self.random.usize(..ZONES) };
                (zone, self.sim.cluster().all(|it| it == role))
            }
            7..10 => (coordinator, vec![self.any(Role::coordinates)]),
            10 => (all, self.sim.cluster().all(Role::stores)),
            _ => (all, self.sim.cluster().all(|_| true)),
        };
        self.sim.count(name);
        victims
    }

    async fn strike(mut self, calls: u32) {
        if !self.lie_in_wait(calls).await {
            return;
        }
        let kinds = if self.config.shape == Shape::Solo { 12 } else { 27 };
        match self.random.u32(..kinds) {
            0..5 => self.crash().await,
            5..8 => self.pause().await,
            8 | 9 => self.break_a_disk().await,
            10 => self.shift_a_clock("clock jumps"),
            11 | 12 => self.slow_disks().await,
            13..17 => self.partition().await,
            17..22 => self.meddle().await,
            22 => self.reset_links(),
            23 if self.config.upheaval.loss.is_none() => self.roll_back_a_store().await,
            24 => self.oversleep().await,
            25 => self.strand_marks().await,
            _ => {
                let pid = self.any_storage_node();
                self.restart(pid).await;
            }
        }
    }

    async fn crash(&mut self) {
        let names = [
            "crashes of a node",
            "crashes of a zone",
            "crashes of a coordinator",
            "crashes of all",
        ];
        let (victims, death) =
            (self.victims(names), self.random.pick(&[Death::Killed, Death::PowerCut]));
        victims.iter().for_each(|&pid| self.sim.cluster().end(pid, death));
        self.last_a_while().await;
        for pid in victims {
            self.sim.cluster().start(pid);
            self.sim.sleep(self.random.between(ms(0), ms(30))).await;
        }
    }

    async fn pause(&mut self) {
        let names =
            ["pauses of a node", "pauses of a zone", "pauses of a coordinator", "pauses of all"];
        let (victims, at_once) = (self.victims(names), self.random.bool());
        victims.iter().for_each(|&pid| self.sim.cluster().pause(pid, at_once));
        self.last_a_while().await;
        victims.iter().for_each(|&pid| self.sim.cluster().resume(pid));
    }

    async fn oversleep(&mut self) {
        self.sim.count("coordinators woken after the ledger was cleaned");
        // With none left to work, no later transaction raises the ledger's floor for the sleepers.
        let mut sleepers = self.sim.cluster().all(Role::coordinates);
        sleepers.truncate(self.random.pick(&[1, usize::MAX]));
        sleepers.iter().for_each(|&pid| self.sim.cluster().pause(pid, self.random.bool()));
        self.outlast_the_ledger().await;
        sleepers.iter().for_each(|&pid| self.sim.cluster().resume(pid));
    }

    async fn break_a_disk(&mut self) {
        let pid = self.any_storage_node();
        if self.random.bool() {
            self.sim.count("failed syncs");
            self.sim.cluster().platter(pid).fails_next_sync = true;
            self.last_a_while().await;
            self.sim.cluster().platter(pid).fails_next_sync = false;
        } else {
            self.sim.count("full disks");
            self.sim.cluster().platter(pid).is_full = true;
            self.last_a_while().await;
            self.sim.cluster().platter(pid).is_full = false;
        }
    }

    /// Elections, snapshots and checkpoints then fall within a sync.
    async fn slow_disks(&mut self) {
        self.sim.count("slow disks");
        let all = self.sim.cluster().all(Role::stores);
        let victims = if self.random.bool() { all } else { vec![self.any_storage_node()] };
        for &pid in &victims {
            let extra = self.random.between(ms(0), self.config.settings.tick);
            self.sim.cluster().slow_disk(pid, extra);
        }
        self.last_a_while().await;
        victims.iter().for_each(|&pid| self.sim.cluster().slow_disk(pid, ms(0)));
    }

    /// It is always the same node's, since some replica has to be left to rebuild from.
    async fn roll_back_a_store(&mut self) {
        self.sim.count("stores rolled back");
        let pid = self.sim.cluster().all(Role::stores)[1];
        self.sim.cluster().end(pid, Death::PowerCut);
        self.sim.cluster().platter(pid).roll_back_store();
        self.last_a_while().await;
        self.sim.cluster().start(pid);
    }

    fn shift_a_clock(&mut self, name: &'static str) {
        self.sim.count(name);
        let (pid, limit) =
            (self.any(|_| true), self.random.pick(&[ms(100), ms(5_000), HOUR, HOUR]));
        self.sim.cluster().shift_clock(pid, self.random.offset(limit));
    }

    async fn partition(&mut self) {
        let mut others = self.sim.cluster().all(|_| true);
        self.random.shuffle(&mut others);
        let side = match self.random.u32(..4) {
            0 => others[..others.len() / 2].to_vec(),
            1 => vec![self.any(Role::coordinates)],
            _ => vec![self.any_storage_node()],
        };
        // Clients that still reach a leader which is cut off from its group may be told stale news.
        let spares_clients = self.random.one_in(3);
        let is_partial = self.random.one_in(3);
        others.retain(|pid| {
            let is_spared = spares_clients && !self.sim.cluster().role(*pid).stores();
            !(side.contains(pid) || is_spared || is_partial && self.random.bool())
        });
        let (outwards, inwards) =
            self.random.pick(&[(true, true), (true, true), (true, false), (false, true)]);
        self.sim.count(if outwards && inwards {
            "two-way partitions"
        } else {
            "one-way partitions"
        });
        let pairs = side.iter().flat_map(|&one| others.iter().map(move |&other| (one, other)));
        let ways: Vec<(Pid, Pid)> = (pairs.clone().filter(|_| outwards))
            .chain(pairs.map(|(one, other)| (other, one)).filter(|_| inwards))
            .collect();
        self.sim.cluster().note(format_args!("these ways are cut: {ways:?}"));
        ways.iter().for_each(|&(from, to)| self.sim.cluster().cut(from, to));
        self.last_a_while().await;
        ways.iter().for_each(|&(from, to)| self.sim.cluster().mend(from, to));
    }

    fn reset_links(&mut self) {
        let pid = self.any(|_| true);
        let peers = self.sim.cluster().pids();
        for peer in peers {
            if self.random.bool() {
                self.sim.count("connections reset");
                self.sim.cluster().reset(pid, peer);
            }
        }
    }

    async fn meddle(&mut self) {
        let (is_target, odds) = (self.random.pick(&KINDS), self.random.pick(&[2, 3, 10]));
        let longest =
            self.random.pick(&[self.config.pace(), ms(100), ms(300)]).min(self.config.silence);
        let (fates, mut random) =
            (self.random.pick(&[(0, 1), (1, 2), (2, 3), (0, 3)]), self.random.fork());
        let meddling = self.sim.cluster().meddle(move |_, _, message| {
            if !is_target(message) || !random.one_in(odds) {
                return Fate::Pass;
            }
            match random.u32(fates.0..fates.1) {
                0 => Fate::Lose,
                1 if !must_not_repeat(message) => Fate::Repeat(random.between(ms(0), longest)),
                _ => Fate::Delay(random.between(ms(0), longest)),
            }
        });
        self.sim.sleep(self.random.between(ms(0), ms(1_000) + 10 * self.config.pace())).await;
        self.sim.cluster().stop_meddling(meddling);
    }

    /// Keeps the news of commits from their marks for longer than the ledger keeps a record.
    async fn strand_marks(&mut self) {
        self.sim.count("marks stranded for longer than the ledger's retention");
        let meddling = self.sim.cluster().meddle(|_, _, message| match message {
            Message::Request { request: Request::Partition(_, request), .. } => match request {
                PartitionRequest::Finish { ending, .. } if *ending != Ending::Abort => Fate::Lose,
                PartitionRequest::Decide { verdict: sextant_protocol::Verdict::Abort, .. } => {
                    Fate::Lose
                }
                _ => Fate::Pass,
            },
            Message::Request {
                request: Request::Coordinator(CoordinatorRequest::Resume { .. }),
                ..
            } => Fate::Lose,
            _ => Fate::Pass,
        });
        self.outlast_the_ledger().await;
        self.sim.cluster().stop_meddling(meddling);
    }

    /// Returns whether the process drained in time.
    async fn restart(&mut self, pid: Pid) -> bool {
        self.sim.count("graceful restarts");
        self.sim.cluster().drain(pid);
        let limit = self.sim.now() + DRAIN_LIMIT;
        while self.sim.cluster().is_draining(pid) && self.sim.now() < limit {
            self.sim.sleep(ms(20)).await;
        }
        let has_drained = !self.sim.cluster().is_draining(pid);
        self.sim.cluster().end(pid, Death::Killed);
        self.sim.sleep(self.random.between(ms(200), ms(400))).await;
        self.sim.cluster().start(pid);
        has_drained
    }

    async fn restart_gracefully(mut self, calls: u32) -> Verdict {
        self.lie_in_wait(calls / 2).await;
        for _ in 0..self.random.u32(1..=3) {
            let has_two_routers = self.sim.cluster().all(Role::routes).len() > 1;
            let pid = match self.random.u32(..6) {
                0 if has_two_routers => self.any(Role::routes),
                1 | 2 => self.any(Role::coordinates),
                _ => self.any_storage_node(),
            };
            if !self.restart(pid).await {
                return Err(format!("{pid:?} had not drained after {DRAIN_LIMIT:?}"));
            }
            self.sim.sleep(ms(400)).await;
        }
        Ok(())
    }
}
