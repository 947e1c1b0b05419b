//! Moving a group to the nodes where it is wanted.
//!
//! The leader takes one step at a time. A wanted node that is not a voter, because it is new or has
//! lost its disk, becomes a learner and gets a snapshot. When it keeps up, one joint change swaps
//! it for the voter that it replaces, which is of the same zone if there is one. A replica that is
//! no longer a member is told so, then or whenever it asks, and deletes itself.

use super::{Peer, Replica};
use crate::content::Content;
use crate::membership::{Membership, quorum_of};
use crate::node::Node;
use crate::wire::Message;
use crate::{MemberId, Voter};

/// Where a group should be, in order of preference as leader.
#[derive(Clone, Default)]
pub(crate) struct Wish {
    pub members: Vec<MemberId>,
    /// If not, it comes from a configuration file that may be out of date. It then moves nothing,
    /// and orders the members only if it names exactly them.
    pub is_binding: bool,
}

impl Replica {
    pub fn set_wish(&mut self, wish: Wish) {
        self.wish = wish;
        self.has_news = true;
        self.list_peers();
    }

    /// The nodes that have a seat, filled or not.
    pub(super) fn seats(&self) -> Vec<MemberId> {
        let Membership { voters, vacancies, .. } = &self.membership;
        voters.iter().map(|voter| voter.member()).chain(vacancies.iter().copied()).collect()
    }

    pub(super) fn follows_wish(&self) -> bool {
        let (seats, Wish { members, is_binding }) = (self.seats(), &self.wish);
        *is_binding || seats.len() == members.len() && seats.iter().all(|it| members.contains(it))
    }

    fn wanted(&self) -> Vec<MemberId> {
        if self.follows_wish() { self.wish.members.clone() } else { self.seats() }
    }

    /// The wanted nodes that have no vote as what they now are, with that if it is known.
    fn missing(&self, node: &Node) -> Vec<(MemberId, Option<Voter>)> {
        let voters = &self.membership.voters;
        let is_missing = |(member, current): &(MemberId, Option<Voter>)| match current {
            Some(current) => !voters.contains(current),
            None => {
                !voters.iter().any(|it| it.member() == *member && *it != Voter::vacant(*member))
            }
        };
        let wanted = self.wanted().into_iter().map(|member| (member, node.roster.current(member)));
        wanted.filter(is_missing).collect()
    }

    pub(super) fn is_placed(&self, node: &Node) -> bool {
        let Membership { voters, outgoing, learners, vacancies, .. } = &self.membership;
        outgoing.is_empty()
            && learners.is_empty()
            && vacancies.is_empty()
            && voters.len() == self.wanted().len()
            && self.missing(node).is_empty()
    }

    pub(super) fn list_peers(&mut self) {
        let (wanted, me) = (self.wanted(), self.me());
        let rank = |voter: Voter| {
            let rank = wanted.iter().position(|member| *member == voter.member());
            rank.filter(|_| self.membership.voters.contains(&voter)).unwrap_or(usize::MAX)
        };
        let joined_at = if self.is_raft_leader() { self.membership.index } else { 0 };
        let mut old = std::mem::take(&mut self.peers);
        for id in self.membership.all().filter(|id| *id != me) {
            let kept = old.iter().position(|peer| peer.id == id).map(|at| old.swap_remove(at));
            let peer = kept.unwrap_or(Peer::new(id, joined_at));
            self.peers.push(Peer { is_preferred_to_me: rank(id) < rank(me), ..peer });
        }
        self.peers.sort_by_key(|peer| rank(peer.id));
    }

    /// Takes on a committed membership, unless it has a later one.
    pub(super) fn adopt(&mut self, membership: Membership, node: &mut Node) {
        if membership.version() <= self.membership.version() {
            return;
        }
        let old = std::mem::replace(&mut self.membership, membership);
        self.membership.impose_on(&mut self.raft);
        self.list_peers();
        if self.is_raft_leader() {
            let Membership { voters, learners, .. } = &self.membership;
            tracing::info!(group = self.group.0, ?voters, ?learners, "changed members");
            old.all().for_each(|member| self.dismiss(member, node));
            if self.membership.may_vote(self.me()) {
                self.raft.ping();
            } else {
                self.step_down();
            }
        }
    }

    /// Tells a replica that it is not a member, if that is so.
    pub(super) fn dismiss(&self, voter: Voter, node: &mut Node) {
        let is_stranger = !self.membership.contains(voter) && voter != self.me();
        if is_stranger && self.is_out_of_danger() {
            let as_of = self.membership.index.max(self.raft.raft.raft_log.applied);
            node.outbox.send(voter, self.address(), &Message::Dismissal { as_of });
        }
    }

