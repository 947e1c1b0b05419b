//! Sending a snapshot: a scan of the applied state, one chunk at a time.
//!
//! Nothing is frozen for it. The receiver goes on from the entry at which the scan began, and
//! replaying from there corrects whatever the scan saw early or late. The next chunk is only read
//! when the last is in the receiver's store, so each side holds one. A chunk that gets no receipt
//! is sent again, and any other trouble ends the transfer, so that a new one starts.

use std::rc::Rc;

use super::Replica;
use crate::membership::Membership;
use crate::metrics::METRICS;
use crate::node::Node;
use crate::rows::{Batch, Key};
use crate::wire::{Address, Blob, Chunk, Message, Position, Receipt, TransferId};
use crate::{Fault, View, Voter};

/// After this many election timeouts with no progress, either side gives a transfer up.
pub(super) const PATIENCE: usize = 30;

pub(super) struct Sending {
    transfer: TransferId,
    start: Position,
    membership: Membership,
    _permit: Rc<()>,
    /// The chunk in flight.
    number: u64,
    rows: Vec<u8>,
    whole_at: Option<u64>,
    /// Where the next chunk starts.
    resume_at: Key,
    silent_ticks: usize,
}

impl Sending {
    pub fn start_index(&self) -> u64 {
        self.start.index
    }

    fn read_chunk(&mut self, view: View, limit_bytes: usize) -> Result<(), Fault> {
        let mut batch = Batch::new(0);
        let resume_at =
            view.piece(&self.resume_at, limit_bytes, |key, value| batch.push(key, Some(value)))?;
        self.number += 1;
        self.rows = batch.0;
        self.whole_at = resume_at.is_none().then_some(view.state.applied.max(view.state.whole_at));
        self.resume_at = resume_at.unwrap_or_default();
        self.silent_ticks = 0;
        Ok(())
    }

    fn send(&self, to: Voter, address: Address, node: &mut Node) {
        let Sending { transfer, start, number, whole_at, .. } = *self;
        let (membership, rows) = (self.membership.clone(), Blob(&self.rows));
        let chunk = Chunk { transfer, start, membership, number, rows, whole_at };
        node.outbox.send(to, address, &Message::Chunk(chunk));
    }
}

impl Replica {
    /// Starts a transfer for each follower that Raft has no entries for.
    pub(super) fn send_snapshots(&mut self, node: &mut Node) {
        for id in self.raft.store().left_behind.take() {
            let progress = self.raft.raft.prs().get(id);
            // A transfer that has just ended may have moved it on.
            if progress.is_some_and(|progress| progress.next_idx <= self.raft.store().floor().index)
                && let Some(peer) = self.peers.iter().position(|peer| peer.id.0 == id)
            {
                self.start_sending(peer, node);
            }
        }
    }

    /// If there is no room for another transfer now, whatever called for it will do so again.
    pub(super) fn start_sending(&mut self, peer: usize, node: &mut Node) {
        // Even a leader that is not serving yet: it may need this follower to commit anything.
        let (applied, to) = (self.applied(), self.peers[peer].id);
        let is_ready = self.is_raft_leader() && applied >= self.membership.index.max(1);
        // A transfer to a node that is not there would keep its permit until it timed out.
        let is_there = node.roster.current(to.member()) == Some(to);
        if !is_ready || !is_there || self.peers[peer].sending.is_some() {
            return;
        }
        let Some(permit) = node.snapshots_out.take(node.settings.snapshots_at_once) else { return };
        self.transfers_begun += 1;
        let sending = Sending {
            transfer: TransferId { term: self.raft.raft.term, serial: self.transfers_begun },
            start: self.raft.store().position(applied),
            membership: self.membership.clone(),
            _permit: permit,
            number: 0,
            rows: Vec::new(),
            whole_at: None,
            resume_at: Key::new(),
            silent_ticks: 0,
        };
        sending.send(to, self.address(), node);
        self.peers[peer].sending = Some(sending);
    }

    fn send_next_chunk(&mut self, peer: usize, node: &mut Node) -> Result<(), Fault> {
        let (address, peer) = (self.address(), &mut self.peers[peer]);
        if let (Some(sending), Some(state)) = (&mut peer.sending, &self.state) {
            let view = View { unapplied: None, state, store: &node.store };
            sending.read_chunk(view, node.settings.chunk_bytes)?;
            sending.send(peer.id, address, node);
        }
        Ok(())
    }

    pub(super) fn receive_receipt(
        &mut self,
        peer: usize,
        transfer: TransferId,
        receipt: Receipt,
        node: &mut Node,
    ) -> Result<(), Fault> {
        self.drop_dead_transfers();
        let (id, slot) = (self.peers[peer].id.0, &mut self.peers[peer].sending);
        let Some(sending) = slot.as_ref().filter(|sending| sending.transfer == transfer) else {
            return Ok(());
        };
        match receipt {
            Receipt::Stored(number) if number == sending.number && sending.whole_at.is_none() => {
                self.send_next_chunk(peer, node)?;
            }
            Receipt::Stored(_) => {}
            Receipt::Refused => *slot = None,
            Receipt::Done => {
                METRICS.snapshots_sent.inc_by(sending.whole_at.is_some().into());
                if sending.whole_at.is_some() {
                    self.scrub.end_rest();
                }
                let next = sending.start.index + 1;
                *slot = None;
                let progress = self.raft.raft.mut_prs().get_mut(id);
                if let Some(progress) = progress.filter(|progress| progress.next_idx < next) {
                    progress.become_probe();
                    progress.next_idx = next;
                    self.raft.raft.send_append(id);
                }
            }
        }
        Ok(())
    }

    /// A transfer dies with its leader's term, or when the entries that must follow it are dropped.
    fn drop_dead_transfers(&mut self) {
        let term = self.is_raft_leader().then_some(self.raft.raft.term);
        let floor = self.raft.store().floor().index;
        for peer in &mut self.peers {
            peer.sending.take_if(|it| Some(it.transfer.term) != term || it.start.index < floor);
        }
    }

    pub(super) fn tick_sending(&mut self, node: &mut Node) {
        self.drop_dead_transfers();
        let (address, election_ticks) = (self.address(), node.settings.election_ticks);
        for peer in &mut self.peers {
            let Some(sending) = &mut peer.sending else { continue };
            sending.silent_ticks += 1;
            // An offer is answered at once, by any replica that is there.
            if sending.silent_ticks
                > election_ticks * if sending.number == 0 { 1 } else { PATIENCE }
            {
                peer.sending = None;
            } else if sending.silent_ticks.is_multiple_of(election_ticks / 2 + 1) {
                sending.send(peer.id, address, node);
            }
        }
    }
}
