//! When Raft's messages leave.
//!
//! A leader's leave before its sync, so that it runs beside its followers'. Only as many followers
//! as make a quorum get theirs at once, though. The spare ones get the same messages a few
//! milliseconds' worth at a time, which saves them most of their wake-ups and syncs. If a follower
//! that was counted on is slow, the spare ones make the quorum after that delay.
//!
//! A follower's or candidate's messages make promises, so they are held until all that the replica
//! has accepted is in the log.

use raft::ProgressState;
use raft::eraftpb::{self, MessageType};
use smallvec::SmallVec;

use super::{Peer, Replica};
use crate::MemberId;
use crate::node::{Node, Pressure};
use crate::wire::{Message, RaftMessage, member_id, raft_id};

impl Replica {
    pub(super) fn send_as_leader(&self, messages: &[eraftpb::Message], node: &mut Node) {
        if messages.is_empty() {
            return;
        }
        let spare = self.spare_followers(node);
        for message in messages {
            let to = member_id(message.to);
            // The heartbeat of a tick has no context. It leaves at once, and takes the rest along.
            let can_wait = message.msg_type == MessageType::MsgAppend
                || message.msg_type == MessageType::MsgHeartbeat && !message.context.is_empty();
            let waits = can_wait && spare.contains(&to);
            let due = if waits { node.now + node.settings.spare_delay } else { node.now };
            let encoded = Message::Raft(RaftMessage::new(message, false));
            node.outbox.send_by(due, to, self.group, &encoded);
        }
    }

    /// The followers that keep up, less those that are needed for a quorum.
    fn spare_followers(&self, node: &Node) -> SmallVec<[MemberId; 8]> {
        let raft = &self.raft.raft;
        if !self.is_serving() || raft.lead_transferee.is_some() {
            return SmallVec::new();
        }
        let keeps_up = |peer: &&Peer| {
            let progress = raft.prs().get(raft_id(peer.id));
            peer.willing_ticks > 0
                && progress
                    .is_some_and(|it| it.state == ProgressState::Replicate && !it.is_paused())
        };
        let mut spare: SmallVec<_> =
            self.peers.iter().filter(keeps_up).map(|peer| peer.id).collect();
        // Two nodes rank each other alike, so that one's entries and the other's answers share
        // packets. Of six in a row, the odd and the even ones choose each other.
        spare.sort_unstable_by_key(|id: &MemberId| (id.0 ^ node.me.0).reverse_bits());
        spare.truncate(spare.len().saturating_sub(self.peers.len().div_ceil(2)));
        spare
    }

    pub(super) fn release_messages(&mut self, node: &mut Node) {
        let pushes_back = node.pressure >= Pressure::High;
        if let Some(message) = self.withheld.take_if(|_| !pushes_back) {
            self.send(&message, node);
        }
        if self.needs_sync {
            return;
        }
        for message in std::mem::take(&mut self.held) {
            if pushes_back && message.msg_type == MessageType::MsgAppendResponse {
                self.withheld = Some(message);
            } else {
                self.send(&message, node);
            }
        }
    }

    fn send(&self, message: &eraftpb::Message, node: &mut Node) {
        let is_willing = self.may_lead(node) && node.pressure < Pressure::Full;
        let encoded = Message::Raft(RaftMessage::new(message, is_willing));
        node.outbox.send(member_id(message.to), self.group, &encoded);
    }
}
