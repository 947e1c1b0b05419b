//! From the nodes' answers to two tables and a verdict in words.

use std::collections::BTreeMap;

use indicatif::HumanBytes;
use serde::Serialize;
use sextant_protocol::{NodeId, PartitionId, ReplicaStatus, Standing};

use crate::admin::{self, Survey};
use crate::config::{Cluster, NodeEntry};

const NOTABLE_CLOCK_OFFSET_MICROS: i64 = 500_000;

#[derive(Serialize)]
pub struct Report {
    pub healthy: bool,
    cluster: String,
    /// Each of these makes the cluster unhealthy.
    problems: Vec<String>,
    warnings: Vec<String>,
    skew: Skew,
    nodes: Vec<Node>,
    partitions: Vec<Partition>,
}

#[derive(Serialize)]
struct Skew {
    /// In bytes.
    largest: Option<Extreme>,
    /// In items a second.
    busiest: Option<Extreme>,
}

#[derive(Serialize)]
struct Extreme {
    partition: u32,
    value: u64,
    times_the_mean: f64,
}

#[derive(Serialize)]
struct Node {
    name: String,
    role: &'static str,
    zone: Option<String>,
    address: String,
    up: bool,
    leaving: bool,
    replicas: usize,
    leads: usize,
    /// In log entries, of its replica that is furthest behind.
    lag: u64,
    clock_offset_micros: Option<i64>,
}

#[derive(Serialize)]
struct Partition {
    /// Zero is the catalog.
    id: u32,
    leader: Option<String>,
    term: u64,
    committed: u64,
    marks: u64,
    unfinished_transactions: u64,
    bytes: u64,
    items_per_second: u64,
    /// The voters that answer. During a move, some may be on nodes that are not listed below.
    voters: usize,
    is_moving: bool,
    replicas: Vec<Replica>,
}

#[derive(Serialize)]
struct Replica {
    node: String,
    state: State,
    scrub_failures: u32,
    lag: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Current,
    Behind,
    Rebuilding,
    Missing,
    Unreachable,
}

impl Extreme {
    fn of(partitions: &[Partition], value: fn(&Partition) -> u64) -> Option<Extreme> {
        let top = partitions.iter().max_by_key(|it| value(it)).filter(|it| value(it) > 0)?;
        // The catalog does not count.
        let mean = partitions.iter().map(value).sum::<u64>() as f64 / (partitions.len() - 1) as f64;
        Some(Extreme {
            partition: top.id,
            value: value(top),
            times_the_mean: value(top) as f64 / mean,
        })
    }

    fn text(&self, title: &str, amount: String) -> String {
        let Extreme { partition, times_the_mean, .. } = self;
        format!("{title}: partition {partition} with {amount}, {times_the_mean:.1} times the mean.")
    }
}

impl Partition {
    fn new(id: PartitionId, first: &Survey, latest: &Survey) -> Partition {
        let (nodes, leader) = (latest.layout.replicas(id), latest.leader(id));
        let goal = first.replicas(id).filter(|(_, it)| it.votes).map(|(_, it)| it.committed).max();
        let goal = goal.unwrap_or(0);
        let replicas = nodes.iter().map(|&node| {
            let status = latest.replica(node, id);
            let lag = status.map_or(0, |it| goal.saturating_sub(it.applied));
            let state = match status {
                None if latest.up.contains(&node) => State::Missing,
                None => State::Unreachable,
                Some(it) if it.receiving_snapshot || !it.votes => State::Rebuilding,
                Some(it) if lag > 0 || leader.is_some_and(|(_, leads)| it.term < leads.term) => {
                    State::Behind
                }
                Some(_) => State::Current,
            };
            let scrub_failures = status.map_or(0, |it| it.scrub_failures);
            Replica { node: latest.name(node), state, scrub_failures, lag }
        });
        let of_leader = |field: fn(&ReplicaStatus) -> u64| leader.map_or(0, |(_, it)| field(it));
        Partition {
            id: id.0,
            leader: leader.map(|(node, _)| latest.name(node)),
            term: of_leader(|it| it.term),
            committed: of_leader(|it| it.committed),
            marks: of_leader(|it| it.marks),
            unfinished_transactions: of_leader(|it| it.unfinished_transactions),
            bytes: of_leader(|it| it.load.usage.bytes),
            items_per_second: of_leader(|it| it.load.items_per_second),
            voters: latest.replicas(id).filter(|(_, it)| it.votes).count(),
            is_moving: leader.is_some_and(|(_, it)| !it.is_placed),
            replicas: replicas.collect(),
        }
    }

