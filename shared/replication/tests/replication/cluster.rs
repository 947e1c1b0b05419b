//! Several nodes on one thread, a millisecond at a time.
//!
//! A node turns only when a packet arrives, after a sync or when it asked to be woken, so a missed
//! wake-up shows as a stall. Its sync ends a step after it began, so a crash can fall in between.

use std::collections::{BTreeMap, BTreeSet};
use std::task::{Context, Waker};
use std::time::Duration;

use bytes::Bytes;
use sextant_replication::{
    Fault, Group, GroupId, Leader, MemberId, Notice, Output, Replicas, RollCall, Round, Settings,
    Urgency, View,
};

use crate::fake_disk::FakeDisk;

pub const GROUP: GroupId = GroupId(0);

pub type Contents = BTreeMap<Vec<u8>, Bytes>;

#[derive(Default)]
pub struct Node {
    pub replicas: Option<Replicas>,
    pub disk: FakeDisk,
    pub notices: Vec<Notice>,
    /// The term of each group that it leads.
    pub terms: BTreeMap<GroupId, u64>,
    pub settled: BTreeMap<GroupId, Round>,
    pub confirmed: BTreeMap<GroupId, RollCall>,
    pub fault: Option<Fault>,
    pub is_paused: bool,
    /// Its syncs end only when it blocks on them.
    pub is_disk_slow: bool,
    pub ignores_hand_over: bool,
    inbox: Vec<(MemberId, Bytes)>,
}

pub struct Cluster {
    pub nodes: Vec<Node>,
    /// What a node is given when it starts.
    pub groups: Vec<Group>,
    pub settings: Settings,
    pub now: Duration,
    pub random: fastrand::Rng,
    /// Packets from the first to the second vanish, and neither is told.
    pub cuts: BTreeSet<(usize, usize)>,
    /// The share of packets that are lost, and again that are repeated late.
    pub noise_percent: u32,
    in_flight: BTreeMap<Duration, Vec<(usize, usize, Bytes)>>,
    /// Every packet that was sent, with its sender and receiver.
    pub trace: Vec<(usize, usize, Bytes)>,
}

pub fn tiny() -> Settings {
    Settings { write_behind_bytes: 4000, log_bytes: 8000, chunk_bytes: 500, ..Settings::default() }
}

pub fn contents(view: View) -> Contents {
    let mut contents = Contents::new();
    let mut visit = |key: &[u8], value| contents.insert(key.into(), value).is_none();
    view.scan(&[], &[0xFF; 20], true, &mut visit).unwrap();
    contents
}

pub fn scan(
    view: View,
    start: &[u8],
    end: &[u8],
    forward: bool,
    limit: usize,
) -> Vec<(Vec<u8>, Bytes)> {
    let mut rows = Vec::new();
    let mut visit = |key: &[u8], value| {
        // A visitor may read, too.
        assert_eq!(view.get(key).unwrap().as_ref(), Some(&value));
        rows.push((key.to_vec(), value));
        rows.len() < limit
    };
    view.scan(start, end, forward, &mut visit).unwrap();
    rows
}

impl Cluster {
    /// Group `g` prefers node `g`, and then the following ones.
    pub fn new(nodes: usize, groups: usize, settings: Settings, seed: u64) -> Cluster {
        let group = |g: usize| Group {
            id: GroupId(g as u32),
            members: (g..g + nodes).map(|n| MemberId((n % nodes) as u64)).collect(),
            founders: Vec::new(),
        };
        let mut cluster = Cluster {
            nodes: (0..nodes).map(|_| Node::default()).collect(),
            groups: (0..groups).map(group).collect(),
            settings: Settings { founding_ticks: 0, ..settings },
            now: Duration::ZERO,
            random: fastrand::Rng::with_seed(seed),
            cuts: BTreeSet::new(),
            noise_percent: 0,
            in_flight: BTreeMap::new(),
            trace: Vec::new(),
        };
        (0..nodes).for_each(|n| cluster.start(n).unwrap());
        cluster
    }

    /// Six nodes with one group, which node 0 leads.
    pub fn of_six(settings: Settings) -> Cluster {
        let mut cluster = Cluster::new(6, 1, settings, 1);
        cluster.run_until("a leader", 100, |cluster| cluster.leaders(GROUP) == [0]);
        cluster
    }

    pub fn start(&mut self, n: usize) -> Result<(), Fault> {
        let (me, seed, disk) = (MemberId(n as u64), self.random.u64(..), self.nodes[n].disk.disk());
        let (groups, settings) = (self.groups.clone(), self.settings.clone());
        let mut replicas = Replicas::open(me, groups, settings, disk, seed, self.now)?;
        for (other, node) in self.nodes.iter_mut().enumerate() {
            if let Some(theirs) = &mut node.replicas {
                theirs.link_up(me);
                replicas.link_up(MemberId(other as u64));
            }
        }
        self.nodes[n].replicas = Some(replicas);
        Ok(())
    }

    pub fn crash(&mut self, n: usize) {
        let disk = self.nodes[n].disk.clone();
        disk.lose_power(&mut self.random);
        self.nodes[n] = Node { disk, ..Node::default() };
        for replicas in self.nodes.iter_mut().filter_map(|node| node.replicas.as_mut()) {
            replicas.link_down(MemberId(n as u64));
        }
    }

    pub fn isolate(&mut self, n: usize) {
        self.cuts.extend((0..self.nodes.len()).flat_map(|other| [(n, other), (other, n)]));
    }

