//! Which groups a node holds.
//!
//! A replica comes into being in one of two ways. A founder makes it empty, and only if it has never
//! held that group, so it has no promise to forget. Anyone else is invited by the leader, starts
//! with no state, and gets a snapshot.

use std::collections::{BTreeMap, BTreeSet};

use crate::groups::Groups;
use crate::membership::Membership;
use crate::node::Node;
use crate::recovery::{self, Saved};
use crate::replica::Wish;
use crate::roster::NODE_RECORD;
use crate::{Fault, Group, GroupId, Voter};

pub(crate) struct Placement {
    /// Until the founders are known.
    founding: Vec<Group>,
    wishes: BTreeMap<GroupId, Wish>,
}

fn wishes(groups: &[Group], is_binding: bool) -> BTreeMap<GroupId, Wish> {
    groups.iter().map(|it| (it.id, Wish { members: it.members.clone(), is_binding })).collect()
}

impl Placement {
    pub fn new(founding: Vec<Group>, groups: &mut Groups) -> Placement {
        let placement = Placement { wishes: wishes(&founding, false), founding };
        placement.tell(groups);
        placement
    }

    fn tell(&self, groups: &mut Groups) {
        for replica in groups.iter_mut() {
            if let Some(wish) = self.wishes.get(&replica.group) {
                replica.set_wish(wish.clone());
            }
        }
    }

    /// The cluster's founders have just become known.
    pub fn found_cluster(&mut self, groups: &mut Groups, node: &mut Node) -> Result<(), Fault> {
        for group in std::mem::take(&mut self.founding) {
            let founders = node.roster.founders_of(&group).unwrap_or_default();
            self.found(group.id, founders, groups, node)?;
        }
        Ok(())
    }

    pub fn place(
        &mut self,
        all: Vec<Group>,
        groups: &mut Groups,
        node: &mut Node,
    ) -> Result<(), Fault> {
        check(&all)?;
        self.wishes = wishes(&all, true);
        node.roster.set_acquaintances(all.iter().flat_map(|it| &it.members).copied().collect());
        self.tell(groups);
        all.into_iter().try_for_each(|group| self.found(group.id, group.founders, groups, node))
    }

    fn found(
        &self,
        group: GroupId,
        founders: Vec<Voter>,
        groups: &mut Groups,
        node: &mut Node,
    ) -> Result<(), Fault> {
        if !founders.contains(&node.roster.me()) || node.roster.groups().contains(&group) {
            return Ok(());
        }
        let membership = Membership::founded_by(founders);
        self.create(
            group,
            Saved { membership, generation: Some(0), ..Saved::default() },
            groups,
            node,
        )
    }

    pub fn accept_invitation(
        &self,
        group: GroupId,
        membership: Membership,
        groups: &mut Groups,
        node: &mut Node,
    ) -> Result<(), Fault> {
        if membership.version() == (0, 0) {
            return self.found(group, membership.voters, groups, node);
        }
        let tombstone = groups.tombstones.get(&group).copied();
        if !membership.contains(node.roster.me())
            || tombstone.is_some_and(|tombstone| membership.version() <= tombstone.version)
            || groups.is_being_removed(group)
        {
            return Ok(());
        }
        let (term, vote) = tombstone.map_or((0, 0), |tombstone| (tombstone.term, tombstone.vote));
        let saved = Saved { term, vote, epoch: membership.epoch, membership, ..Saved::default() };
        self.create(group, saved, groups, node)
    }

    fn create(
        &self,
        group: GroupId,
        saved: Saved,
        groups: &mut Groups,
        node: &mut Node,
    ) -> Result<(), Fault> {
        if !saved.membership.is_sound() || group == NODE_RECORD {
            return Ok(());
        }
        let mut replica = recovery::revive(group, saved, false, node)?;
        replica.set_wish(self.wishes.get(&group).cloned().unwrap_or_default());
        node.roster.note_group(group);
        groups.insert(replica);
        Ok(())
    }
}

pub(crate) fn check(groups: &[Group]) -> Result<(), Fault> {
    let mut ids = BTreeSet::from([NODE_RECORD]);
    for Group { id, members, .. } in groups {
        let problem = if !ids.insert(*id) {
            "has a number that is taken"
        } else if members.is_empty() {
            "has no members"
        } else if members.iter().collect::<BTreeSet<_>>().len() < members.len() {
            "lists a member twice"
        } else if members.iter().any(|member| u32::try_from(member.0).is_err()) {
            "has a node whose id is over 4294967295"
        } else {
            continue;
        };
        return Err(Fault::Refused(format!("group {} {problem}", id.0)));
    }
    Ok(())
}