    fn label(&self) -> String {
        admin::label(PartitionId(self.id))
    }

    fn count(&self, counts: impl Fn(State) -> bool) -> usize {
        self.replicas.iter().filter(|replica| counts(replica.state)).count()
    }
}

impl Report {
    pub fn new(cluster: &Cluster, first: &Survey, latest: &Survey) -> Report {
        let layout = &latest.layout;
        let partitions: Vec<_> =
            layout.groups().map(|(id, _)| Partition::new(id, first, latest)).collect();
        let node = |id: NodeId| {
            let node = &layout.nodes[&id];
            let (name, listed) = (node.name.as_str(), cluster.layout.nodes.get(&id));
            let replicas =
                || partitions.iter().flat_map(|it| &it.replicas).filter(|it| it.node == name);
            Node {
                name: name.into(),
                role: if node.zone.is_some() { "storage" } else { "coordinator" },
                zone: node.zone.clone(),
                address: listed.filter(|it| it.name == name).unwrap_or(node).address.clone(),
                up: latest.up.contains(&id),
                leaving: node.standing == Standing::Leaving,
                replicas: replicas().count(),
                leads: partitions.iter().filter(|it| it.leader.as_deref() == Some(name)).count(),
                lag: replicas().map(|it| it.lag).max().unwrap_or(0),
                clock_offset_micros: latest.statuses.get(&id).map(|it| it.clock_offset_micros),
            }
        };
        let nodes =
            layout.storage_nodes().into_iter().chain(layout.coordinators()).map(node).collect();
        let skew = Skew {
            largest: Extreme::of(&partitions, |it| it.bytes),
            busiest: Extreme::of(&partitions, |it| it.items_per_second),
        };
        let mut warnings = Vec::new();
        let is_unknown = |entry: &&NodeEntry| layout.find_node(entry.name()).is_none();
        for name in cluster.file.nodes().filter(is_unknown).map(NodeEntry::name) {
            warnings.push(format!("{name} is in the configuration but not in the cluster."));
        }
        warnings
            .extend(layout.split.map(|it| format!("Partition {} is being split.", it.parent.0)));
        let (cluster, problems) = (cluster.file.cluster.clone(), Vec::new());
        let mut report =
            Report { healthy: false, cluster, problems, warnings, skew, nodes, partitions };
        report.judge_partitions();
        report.judge_nodes();
        report.healthy = report.problems.is_empty();
        report
    }

    /// Whether waiting a little longer could not change the verdict.
    pub fn is_settled(&self) -> bool {
        let is_passing = |state| !matches!(state, State::Current | State::Unreachable);
        let settled =
            |it: &Partition| it.leader.is_some() && !it.is_moving && it.count(is_passing) == 0;
        self.partitions.iter().all(settled)
    }

