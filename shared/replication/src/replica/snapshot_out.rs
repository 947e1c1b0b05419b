//! Sending a snapshot: a scan of the applied state, one chunk at a time.
//!
//! Nothing is frozen for it. The receiver goes on from the entry at which the scan began, and
//! replaying from there corrects whatever the scan saw early or late. The next chunk is only read
//! when the last is in the receiver's store, so each side holds one. A chunk that gets no receipt
//! is sent again, and any other trouble ends the transfer, so that a new one starts.

use super::Replica;
use crate::metrics::METRICS;
use crate::node::Node;
use crate::rows::{Batch, Key};
use crate::wire::{Blob, Chunk, Message, Position, Receipt, TransferId, raft_id};
use crate::{Fault, GroupId, MemberId, View};

/// After this many election timeouts with no progress, either side gives a transfer up.
pub(super) const PATIENCE: usize = 30;

pub(super) struct Sending {
    transfer: TransferId,
    start: Position,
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
        let mut resume_at = None;
        view.merge(&self.resume_at, None, true, &mut |key, value| {
            if batch.0.len() > limit_bytes.max(1) {
                resume_at = Some(Key::from_slice(key));
            } else {
                batch.push(key, Some(&value));
            }
            resume_at.is_none()
        })?;
        self.number += 1;
        self.rows = batch.0;
        self.whole_at = resume_at.is_none().then_some(view.state.applied.max(view.state.whole_at));
        self.resume_at = resume_at.unwrap_or_default();
        self.silent_ticks = 0;
        Ok(())
    }

    fn send(&self, to: MemberId, group: GroupId, node: &mut Node) {
        let Sending { transfer, start, number, whole_at, .. } = *self;
        let chunk = Chunk { transfer, start, number, rows: Blob(&self.rows), whole_at };
        node.outbox.send(to, group, &Message::Chunk(chunk));
    }
}

impl Replica {
    /// Starts a transfer for each follower that Raft has no entries for.
    pub(super) fn send_snapshots(&mut self, node: &mut Node) -> Result<(), Fault> {
        for id in self.raft.store().left_behind.take() {
            let progress = self.raft.raft.prs().get(id);
            // A transfer that has just ended may have moved it on.
            if progress.is_some_and(|progress| progress.next_idx <= self.raft.store().floor().index)
                && let Some(peer) = self.peers.iter().position(|peer| raft_id(peer.id) == id)
            {
                self.start_sending(peer, node)?;
            }
        }
        Ok(())
    }

    pub(super) fn start_sending(&mut self, peer: usize, node: &mut Node) -> Result<(), Fault> {
        // Even a leader that is not serving yet: it may need this follower to commit anything.
        if !self.is_raft_leader() || self.applied() == 0 || self.peers[peer].sending.is_some() {
            return Ok(());
        }
        self.transfers_begun += 1;
        self.peers[peer].sending = Some(Sending {
            transfer: TransferId { term: self.raft.raft.term, serial: self.transfers_begun },
            start: self.raft.store().position(self.applied()),
            number: 0,
            rows: Vec::new(),
            whole_at: None,
            resume_at: Key::new(),
            silent_ticks: 0,
        });
        self.send_next_chunk(peer, node)
    }

    fn send_next_chunk(&mut self, peer: usize, node: &mut Node) -> Result<(), Fault> {
        let peer = &mut self.peers[peer];
        if let (Some(sending), Some(state)) = (&mut peer.sending, &self.state) {
            let view = View { unapplied: None, state, store: &*node.store };
            sending.read_chunk(view, node.settings.chunk_bytes)?;
            sending.send(peer.id, self.group, node);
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
        let (id, slot) = (raft_id(self.peers[peer].id), &mut self.peers[peer].sending);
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
        let election_ticks = node.settings.election_ticks;
        for peer in &mut self.peers {
            let Some(sending) = &mut peer.sending else { continue };
            sending.silent_ticks += 1;
            if sending.silent_ticks > PATIENCE * election_ticks {
                peer.sending = None;
            } else if sending.silent_ticks.is_multiple_of(election_ticks / 2 + 1) {
                sending.send(peer.id, self.group, node);
            }
        }
    }
}