    pub fn step(&mut self) {
        self.now += Duration::from_millis(1);
        for (from, to, packet) in self.in_flight.remove(&self.now).unwrap_or_default() {
            if self.nodes[to].replicas.is_some() && !self.cuts.contains(&(from, to)) {
                self.nodes[to].inbox.push((MemberId(from as u64), packet));
            }
        }
        for from in 0..self.nodes.len() {
            // A sync may take several turns.
            let is_late = self.random.u32(..100) < 2 * self.noise_percent;
            let node = &mut self.nodes[from];
            let packets = node.step(self.now, is_late).unwrap_or_else(|fault| {
                node.fault = Some(fault);
                Vec::new()
            });
            for (to, packet) in packets {
                self.send(from, to.0 as usize, packet);
            }
        }
    }

    fn send(&mut self, from: usize, to: usize, packet: Bytes) {
        for (delay_ms, if_noisy) in [(1, false), (self.random.u64(2..400), true)] {
            if (self.random.u32(..100) < self.noise_percent) == if_noisy {
                let at = self.now + Duration::from_millis(delay_ms);
                self.in_flight.entry(at).or_default().push((from, to, packet.clone()));
            }
        }
        self.trace.push((from, to, packet));
    }

    pub fn run(&mut self, ms: u64) {
        (0..ms).for_each(|_| self.step());
    }

    #[track_caller]
    pub fn run_until(&mut self, what: &str, ms: u64, is_done: impl Fn(&Cluster) -> bool) {
        for _ in 0..ms {
            if is_done(self) {
                return;
            }
            self.step();
        }
        let replicas = self.nodes.iter().map(|node| node.replicas.as_ref().map(Replicas::status));
        panic!("waited {ms} ms for {what}: {:?}", replicas.collect::<Vec<_>>());
    }

    pub fn replicas(&mut self, n: usize) -> &mut Replicas {
        self.nodes[n].replicas.as_mut().unwrap()
    }

    pub fn leaders(&self, group: GroupId) -> Vec<usize> {
        (0..self.nodes.len()).filter(|n| self.nodes[*n].terms.contains_key(&group)).collect()
    }

    pub fn leader(&mut self, n: usize, group: GroupId) -> Option<Leader<'_>> {
        let node = &mut self.nodes[n];
        node.replicas.as_mut()?.leader(group, *node.terms.get(&group)?)
    }

    pub fn put(&mut self, n: usize, key: &str, value: &str) -> Round {
        let mut leader = self.leader(n, GROUP).unwrap();
        leader.put(key.to_owned().into(), value.to_owned().into());
        leader.barrier(Urgency::Now)
    }

    pub fn has_settled(&self, n: usize, round: Round) -> bool {
        self.nodes[n].settled.get(&GROUP) >= Some(&round)
    }

    pub fn is_confirmed(&self, n: usize, roll_call: RollCall) -> bool {
        self.nodes[n].confirmed.get(&GROUP) >= Some(&roll_call)
    }

    #[track_caller]
    pub fn settle(&mut self, n: usize, round: Round) {
        self.run_until("a round to settle", 500, |cluster| cluster.has_settled(n, round));
    }

    #[track_caller]
    pub fn write(&mut self, n: usize, key: &str, value: &str) {
        let round = self.put(n, key, value);
        self.settle(n, round);
    }

    pub fn applied(&self, n: usize, group: GroupId) -> Option<Contents> {
        self.nodes[n].replicas.as_ref()?.applied(group).map(contents)
    }

    /// Waits until every running node holds the same.
    #[track_caller]
    pub fn converge(&mut self, group: GroupId) -> Contents {
        let running = |cluster: &Cluster| {
            (0..cluster.nodes.len())
                .filter(|n| cluster.nodes[*n].replicas.is_some())
                .collect::<Vec<_>>()
        };
        self.run_until("the replicas to agree", 20_000, |cluster| {
            let status = |n: usize| cluster.nodes[n].replicas.as_ref().unwrap().status();
            let applied = |n: usize| status(n)[group.0 as usize].applied;
            let &[leader] = &cluster.leaders(group)[..] else { return false };
            running(cluster).into_iter().all(|n| applied(n) == applied(leader))
        });
        let all: Vec<_> = running(self).iter().map(|n| self.applied(*n, group).unwrap()).collect();
        assert!(all.iter().all(|contents| *contents == all[0]), "{all:?}");
        all[0].clone()
    }
}

impl Node {
    fn step(&mut self, now: Duration, is_late: bool) -> Result<Vec<(MemberId, Bytes)>, Fault> {
        let Some(replicas) = self.replicas.as_mut().filter(|_| !self.is_paused) else {
            return Ok(Vec::new());
        };
        if !is_late {
            self.disk.work();
        }
        if !is_late && !self.is_disk_slow {
            let _ = replicas.poll_sync(&mut Context::from_waker(Waker::noop()))?;
        }
        for (from, packet) in self.inbox.drain(..) {
            replicas.receive(from, packet)?;
        }
        let mut output = Output::default();
        if replicas.wake_at() <= now {
            replicas.turn(now, &mut output)?;
        }
        for notice in &output.notices {
            match *notice {
                Notice::Leading { group, term } => {
                    assert!(self.terms.insert(group, term).is_none())
                }
                Notice::Deposed { group } => assert!(self.terms.remove(&group).is_some()),
                Notice::Settled { group, round } => {
                    assert!(self.terms.contains_key(&group));
                    assert!(self.settled.insert(group, round) < Some(round));
                }
                Notice::Confirmed { group, roll_call } => {
                    assert!(self.terms.contains_key(&group));
                    assert!(self.confirmed.insert(group, roll_call) < Some(roll_call));
                }
                Notice::HandOverWanted { .. } if self.ignores_hand_over => {}
                Notice::HandOverWanted { group } => replicas.hand_over(group),
            }
        }
        replicas.begin_sync();
        self.notices.extend(output.notices);
        Ok(output.packets)
    }
}