    /// Partitions with the same trouble share a sentence.
    fn judge_partitions(&mut self) {
        let mut troubles: BTreeMap<(State, String), Vec<String>> = BTreeMap::new();
        for partition in &self.partitions {
            let mut note = |state, trouble| {
                troubles.entry((state, trouble)).or_default().push(partition.label());
            };
            let all = partition.replicas.len();
            let (in_reach, quorum) = (partition.voters, all / 2 + 1);
            if in_reach < quorum {
                let count = format!("{in_reach} of {all} replicas answer and {quorum} are needed");
                note(State::Current, format!("There is no quorum, as {count}, so writes fail"));
            } else if partition.leader.is_none() {
                note(State::Current, "There is no leader yet".into());
            } else if partition.is_moving {
                note(State::Current, "The members are changing".into());
            }
            for Replica { node, state, scrub_failures, .. } in &partition.replicas {
                if *scrub_failures > 0 {
                    self.warnings.push(format!(
                        "Scrubbing found that partition {} differed on {node}, and had it rebuilt. \
                         Check that node's disk and memory.",
                        partition.label()
                    ));
                }
                match state {
                    State::Behind => note(*state, format!("{node} is behind its leader")),
                    State::Rebuilding => note(*state, format!("{node} is copying its replica")),
                    State::Missing => note(*state, format!("{node} has no replica")),
                    State::Current | State::Unreachable => {}
                }
            }
        }
        for ((_, trouble), labels) in troubles {
            let place = admin::partitions(&labels, self.partitions.len());
            self.problems.push(format!("{trouble} in {place}."));
        }
    }

    fn judge_nodes(&mut self) {
        for Node { name, address, up, replicas, leaving, clock_offset_micros, .. } in &self.nodes {
            if !up {
                let list = if *replicas > 0 { &mut self.problems } else { &mut self.warnings };
                list.push(format!("{name} does not answer at {address}."));
            }
            self.warnings.extend(leaving.then(|| format!("{name} is leaving.")));
            let offset = clock_offset_micros.unwrap_or(0);
            if offset.abs() > NOTABLE_CLOCK_OFFSET_MICROS {
                let (by, way) = (offset.abs() / 1000, if offset > 0 { "slow" } else { "fast" });
                self.warnings.push(format!("The clock of {name} is {by} ms {way}."));
            }
        }
        if !self.nodes.iter().any(|node| node.role == "coordinator" && node.up) {
            self.problems.push("No coordinator answers, so transactions fail.".into());
        }
    }

    pub fn text(&self) -> String {
        let or_dash = |text: Option<String>| text.unwrap_or("-".into());
        let nodes = self.nodes.iter().map(|node| {
            let if_known = |count: String| or_dash(node.clock_offset_micros.map(|_| count));
            [
                node.name.clone(),
                or_dash(node.zone.clone()),
                node.address.clone(),
                if node.up { "up" } else { "DOWN" }.into(),
                or_dash(node.zone.as_ref().map(|_| node.replicas.to_string())),
                if_known(node.leads.to_string()),
                if_known(node.lag.to_string()),
            ]
        });
        let partitions = self.partitions.iter().map(|it| {
            [
                it.label(),
                or_dash(it.leader.clone()),
                it.term.to_string(),
                it.committed.to_string(),
                format!("{}/{}", it.count(|is| is == State::Current), it.replicas.len()),
                it.marks.to_string(),
                HumanBytes(it.bytes).to_string(),
                it.items_per_second.to_string(),
            ]
        });
        let (Skew { largest, busiest }, mut verdict) = (&self.skew, Vec::new());
        verdict
            .extend(largest.iter().map(|it| it.text("Largest", HumanBytes(it.value).to_string())));
        verdict.extend(
            busiest.iter().map(|it| it.text("Busiest", format!("{} items a second", it.value))),
        );
        verdict.extend(self.problems.iter().map(|it| format!("Problem: {it}")));
        verdict.extend(self.warnings.iter().map(|it| format!("Warning: {it}")));
        verdict.extend(
            self.healthy.then(|| "Every partition has all its replicas, caught up.".into()),
        );
        [
            table(["NODE", "ZONE", "ADDRESS", "STATE", "REPLICAS", "LEADS", "LAG"], nodes),
            table(
                [
                    "PARTITION",
                    "LEADER",
                    "TERM",
                    "COMMITTED",
                    "CAUGHT UP",
                    "MARKS",
                    "SIZE",
                    "ITEMS/S",
                ],
                partitions,
            ),
            verdict.join("\n"),
        ]
        .join("\n\n")
    }
}

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let line = |row: &[String; N]| {
        let padded = (0..N).map(|at| format!("{:1$}", row[at], width(at).unwrap_or(0) + 2));
        padded.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
