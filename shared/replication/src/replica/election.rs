//! When to campaign.
//!
//! A follower gives up on its leader when the link to it goes down, or after a long silence. From
//! then on it would vote for another, and it campaigns itself after a wait that is shorter the more
//! it is preferred. Being hasty is harmless: a campaign starts with a pre-vote, which members that
//! still hear the leader ignore.

use std::time::Duration;

use raft::{INVALID_ID, StateRole};

use super::Replica;
use crate::MemberId;
use crate::node::Node;

pub(super) struct Election {
    pub campaign_at: Option<Duration>,
    /// Campaigns since there was last a leader.
    attempts: u32,
    term: u64,
    /// Another member has just been promised a vote, and should have time to ask for it.
    pub should_make_way: bool,
}

impl Election {
    pub fn new(term: u64) -> Election {
        Election { campaign_at: None, attempts: 0, term, should_make_way: false }
    }
}

impl Replica {
    pub(super) fn is_fit(&self, node: &Node) -> bool {
        // Raft cannot campaign between taking in a snapshot and hearing that it is synced.
        let is_installing = self.raft.raft.raft_log.applied < self.raft.store().floor().index;
        !node.is_draining && self.state.is_some() && !is_installing
    }

    pub(super) fn may_lead(&self, node: &Node) -> bool {
        self.is_fit(node)
            && self.membership.epoch == self.epoch
            && self.membership.may_vote(self.me())
    }

    /// Stops counting on `member`, if it is the leader.
    pub(super) fn give_up_on(&mut self, member: MemberId) {
        if self.known_leader().is_some_and(|leader| leader.member() == member) {
            self.raft.raft.leader_id = INVALID_ID;
        }
    }

    /// A campaign that could not succeed may now.
    pub(super) fn hurry_election(&mut self) {
        if self.raft.raft.state == StateRole::PreCandidate {
            self.election = Election::new(self.election.term);
        }
    }

    pub(super) fn run_election(&mut self, node: &mut Node) {
        let raft = &self.raft.raft;
        let term = raft.term;
        if !self.is_raft_leader() && raft.election_elapsed > node.settings.election_ticks {
            self.raft.raft.leader_id = INVALID_ID;
        }
        if self.raft.raft.leader_id != INVALID_ID || !self.may_lead(node) {
            self.election = Election::new(term);
            return;
        }
        let stagger = node.settings.election_stagger;
        let ahead = self.peers.iter().filter(|peer| peer.is_preferred_to_me);
        let place =
            stagger * ahead.filter(|peer| node.links_up.contains(&peer.id.member())).count() as u32;
        let election = &mut self.election;
        // A quarter of a step lets the others notice that the leader is gone.
        let mut campaign_at = election.campaign_at.unwrap_or(node.now + place + stagger / 4);
        if std::mem::take(&mut election.should_make_way) {
            campaign_at = campaign_at.max(node.now + stagger);
        }
        // A new term with no leader is a real election, which needs time for two syncs.
        let is_under_way = std::mem::replace(&mut election.term, term) != term;
        let log = &self.raft.raft.raft_log;
        // A lone voter wins on the spot, which Raft allows only with its whole log synced.
        let is_alone = self.membership.has_quorum(|voter| voter.0 == self.raft.raft.id);
        if is_alone && log.persisted < log.last_index() {
            election.campaign_at = None;
            return;
        }
        let campaigns = is_alone || !is_under_way && campaign_at <= node.now;
        if campaigns || is_under_way {
            let patience = stagger * (4 << election.attempts.min(8));
            let jitter = stagger * node.random.u32(..16) / 16;
            campaign_at =
                node.now + patience.min(node.settings.election_timeout()) + place + jitter;
        }
        election.campaign_at = Some(campaign_at);
        if campaigns {
            election.attempts += 1;
            self.raft.campaign().expect("a member may always campaign");
            self.has_news = true;
        }
    }
}