    /// Until a rescue is over, any copy of the data may be needed, and none is sent away.
    pub(super) fn is_out_of_danger(&self) -> bool {
        self.membership.epoch == self.epoch && self.membership.vacancies.is_empty()
    }

    /// A replica that has been taken in again since then knows of a later commit.
    pub(super) fn accept_dismissal(&mut self, as_of: u64) {
        if self.raft.raft.raft_log.committed.max(self.membership.index) <= as_of {
            self.doom(as_of);
        }
    }

    /// A replica with no leader may have been removed while it was away.
    pub(super) fn inquire(&self, node: &mut Node) {
        let wanted = self.wish.members.iter().filter_map(|member| node.roster.current(*member));
        let others =
            wanted.filter(|voter| *voter != self.me() && !self.membership.contains(*voter));
        let asked: Vec<_> = self.peers.iter().map(|peer| peer.id).chain(others).collect();
        for voter in asked {
            node.outbox.send(voter, self.address(), &Message::Inquiry);
        }
    }

    /// A member says that it has no replica, or less of one than it was thought to have.
    pub(super) fn invite(&mut self, voter: Voter, node: &mut Node) {
        let next_idx = self.raft.raft.raft_log.last_index() + 1;
        if self.is_raft_leader()
            && let Some(progress) = self.raft.raft.mut_prs().get_mut(voter.0)
        {
            progress.matched = 0;
            progress.become_probe();
            progress.next_idx = next_idx;
            node.outbox.send(voter, self.address(), &Message::Invitation(self.membership.clone()));
            self.raft.raft.send_append(voter.0);
        }
    }

    pub(super) fn reshape(&mut self, node: &Node) {
        let raft = &self.raft.raft;
        let is_free = self.is_raft_leader()
            && self.office.is_staying()
            && raft.lead_transferee.is_none()
            && raft.apply_to_current_term()
            && !raft.has_pending_conf();
        if is_free && let Some(next) = self.next_membership(node) {
            self.raft.raft.pending_conf_index = self.propose(&Content::Membership(next));
        }
    }

    fn next_membership(&self, node: &Node) -> Option<Membership> {
        let mut next = self.membership.clone();
        if !next.outgoing.is_empty() {
            next.outgoing.clear();
            return Some(next);
        }
        let (wanted, missing) = (self.wanted(), self.missing(node));
        let recruits: Vec<_> = missing.iter().filter_map(|(_, current)| *current).collect();
        let learner = next.learners.iter().find(|it| recruits.contains(it)).or(recruits.first());
        let learner = learner.copied();
        let is_unwanted = |voter: &Voter| !wanted.contains(&voter.member());
        let seats = next.voters.len() + next.vacancies.len();
        if !next.vacancies.is_empty() && next.voters.len() >= quorum_of(seats) {
            // Empty seats count towards the quorum, which is then as large as before the rescue.
            next.voters.extend(next.vacancies.drain(..).map(Voter::vacant));
        } else if next.learners != learner.as_slice() {
            next.learners = Vec::from_iter(learner);
            return Some(next);
        } else if let Some(learner) = learner {
            self.peers.iter().find(|peer| peer.id == learner && self.keeps_up(peer))?;
            next.learners.clear();
            let zone = |member: MemberId| node.zones.get(&member);
            let (own, voters) = (learner.member(), &next.voters);
            let is_awaited =
                |voter: &Voter| missing.iter().any(|it| zone(it.0) == zone(voter.member()));
            let replaced = (voters.iter().position(|it| it.member() == own))
                .or(voters.iter().position(|it| is_unwanted(it) && zone(it.member()) == zone(own)))
                .or(voters.iter().position(|it| is_unwanted(it) && !is_awaited(it)));
            if !next.vacancies.is_empty() {
                let vacancy = next.vacancies.iter().position(|member| *member == own);
                let unwanted = next.vacancies.iter().position(|member| !wanted.contains(member));
                next.vacancies.remove(vacancy.or(unwanted).unwrap_or(0));
                next.voters.push(learner);
            } else if let Some(at) = replaced {
                next.voters[at] = learner;
            } else {
                next.voters.push(learner);
            }
        } else if missing.is_empty() && next.vacancies.is_empty() {
            next.voters.remove(next.voters.iter().position(is_unwanted)?);
        } else {
            return None;
        }
        next.outgoing = self.membership.voters.clone();
        let is_live = |voter| {
            voter == self.me() || self.peers.iter().any(|it| it.id == voter && it.willing_ticks > 0)
        };
        // A leader that is to go hands over first.
        (next.voters.contains(&self.me()) && next.has_quorum(is_live)).then_some(next)
    }
}
