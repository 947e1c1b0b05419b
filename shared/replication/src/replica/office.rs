//! Taking office as leader, and leaving it.
//!
//! Raft's leader only serves once it has applied all that is in its log. It leaves when Raft says
//! so, or by choice: for a member that is preferred to it, because the process is stopping, or
//! because scrubbing has found fault with it. A hand-over that fails looks to the caller like being
//! deposed and elected again.

use std::time::Duration;

use super::{Peer, Replica};
use crate::leadership::Leadership;
use crate::metrics::METRICS;
use crate::node::{Node, Pressure};
use crate::{Leader, Notice, RollCall, Round, Settings, Voter};

#[derive(Default)]
pub(super) struct Office {
    /// The latest term in which this member won.
    term: u64,
    leadership: Option<Leadership>,
    hand_over: HandOver,
    /// Rounds and roll calls go on rising from one leadership to the next.
    used: (Round, RollCall),
    failed_hand_overs: u32,
    /// It has handed over, and has yet to hear from anyone who took over.
    awaits_successor: bool,
    ticks_until_retry: usize,
    /// The commit index at the last tick but one, and at the last. A peer that has the first is
    /// keeping up.
    recent_commits: [u64; 2],
}

#[derive(Default, PartialEq)]
enum HandOver {
    #[default]
    Unwanted,
    Wanted,
    UnderWay {
        ticks_left: usize,
    },
}

impl Office {
    fn is_leaving(&self) -> bool {
        matches!(self.hand_over, HandOver::UnderWay { .. })
    }

    pub fn is_staying(&self) -> bool {
        self.hand_over == HandOver::Unwanted
    }

    pub fn due(&self, settings: &Settings) -> Option<Duration> {
        self.leadership.as_ref().filter(|_| !self.is_leaving())?.due(settings)
    }

    pub fn tick(&mut self, committed: u64) {
        self.recent_commits = [self.recent_commits[1], committed];
        self.ticks_until_retry = self.ticks_until_retry.saturating_sub(1);
        if let HandOver::UnderWay { ticks_left } = &mut self.hand_over {
            *ticks_left = ticks_left.saturating_sub(1);
        }
    }

    fn put_off_hand_over(&mut self, node: &Node) {
        self.failed_hand_overs += 1;
        self.awaits_successor = false;
        self.ticks_until_retry = match node.is_draining {
            true => 2 * node.settings.heartbeat_ticks,
            false => node.settings.election_ticks << self.failed_hand_overs.min(6),
        };
    }

    pub fn confirm(&mut self, context: &[u8]) {
        if let Some(leadership) = &mut self.leadership {
            leadership.roll_calls.hear(context);
        }
    }
}

impl Replica {
    fn leads_in(&self, term: u64) -> bool {
        self.is_raft_leader() && self.raft.raft.term == term && self.office.term == term
    }

    pub(super) fn is_serving(&self) -> bool {
        self.office.leadership.is_some() && self.leads_in(self.office.term)
    }

    pub fn leader<'a>(&'a mut self, term: u64, node: &'a Node) -> Option<Leader<'a>> {
        self.leads_in(term).then_some(Leader {
            leadership: self.office.leadership.as_mut()?,
            state: self.state.as_ref()?,
            store: &node.store,
            limit_bytes: node.settings.unapplied_bytes,
            is_node_congested: node.pressure >= Pressure::High,
        })
    }

