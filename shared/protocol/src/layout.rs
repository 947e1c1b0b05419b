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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// The first hash of each data partition, ascending from zero.
    ranges: Vec<(u32, PartitionId)>,
    /// Each group's nodes, in the order in which they should lead it.
    replicas: BTreeMap<PartitionId, Vec<NodeId>>,
    coordinators: Vec<NodeId>,
}

/// With three zones this makes six replicas, of which a zone's loss leaves a quorum of four.
pub const REPLICAS_PER_ZONE: usize = 2;

impl Layout {
    /// Cuts the hashes into equal ranges, and gives each two replicas in every zone.
    ///
    /// # Panics
    /// If there is no partition, or a zone has no node.
    pub fn new(partitions: u32, zones: &[Vec<NodeId>], coordinators: Vec<NodeId>) -> Layout {
        assert!(partitions > 0 && !zones.is_empty() && zones.iter().all(|zone| !zone.is_empty()));
        let start = |index: u32| ((u64::from(index) << 32) / u64::from(partitions)) as u32;
        Layout {
            ranges: (0..partitions).map(|index| (start(index), PartitionId(index + 1))).collect(),
            replicas: (0..=partitions).map(|id| (PartitionId(id), place(id, zones))).collect(),
            coordinators,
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

    /// Every Raft group with its nodes, the catalog included.
    pub fn groups(&self) -> impl Iterator<Item = (PartitionId, &[NodeId])> {
        self.replicas.iter().map(|(&id, nodes)| (id, nodes.as_slice()))
    }

    pub fn replicas(&self, partition: PartitionId) -> &[NodeId] {
        self.replicas.get(&partition).map_or(&[], Vec::as_slice)
    }

    pub fn storage_nodes(&self) -> Vec<NodeId> {
        let mut nodes: Vec<NodeId> = self.replicas.values().flatten().copied().collect();
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    pub fn coordinators(&self) -> &[NodeId] {
        &self.coordinators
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
