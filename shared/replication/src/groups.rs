//! The replicas that a node holds, and what it remembers of those that it has given up.
//!
//! Whatever touches a replica marks it as active, and it stays so until it has nothing left to do.
//! Between ticks only the active ones are looked at, so idle groups cost a busy node nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::node::Node;
use crate::recovery::Record;
use crate::replica::Replica;
use crate::{Change, Fault, GroupId, Notice};

/// What is left of a replica that was removed, so that no stray message brings it back as it was.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Tombstone {
    /// Only a membership that is later than this can have it as a member again.
    pub version: (u32, u64),
    pub term: u64,
    pub vote: u64,
}

#[derive(Default)]
pub(crate) struct Groups {
    held: BTreeMap<GroupId, Box<Replica>>,
    active: BTreeSet<GroupId>,
    pub tombstones: BTreeMap<GroupId, Tombstone>,
    unsynced_tombstones: Vec<Change>,
    /// The sum of the replicas' backlogs, in their tables and in the log.
    pub backlog_bytes: (usize, usize),
}

impl Groups {
    pub fn get(&self, group: GroupId) -> Option<&Replica> {
        self.held.get(&group).map(|replica| &**replica)
    }

    pub fn get_mut(&mut self, group: GroupId) -> Option<&mut Replica> {
        let replica = self.held.get_mut(&group)?;
        self.active.insert(group);
        Some(replica)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Replica> {
        self.held.values().map(|replica| &**replica)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Replica> {
        self.active.extend(self.held.keys());
        self.held.values_mut().map(|replica| &mut **replica)
    }

    pub fn active(&self) -> impl Iterator<Item = &Replica> {
        self.active.iter().map(|group| &*self.held[group])
    }

    pub fn insert(&mut self, replica: Replica) {
        self.tombstones.remove(&replica.group);
        self.active.insert(replica.group);
        self.held.insert(replica.group, Box::new(replica));
    }

    /// Whether a replica's removal has yet to be given to the log.
    pub fn is_being_removed(&self, group: GroupId) -> bool {
        self.unsynced_tombstones.iter().any(|change| change.group == group)
    }

    pub fn turn(
        &mut self,
        is_tick: bool,
        node: &mut Node,
        notices: &mut Vec<Notice>,
    ) -> Result<(), Fault> {
        if is_tick {
            self.active.extend(self.held.keys());
        }
        let (mut result, mut doomed) = (Ok(()), Vec::new());
        self.active.retain(|group| {
            let replica = self.held.get_mut(group).expect("only held groups are active");
            if let Err(fault) = replica.turn(is_tick, node, notices) {
                result = Err(fault);
            }
            let (old, new) = (replica.counted_bytes, replica.backlog_bytes());
            let (table, log) = self.backlog_bytes;
            self.backlog_bytes = (table + new.0 - old.0, log + new.1 - old.1);
            replica.counted_bytes = new;
            doomed.extend(replica.doomed_at.map(|_| *group));
            replica.is_busy(node)
        });
        for group in doomed {
            self.active.remove(&group);
            let replica = self.held.remove(&group).expect("it has just had its turn");
            self.backlog_bytes.0 -= replica.counted_bytes.0;
            self.backlog_bytes.1 -= replica.counted_bytes.1;
            let (tombstone, last) = replica.dismantle(node);
            self.tombstones.insert(group, tombstone);
            self.unsynced_tombstones.push(Change::of_state(
                group,
                last,
                &Record::Removed(tombstone),
            ));
        }
        result
    }

    pub fn needs_sync(&self) -> bool {
        !self.unsynced_tombstones.is_empty() || self.active().any(|replica| replica.needs_sync)
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        let mut changes = std::mem::take(&mut self.unsynced_tombstones);
        self.for_each_active(|replica| {
            changes.extend(replica.needs_sync.then(|| replica.take_change()))
        });
        changes
    }

    pub fn for_each_active(&mut self, mut visit: impl FnMut(&mut Replica)) {
        for group in &self.active {
            visit(self.held.get_mut(group).expect("only held groups are active"));
        }
    }
}