    /// Brings the caller up to date with Raft, and Raft with the caller.
    pub(super) fn keep_office(&mut self, node: &mut Node, notices: &mut Vec<Notice>) {
        let (group, term, applied) = (self.group, self.raft.raft.term, self.applied());
        let has_failed = self.office.hand_over == HandOver::UnderWay { ticks_left: 0 };
        if !self.leads_in(self.office.term) {
            self.leave_office(notices);
        } else if has_failed {
            self.raft.raft.abort_leader_transfer();
            self.leave_office(notices);
            self.office.put_off_hand_over(node);
        }
        if !self.is_raft_leader() {
            self.office.awaits_successor &= self.known_leader().is_none();
            return;
        }
        if self.office.term != term {
            // A successor that cannot reach a quorum unseats its leader and then loses, every time.
            let failed_hand_overs =
                self.office.awaits_successor.then_some(self.office.failed_hand_overs);
            let used = self.office.used;
            self.peers.iter_mut().for_each(|peer| peer.joined_at = 0);
            let recent_commits = [self.raft.raft.raft_log.last_index(); 2];
            self.office = Office { term, used, recent_commits, ..Office::default() };
            if let Some(failed_before) = failed_hand_overs {
                self.office.failed_hand_overs = failed_before;
                self.office.put_off_hand_over(node);
            }
            METRICS.leader_changes.inc();
            tracing::debug!(group = group.0, term, "elected");
        }
        if self.office.leadership.is_none()
            && self.membership.vacancies.is_empty()
            && applied == self.raft.raft.raft_log.last_index()
        {
            let (round, roll_call) = self.office.used;
            self.office.leadership = Some(Leadership::new(Round(round.0 + 1), roll_call));
            notices.push(Notice::Leading { group, term });
        }
        let is_leaving = self.office.is_leaving();
        let Some(leadership) = &mut self.office.leadership else { return };
        let mut settled = leadership.settle(applied);
        // Before the flush, whose messages are not in the outbox yet.
        if leadership.needs_spares(&node.settings, node.now) {
            self.peers.iter().for_each(|peer| node.outbox.hurry(peer.id.member()));
        }
        if !is_leaving {
            leadership.flush_if_due(&mut self.raft, &node.settings, node.now);
            // A group of one confirms a read on the spot.
            settled = leadership.settle(applied).or(settled);
        }
        notices.extend(settled.map(|round| Notice::Settled { group, round }));
        let confirmed = leadership.roll_calls.take_news();
        notices.extend(confirmed.map(|roll_call| Notice::Confirmed { group, roll_call }));
        if self.office.hand_over == HandOver::Unwanted
            && self.office.ticks_until_retry == 0
            && self.successor(node, self.wants_to_leave(node)).is_some()
        {
            self.office.hand_over = HandOver::Wanted;
            notices.push(Notice::HandOverWanted { group });
        }
    }

    fn leave_office(&mut self, notices: &mut Vec<Notice>) {
        self.office.hand_over = HandOver::Unwanted;
        if let Some(leadership) = self.office.leadership.take() {
            self.office.used = (leadership.open_round, leadership.roll_calls.last());
            notices.push(Notice::Deposed { group: self.group });
        }
    }

    pub(super) fn keeps_up(&self, peer: &Peer) -> bool {
        peer.willing_ticks > 0
            && self.matched(peer) >= self.office.recent_commits[0].max(peer.joined_at)
    }

    fn wants_to_leave(&self, node: &Node) -> bool {
        node.is_draining || self.scrub.stands_aside(node)
    }

    /// The most preferred voter that could take over at once.
    fn successor(&self, node: &Node, anyone: bool) -> Option<Voter> {
        // Raft ignores the call to take over while a change of members is unapplied, and the group
        // would be closed until the hand-over timed out.
        let raft = &self.raft.raft;
        if raft.has_pending_conf() || !self.membership.outgoing.is_empty() {
            return None;
        }
        let knows_members = |peer: &Peer| {
            raft.prs().get(peer.id.0).is_some_and(|it| it.committed_index >= self.membership.index)
        };
        let mut peers = self.peers.iter().take_while(|peer| anyone || peer.is_preferred_to_me);
        let successor = peers.find(|peer| {
            self.keeps_up(peer)
                && knows_members(peer)
                && node.links_up.contains(&peer.id.member())
                && self.membership.voters.contains(&peer.id)
        });
        successor.map(|peer| peer.id).filter(|_| anyone || self.follows_wish())
    }

    pub fn hand_over(&mut self, node: &Node) {
        if !self.is_serving() || self.office.is_leaving() {
            return;
        }
        self.has_news = true;
        if let Some(leadership) = &mut self.office.leadership {
            leadership.flush_all(&mut self.raft);
        }
        let anyone = self.wants_to_leave(node) || self.office.hand_over == HandOver::Unwanted;
        let successor = self.successor(node, anyone);
        if let Some(successor) = successor {
            self.raft.transfer_leader(successor.0);
        }
        let ticks_left = successor.map_or(0, |_| node.settings.election_ticks / 2 + 1);
        self.office.hand_over = HandOver::UnderWay { ticks_left };
        self.office.awaits_successor = true;
    }
}
