//! The partition map: which hashes a partition owns, and which nodes hold its replicas.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// The address of a process. Storage nodes and coordinators take theirs from the configuration.
/// Nobody dials a router or an admin command, so those draw one at random.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u64);

/// A Raft group: the catalog, or one range of hashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId(pub u32);

impl PartitionId {
    pub const CATALOG: PartitionId = PartitionId(0);
}

/// The catalog stores it, and every process passes on the newest version that it has seen. One that
/// is out of date is harmless: a partition refuses a request that was routed by another range.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// Zero for the layout that a configuration implies, which only serves to found a cluster.
    pub version: u64,
    pub nodes: BTreeMap<NodeId, Node>,
    /// The first hash of each data partition, ascending from zero.
    ranges: Vec<(u32, PartitionId)>,
    /// Every Raft group: the catalog, the partitions, and the one that a split is filling.
    pub placements: BTreeMap<PartitionId, Placement>,
    /// One runs at a time.
    pub split: Option<Split>,
    /// The widest partition is split until there are this many.
    pub wanted_partitions: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    /// `HOST:PORT`.
    pub address: String,
    /// None for a coordinator.
    pub zone: Option<String>,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    Active,
    /// It has been out of reach for so long that others take its replicas, if its zone has others.
    Dead,
    /// It is dropped from the layout once no group counts it as a member.
    Leaving,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// Where the replicas should be, in the order in which they should lead.
    pub nodes: Vec<NodeId>,
    /// The voters that a group made by a split starts with, as replication names them.
    pub founders: Vec<u64>,
}

/// `parent` is giving its hashes from `at` up to `child`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Split {
    pub parent: PartitionId,
    pub child: PartitionId,
    pub at: u32,
}

/// With three zones this makes six replicas, of which a zone's loss leaves a quorum of four.
pub const REPLICAS_PER_ZONE: usize = 2;

pub const MAX_PARTITIONS: u32 = 4_096;

impl Layout {
    /// Cuts the hashes into equal ranges, and gives each two replicas in every zone. Nodes and zones
    /// are named by their numbers, and have no address yet.
    ///
    /// # Panics
    /// If there is no partition, or a zone has no node.
    pub fn new(partitions: u32, zones: &[Vec<NodeId>], coordinators: Vec<NodeId>) -> Layout {
        assert!(partitions > 0 && !zones.is_empty() && zones.iter().all(|zone| !zone.is_empty()));
        let start = |index: u32| ((u64::from(index) << 32) / u64::from(partitions)) as u32;
        let storage = (zones.iter().enumerate())
            .flat_map(|(zone, nodes)| nodes.iter().map(move |&id| (id, Some(zone.to_string()))));
        let node = |(id, zone): (NodeId, Option<String>)| {
            let (name, address) = (id.0.to_string(), String::new());
            (id, Node { name, address, zone, standing: Standing::Active })
        };
        let placement = |id| Placement { nodes: place(id, zones), founders: Vec::new() };
        Layout {
            version: 0,
            nodes: storage.chain(coordinators.into_iter().map(|id| (id, None))).map(node).collect(),
            ranges: (0..partitions).map(|index| (start(index), PartitionId(index + 1))).collect(),
            placements: (0..=partitions).map(|id| (PartitionId(id), placement(id))).collect(),
            split: None,
            wanted_partitions: partitions,
        }
    }

    /// One node with one partition. Every transaction is then a local operation.
    pub fn solo(storage: NodeId, coordinator: NodeId) -> Layout {
        Layout::new(1, &[vec![storage]], vec![coordinator])
    }

    pub fn partition_of(&self, hash: u32) -> PartitionId {
        self.ranges[self.ranges.partition_point(|&(start, _)| start <= hash) - 1].1
    }

    /// The partitions that hold items, in the order of their hashes.
    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, RangeInclusive<u32>)> + '_ {
        self.ranges.iter().enumerate().map(|(index, &(start, id))| {
            (id, start..=self.ranges.get(index + 1).map_or(u32::MAX, |&(next, _)| next - 1))
        })
    }

    pub fn hashes(&self, partition: PartitionId) -> Option<RangeInclusive<u32>> {
        self.partitions().find(|&(id, _)| id == partition).map(|(_, hashes)| hashes)
    }

    /// Every Raft group with its nodes, the catalog included.
    pub fn groups(&self) -> impl Iterator<Item = (PartitionId, &[NodeId])> {
        self.placements.iter().map(|(&id, placement)| (id, placement.nodes.as_slice()))
    }

    /// No group has had this id or a higher one.
    pub fn next_group(&self) -> PartitionId {
        PartitionId(self.placements.keys().next_back().map_or(0, |last| last.0 + 1))
    }

    pub fn replicas(&self, partition: PartitionId) -> &[NodeId] {
        self.placements.get(&partition).map_or(&[], |placement| &placement.nodes)
    }

    pub fn storage_nodes(&self) -> Vec<NodeId> {
        self.nodes.iter().filter(|(_, node)| node.zone.is_some()).map(|(&id, _)| id).collect()
    }

    pub fn coordinators(&self) -> Vec<NodeId> {
        self.nodes.iter().filter(|(_, node)| node.zone.is_none()).map(|(&id, _)| id).collect()
    }

    pub fn find_node(&self, name: &str) -> Option<NodeId> {
        self.nodes.iter().find(|(_, node)| node.name == name).map(|(&id, _)| id)
    }

    /// Routes the upper part of the parent's hashes to the child.
    pub fn end_split(&mut self) {
        if let Some(Split { child, at, .. }) = self.split.take() {
            self.ranges.insert(self.ranges.partition_point(|&(start, _)| start < at), (at, child));
        }
    }
}

/// Successive groups start in successive zones and then at successive nodes, which spreads both
/// replicas and first choices of leader evenly.
fn place(group: u32, zones: &[Vec<NodeId>]) -> Vec<NodeId> {
    let (first_zone, first_node) = (group as usize % zones.len(), group as usize / zones.len());
    let mut nodes = Vec::new();
    for rank in 0..REPLICAS_PER_ZONE {
        for step in 0..zones.len() {
            let zone = &zones[(first_zone + step) % zones.len()];
            if rank < zone.len() {
                nodes.push(zone[(first_node + rank) % zone.len()]);
            }
        }
    }
    nodes
}
