//! Who this node is, who the others are, and the founding of a cluster.
//!
//! An empty node cannot know whether the cluster is new or it has merely lost its disk. So a
//! cluster is founded only when every one of its first nodes says that it is empty. The one with
//! the lowest number asks, and then writes down the founders: each node with its incarnation. All
//! keep that list and pass it on. An empty node that is not on it waits to be invited into groups.
//!
//! A cluster that has grown may lose all its first nodes at once. So the founder first listens for
//! a while, in which any later node that is still running reaches it and tells of the founders.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::journal::SharedLog;
use crate::outbox::Outbox;
use crate::wire::{Address, Hello, Message};
use crate::{Change, Fault, Group, GroupId, MemberId, Voter};

/// The log keeps the node's own record as this group's state.
pub(crate) const NODE_RECORD: GroupId = GroupId(u32::MAX);

#[derive(Serialize, Deserialize)]
struct Record {
    me: Voter,
    /// Empty until they are known.
    founders: Vec<Voter>,
    /// This node had data, which was set aside. It must never call the cluster new.
    is_replacement: bool,
    /// Every group that it holds or has held.
    groups: BTreeSet<GroupId>,
}

pub(crate) struct Roster {
    record: Record,
    pub needs_sync: bool,
    /// The record is in the write that is under way.
    pub is_syncing: bool,
    /// The nodes of the founding groups, and those of them that have said that they are empty.
    first_nodes: BTreeSet<MemberId>,
    empty_nodes: BTreeMap<MemberId, Voter>,
    /// The nodes whose incarnations are worth asking for.
    acquaintances: BTreeSet<MemberId>,
    /// Whom each node has last claimed to be, since its link came up.
    current: BTreeMap<MemberId, Voter>,
    owed_greetings: BTreeSet<Voter>,
    pub should_ask: bool,
    /// It has run for long enough to have heard of a cluster that exists.
    pub has_listened: bool,
}

impl Roster {
    pub fn open(
        me: MemberId,
        founding: &[Group],
        log: &SharedLog,
        random: &mut fastrand::Rng,
    ) -> Result<Roster, Fault> {
        let saved = log.borrow().state(NODE_RECORD)?;
        let record = match saved {
            Some(bytes) => postcard::from_bytes(&bytes)
                .map_err(|_| Fault::DamagedLog("the node's record is malformed".into()))?,
            None => Record {
                me: Voter::draw(me, random),
                founders: Vec::new(),
                is_replacement: log.borrow().is_replacement(),
                groups: BTreeSet::new(),
            },
        };
        if record.me.member() != me {
            let owner = record.me.member().0;
            return Err(Fault::Refused(format!(
                "this is node {}, but the log is node {owner}'s",
                me.0
            )));
        }
        let first_nodes: BTreeSet<_> =
            founding.iter().flat_map(|it| &it.members).copied().collect();
        Ok(Roster {
            record,
            needs_sync: true,
            is_syncing: false,
            acquaintances: first_nodes.clone(),
            has_listened: first_nodes.len() == 1,
            first_nodes,
            empty_nodes: BTreeMap::new(),
            current: BTreeMap::new(),
            owed_greetings: BTreeSet::new(),
            should_ask: true,
        })
    }

    pub fn me(&self) -> Voter {
        self.record.me
    }

    pub fn groups(&self) -> &BTreeSet<GroupId> {
        &self.record.groups
    }

    pub fn note_group(&mut self, group: GroupId) {
        self.needs_sync |= self.record.groups.insert(group);
    }

    pub fn current(&self, member: MemberId) -> Option<Voter> {
        if member == self.me().member() {
            Some(self.me())
        } else {
            self.current.get(&member).copied()
        }
    }

    pub fn heard_from(&mut self, voter: Voter) {
        self.current.insert(voter.member(), voter);
    }

    /// When a link comes or goes, the node at its other end may have lost its disk.
    pub fn forget(&mut self, member: MemberId) {
        self.current.remove(&member);
        self.should_ask = true;
    }

    pub fn set_acquaintances(&mut self, nodes: BTreeSet<MemberId>) {
        self.acquaintances = nodes;
        self.should_ask = true;
    }

    pub fn greet(&mut self, voter: Voter) {
        self.owed_greetings.insert(voter);
    }

    fn is_empty(&self) -> bool {
        self.record.founders.is_empty()
            && self.record.groups.is_empty()
            && !self.record.is_replacement
    }

    /// Says whether the founders have just become known. `is_answer` if it names this incarnation.
    pub fn receive(&mut self, from: Voter, hello: Hello, is_answer: bool) -> bool {
        if hello.wants_answer || hello.is_empty && !self.record.founders.is_empty() {
            self.greet(from);
        }
        if !self.record.founders.is_empty() {
            return false;
        }
        if !hello.founders.is_empty() {
            self.record.founders = hello.founders;
            self.needs_sync = true;
            return true;
        }
        if hello.is_empty && is_answer {
            self.empty_nodes.insert(from.member(), from);
        }
        self.try_founding()
    }

    pub fn try_founding(&mut self) -> bool {
        let me = self.me();
        if !self.has_listened || !self.is_empty() || self.first_nodes.first() != Some(&me.member())
        {
            return false;
        }
        self.empty_nodes.insert(me.member(), me);
        let founders = self.first_nodes.iter().map(|node| self.empty_nodes.get(node).copied());
        let Some(founders) = founders.collect::<Option<Vec<_>>>() else { return false };
        self.owed_greetings.extend(founders.iter().filter(|founder| **founder != me));
        self.record.founders = founders;
        self.needs_sync = true;
        true
    }

    /// The first voters of a founding group. `None` if the configuration has changed since.
    pub fn founders_of(&self, group: &Group) -> Option<Vec<Voter>> {
        let founders = &self.record.founders;
        if !founders.iter().map(|founder| founder.member()).eq(self.first_nodes.iter().copied()) {
            return None;
        }
        let voter = |member: &MemberId| founders.iter().find(|it| it.member() == *member).copied();
        group.members.iter().map(voter).collect()
    }

    /// Nothing is said before it is in the log.
    pub fn has_mail(&self) -> bool {
        !self.needs_sync && !self.is_syncing && (self.should_ask || !self.owed_greetings.is_empty())
    }

    pub fn send_mail(&mut self, links_up: &BTreeSet<MemberId>, outbox: &mut Outbox) {
        if !self.has_mail() {
            return;
        }
        let (greetings, asks) =
            (std::mem::take(&mut self.owed_greetings), std::mem::take(&mut self.should_ask));
        let is_unsure =
            |node: &&MemberId| self.record.founders.is_empty() || !self.current.contains_key(node);
        let asked = self.acquaintances.intersection(links_up).filter(|_| asks).filter(is_unsure);
        let asked = asked.map(|node| (Voter::vacant(*node), true));
        for (to, wants_answer) in greetings.into_iter().map(|to| (to, false)).chain(asked) {
            let founders = self.record.founders.clone();
            let hello = Hello { wants_answer, is_empty: self.is_empty(), founders };
            outbox.send(to, Address { group: NODE_RECORD, epoch: 0 }, &Message::Hello(hello));
        }
    }

    pub fn take_change(&mut self) -> Option<Change> {
        self.is_syncing = std::mem::take(&mut self.needs_sync);
        self.is_syncing.then(|| Change::of_state(NODE_RECORD, 0, &self.record))
    }
}
