//! From the nodes' answers to two tables and a verdict in words.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use sextant_protocol::{NodeId, PartitionId, ReplicaStatus};

use crate::config::{Cluster, NodeEntry};
use crate::survey::Statuses;

const NOTABLE_CLOCK_OFFSET_MICROS: i64 = 500_000;

#[derive(Serialize)]
pub struct Report {
    pub healthy: bool,
    cluster: String,
    /// Each of these makes the cluster unhealthy.
    problems: Vec<String>,
    warnings: Vec<String>,
    nodes: Vec<Node>,
    partitions: Vec<Partition>,
}

#[derive(Serialize)]
struct Node {
    name: String,
    role: &'static str,
    zone: Option<String>,
    address: String,
    up: bool,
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
    replicas: Vec<Replica>,
}

#[derive(Serialize)]
struct Replica {
    node: String,
    state: State,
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

fn replica(statuses: &Statuses, node: NodeId, partition: PartitionId) -> Option<&ReplicaStatus> {
    statuses.get(&node)?.replicas.iter().find(|replica| replica.partition == partition)
}

impl Partition {
    fn new(cluster: &Cluster, id: PartitionId, first: &Statuses, latest: &Statuses) -> Partition {
        let nodes = cluster.layout.replicas(id);
        let name = |node| {
            let entry = cluster.file.storage.iter().find(|entry| entry.node() == node);
            entry.expect("the layout comes from these entries").name().to_owned()
        };
        let heard = || nodes.iter().filter_map(|&node| Some((node, replica(latest, node, id)?)));
        let leader = heard().filter(|(_, it)| it.leads).max_by_key(|(_, it)| it.term);
        let earlier = nodes.iter().filter_map(|&node| replica(first, node, id));
        let goal = earlier.map(|it| it.committed).max().unwrap_or(0);
        let replicas = nodes.iter().map(|&node| {
            let status = replica(latest, node, id);
            let lag = status.map_or(0, |it| goal.saturating_sub(it.applied));
            let state = match status {
                None if latest.contains_key(&node) => State::Missing,
                None => State::Unreachable,
                Some(it) if it.receiving_snapshot => State::Rebuilding,
                Some(it) if lag > 0 || leader.is_some_and(|(_, leads)| it.term < leads.term) => {
                    State::Behind
                }
                Some(_) => State::Current,
            };
            Replica { node: name(node), state, lag }
        });
        let of_leader = |field: fn(&ReplicaStatus) -> u64| leader.map_or(0, |(_, it)| field(it));
        Partition {
            id: id.0,
            leader: leader.map(|(node, _)| name(node)),
            term: of_leader(|it| it.term),
            committed: of_leader(|it| it.committed),
            marks: of_leader(|it| it.marks),
            unfinished_transactions: of_leader(|it| it.unfinished_transactions),
            replicas: replicas.collect(),
        }
    }

    fn label(&self) -> String {
        if PartitionId(self.id) == PartitionId::CATALOG {
            "catalog".into()
        } else {
            self.id.to_string()
        }
    }

    fn count(&self, counts: impl Fn(State) -> bool) -> usize {
        self.replicas.iter().filter(|replica| counts(replica.state)).count()
    }
}

impl Report {
    pub fn new(
        cluster: &Cluster,
        up: &BTreeSet<NodeId>,
        first: &Statuses,
        latest: &Statuses,
    ) -> Report {
        let groups = cluster.layout.groups();
        let partitions: Vec<_> =
            groups.map(|(id, _)| Partition::new(cluster, id, first, latest)).collect();
        let node = |role, entry: &NodeEntry, up| {
            let name = entry.name();
            let replicas = partitions.iter().flat_map(|partition| &partition.replicas);
            Node {
                name: name.into(),
                role,
                zone: entry.zone.clone(),
                address: entry.address.get_ref().clone().into(),
                up,
                leads: partitions.iter().filter(|it| it.leader.as_deref() == Some(name)).count(),
                lag: replicas.filter(|it| it.node == name).map(|it| it.lag).max().unwrap_or(0),
                clock_offset_micros: latest.get(&entry.node()).map(|it| it.clock_offset_micros),
            }
        };
        let (storage, coordinators) =
            (cluster.file.storage.iter(), cluster.file.coordinator.iter());
        let nodes = storage
            .map(|entry| node("storage", entry, latest.contains_key(&entry.node())))
            .chain(coordinators.map(|entry| node("coordinator", entry, up.contains(&entry.node()))))
            .collect();
        let (cluster, problems, warnings) = (cluster.file.cluster.clone(), Vec::new(), Vec::new());
        let mut report = Report { healthy: false, cluster, problems, warnings, nodes, partitions };
        report.judge_partitions();
        report.judge_nodes();
        report.healthy = report.problems.is_empty();
        report
    }

    /// Whether waiting a little longer could not change the verdict.
    pub fn is_settled(&self) -> bool {
        let settled =
            |it: &Partition| it.leader.is_some() && it.count(|is| is == State::Behind) == 0;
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
            let (in_reach, quorum) = (partition.count(|is| is < State::Missing), all / 2 + 1);
            if in_reach < quorum {
                let count = format!("{in_reach} of {all} replicas answer and {quorum} are needed");
                note(State::Current, format!("There is no quorum, as {count}, so writes fail"));
            } else if partition.leader.is_none() {
                note(State::Current, "There is no leader yet".into());
            }
            for Replica { node, state, .. } in &partition.replicas {
                match state {
                    State::Behind => note(*state, format!("{node} is behind its leader")),
                    State::Rebuilding => note(*state, format!("{node} is copying a snapshot")),
                    State::Missing => note(*state, format!("{node} has no replica")),
                    State::Current | State::Unreachable => {}
                }
            }
        }
        for ((_, trouble), labels) in troubles {
            self.problems.push(match labels.len() {
                count if count == self.partitions.len() => format!("{trouble} in every partition."),
                1 => format!("{trouble} in partition {}.", labels[0]),
                _ => format!("{trouble} in partitions {}.", labels.join(", ")),
            });
        }
    }

    fn judge_nodes(&mut self) {
        for Node { name, role, address, up, clock_offset_micros, .. } in &self.nodes {
            if !up {
                let list = if *role == "storage" { &mut self.problems } else { &mut self.warnings };
                list.push(format!("{name} does not answer at {address}."));
            }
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
            ]
        });
        let mut verdict: Vec<_> = self.problems.iter().map(|it| format!("Problem: {it}")).collect();
        verdict.extend(self.warnings.iter().map(|it| format!("Warning: {it}")));
        verdict.extend(
            self.healthy.then(|| "Every partition has all its replicas, caught up.".into()),
        );
        [
            table(["NODE", "ZONE", "ADDRESS", "STATE", "LEADS", "LAG"], nodes),
            table(["PARTITION", "LEADER", "TERM", "COMMITTED", "CAUGHT UP", "MARKS"], partitions),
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
