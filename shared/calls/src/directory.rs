//! Who is in reach, and who claims to lead what. These are hints: a node that does not lead says
//! so, and one that only thinks it does cannot get an answer confirmed.

use std::collections::{BTreeMap, BTreeSet};

use sextant_protocol::{Beacon, NodeId, PartitionId};

#[derive(Default)]
pub(crate) struct Directory {
    up: BTreeSet<NodeId>,
    draining: BTreeSet<NodeId>,
    leaders: BTreeMap<PartitionId, (NodeId, u64)>,
}

impl Directory {
    pub fn connect(&mut self, peer: NodeId) {
        self.up.insert(peer);
    }

    pub fn disconnect(&mut self, peer: NodeId) {
        self.up.remove(&peer);
        self.draining.remove(&peer);
        self.leaders.retain(|_, &mut (node, _)| node != peer);
    }

    /// Returns the partitions that have a new leader.
    pub fn hear(&mut self, peer: NodeId, beacon: &Beacon) -> Vec<PartitionId> {
        if beacon.draining {
            self.draining.insert(peer);
        } else {
            self.draining.remove(&peer);
        }
        self.leaders.retain(|&partition, &mut (node, term)| {
            node != peer || beacon.leads.contains(&(partition, term))
        });
        let mut changed = Vec::new();
        for &(partition, term) in &beacon.leads {
            if self.leaders.get(&partition).is_none_or(|&(_, known)| known < term) {
                self.leaders.insert(partition, (peer, term));
                changed.push(partition);
            }
        }
        changed
    }

    pub fn peers(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.up.iter().copied()
    }

    pub fn is_up(&self, peer: NodeId) -> bool {
        self.up.contains(&peer)
    }

    pub fn takes_work(&self, peer: NodeId) -> bool {
        self.is_up(peer) && !self.draining.contains(&peer)
    }

    pub fn leader(&self, partition: PartitionId) -> Option<NodeId> {
        self.leaders.get(&partition).map(|&(node, _)| node)
    }
}
