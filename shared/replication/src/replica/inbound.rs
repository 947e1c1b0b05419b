//! What reaches a replica from its peers, and what is kept from Raft.
//!
//! The `raft` crate trusts its messages, and panics on one that contradicts its log. It also acts
//! on refusals that are out of date. Both kinds stop here.

use bytes::Bytes;
use raft::ProgressState;
use raft::eraftpb::{self, MessageType};

use super::Replica;
use crate::node::{Node, Pressure};
use crate::wire::{Message, raft_id};
use crate::{Fault, MemberId};

impl Replica {
    pub fn receive(
        &mut self,
        from: MemberId,
        message: Message,
        packet: &Bytes,
        node: &mut Node,
    ) -> Result<(), Fault> {
        let Some(peer) = self.peers.iter().position(|peer| peer.id == from) else { return Ok(()) };
        self.has_news = true;
        match message {
            Message::Raft(message) => {
                let Some(parsed) = message.parse(from, packet) else { return Ok(()) };
                if self.admits(&parsed, node) {
                    let ticks = 2 * node.settings.heartbeat_ticks + 1;
                    self.peers[peer].willing_ticks = if message.is_willing { ticks } else { 0 };
                    self.step(peer, parsed);
                    // A dead leader's last words must not put off the election.
                    if node.links_lost.contains(&from) {
                        self.give_up_on(from);
                    }
                }
            }
            Message::WantSnapshot => self.start_sending(peer, node)?,
            Message::Chunk(chunk) => self.receive_chunk(from, &chunk, packet, node),
            Message::Receipt(transfer, receipt) => {
                self.receive_receipt(peer, transfer, receipt, node)?
            }
        }
        Ok(())
    }

    fn admits(&self, message: &eraftpb::Message, node: &Node) -> bool {
        let raft = &self.raft.raft;
        let last = raft.raft_log.last_index();
        if message.term < raft.term {
            return true;
        }
        match message.msg_type {
            MessageType::MsgAppend => {
                // With no state to apply them to, entries only pile up in the log.
                let piled_up =
                    || self.raft.store().bytes_between(0, last) > node.settings.log_bytes;
                let is_full = node.pressure == Pressure::Full || self.state.is_none() && piled_up();
                message.entries.is_empty() || !is_full
            }
            MessageType::MsgAppendResponse if message.term == raft.term => {
                // A refusal that names less than the follower has since accepted would move its
                // next index to or below its matched one, where it would stick.
                let matched = raft.prs().get(message.from).map_or(0, |progress| progress.matched);
                message.index <= last && !(message.reject && message.reject_hint < matched)
            }
            MessageType::MsgHeartbeat => message.commit <= last,
            MessageType::MsgTimeoutNow => self.may_lead(node),
            _ => true,
        }
    }

    fn step(&mut self, peer: usize, message: eraftpb::Message) {
        let (from, term) = (message.from, self.raft.raft.term);
        // Raft takes every answer to a heartbeat as a reason to send entries again, past the limit
        // on those in flight. Reads send heartbeats by the thousand, so let that happen once a tick.
        let is_muted = message.msg_type == MessageType::MsgHeartbeatResponse
            && message.term == term
            && std::mem::replace(&mut self.peers[peer].was_prodded, true);
        if message.msg_type == MessageType::MsgRequestPreVote && message.term > term {
            // A leader that campaigns has stepped down.
            self.give_up_on(self.peers[peer].id);
            let log = &self.raft.raft.raft_log;
            self.election.should_make_way |= log.is_up_to_date(message.index, message.log_term);
        }
        let progress = self.raft.raft.mut_prs().get_mut(from).filter(|_| is_muted);
        let before = progress.map(|progress| {
            (std::mem::replace(&mut progress.state, ProgressState::Snapshot), progress.paused)
        });
        // Its only errors are for kinds of message that the wire cannot carry.
        let _ = self.raft.step(message);
        if let Some(progress) = self.raft.raft.mut_prs().get_mut(from) {
            (progress.state, progress.paused) = before.unwrap_or((progress.state, progress.paused));
            progress.next_idx = progress.next_idx.max(progress.matched + 1);
        }
    }

    pub fn link_up(&mut self, id: MemberId) {
        let Some(peer) = self.peers.iter_mut().find(|peer| peer.id == id) else { return };
        peer.was_prodded = false;
        self.has_news = true;
        self.raft.ping();
        self.hurry_election();
    }

    pub fn link_down(&mut self, id: MemberId) {
        let Some(peer) = self.peers.iter_mut().find(|peer| peer.id == id) else { return };
        peer.willing_ticks = 0;
        peer.sending = None;
        self.has_news = true;
        self.raft.report_unreachable(raft_id(id));
        self.give_up_on(id);
    }
}
