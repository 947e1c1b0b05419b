//! Receiving a snapshot.
//!
//! Chunks go into a new slot of the store, while the old one goes on serving. After the last, the
//! slot is sealed, and then one write to the log makes it current. A crash before that write
//! leaves a slot that nothing refers to, and the next start removes it.

use std::sync::Arc;

use bytes::Bytes;
use raft::eraftpb::{self, MessageType};
use raft::{INVALID_ID, StateRole};

use super::Replica;
use super::snapshot_out::PATIENCE;
use crate::metrics::METRICS;
use crate::node::{Node, Ticket};
use crate::rows::{self, Rows};
use crate::state::State;
use crate::wire::{Chunk, MAX_NUMBER, Message, Position, Receipt, TransferId, member_id, raft_id};
use crate::{Fault, Job, MemberId, Slot};

#[derive(Default)]
pub(super) struct Intake {
    /// The latest transfer that was heard of. Chunks of earlier ones are ignored.
    latest: TransferId,
    /// Whether that transfer was carried through.
    is_done: bool,
    receiving: Option<Receiving>,
}

struct Receiving {
    from: MemberId,
    start: Position,
    slot: Slot,
    /// The last chunk that was given to the store, and its job until that has finished.
    number: u64,
    ticket: Option<Ticket>,
    whole_at: Option<u64>,
    silent_ticks: usize,
}

impl Intake {
    pub fn is_active(&self) -> bool {
        self.receiving.is_some()
    }

    pub fn is_due(&self, node: &Node) -> bool {
        let ticket = self.receiving.as_ref().and_then(|receiving| receiving.ticket);
        ticket.is_some_and(|ticket| node.jobs.is_finished(ticket))
    }

    fn abandon(&mut self, node: &mut Node) {
        if let Some(receiving) = self.receiving.take() {
            node.store.remove(receiving.slot);
        }
    }
}

impl Replica {
    fn send_receipt(&self, to: MemberId, receipt: Receipt, node: &mut Node) {
        node.outbox.send(to, self.group, &Message::Receipt(self.intake.latest, receipt));
    }

    fn follows_in(&self, term: u64) -> bool {
        self.raft.raft.term == term && self.raft.raft.state == StateRole::Follower
    }

    /// Whether this replica can get to `start` by its own log.
    fn reaches(&self, start: Position) -> bool {
        let log = &self.raft.raft.raft_log;
        start.index <= log.committed || log.match_term(start.index, start.term)
    }

    pub(super) fn receive_chunk(
        &mut self,
        from: MemberId,
        chunk: &Chunk,
        packet: &Bytes,
        node: &mut Node,
    ) {
        let is_sound = (1..MAX_NUMBER).contains(&chunk.start.index)
            && (1..=chunk.transfer.term).contains(&chunk.start.term)
            && rows::is_well_formed(chunk.rows.0);
        if !is_sound || !self.follows_in(chunk.transfer.term) || chunk.transfer < self.intake.latest
        {
            return;
        }
        if chunk.transfer > self.intake.latest {
            self.open_intake(from, chunk, node);
        }
        // After a restart, a stray copy of a first chunk can reopen a transfer that is far ahead.
        if self.intake.receiving.as_ref().is_some_and(|it| chunk.number > it.number + 1) {
            self.intake.abandon(node);
        }
        let Some(receiving) = &mut self.intake.receiving else {
            let receipt = if self.intake.is_done { Receipt::Done } else { Receipt::Refused };
            return self.send_receipt(from, receipt, node);
        };
        if receiving.ticket.is_some() {
            return;
        }
        if chunk.number <= receiving.number {
            let receipt = Receipt::Stored(receiving.number);
            return self.send_receipt(from, receipt, node);
        }
        let mut rows = Rows::default();
        for (key, value) in rows::decode(chunk.rows.0).flatten() {
            rows.insert(key, value.map(|value| packet.slice_ref(value)));
        }
        let slot = receiving.slot;
        receiving.ticket = Some(node.begin(Job::Write { slot, rows: Arc::new(rows) }));
        if chunk.whole_at.is_some() {
            receiving.ticket = Some(node.begin(Job::Seal(vec![(slot, receiving.start.index)])));
        }
        receiving.number = chunk.number;
        receiving.whole_at = chunk.whole_at;
        receiving.silent_ticks = 0;
    }

    fn open_intake(&mut self, from: MemberId, chunk: &Chunk, node: &mut Node) {
        self.intake.abandon(node);
        self.intake.latest = chunk.transfer;
        self.intake.is_done = self.state.is_some() && self.reaches(chunk.start);
        let is_usable = chunk.number == 1 && chunk.start.index >= self.raft.store().floor().index;
        if is_usable && !self.intake.is_done {
            self.generation += 1;
            self.intake.receiving = Some(Receiving {
                from,
                start: chunk.start,
                slot: Slot { group: self.group, generation: self.generation },
                number: 0,
                ticket: None,
                whole_at: None,
                silent_ticks: 0,
            });
        }
    }

    /// Goes on once the store has finished with a chunk.
    pub(super) fn take_in_snapshot(&mut self, node: &mut Node) -> Result<(), Fault> {
        let is_due = self.intake.is_due(node);
        let Some(receiving) = self.intake.receiving.as_mut().filter(|_| is_due) else {
            return Ok(());
        };
        receiving.ticket = None;
        let Receiving { from, start, slot, number, whole_at, .. } = *receiving;
        let Some(whole_at) = whole_at else {
            self.send_receipt(from, Receipt::Stored(number), node);
            return Ok(());
        };
        let is_needed = self.state.is_none() || !self.reaches(start);
        if is_needed && self.follows_in(self.intake.latest.term) {
            self.intake.receiving = None;
            self.install(from, start, State::new(slot, start.index, whole_at, true), node)?;
        } else {
            self.intake.abandon(node);
        }
        self.intake.is_done = true;
        self.send_receipt(from, Receipt::Done, node);
        Ok(())
    }

    fn install(
        &mut self,
        from: MemberId,
        start: Position,
        mut state: State,
        node: &mut Node,
    ) -> Result<(), Fault> {
        let keeps_log = self.reaches(start);
        let mut message = eraftpb::Message {
            msg_type: MessageType::MsgSnapshot,
            from: raft_id(from),
            term: self.raft.raft.term,
            ..Default::default()
        };
        let metadata = message.mut_snapshot().mut_metadata();
        (metadata.index, metadata.term) = (start.index, start.term);
        metadata.set_conf_state(self.raft.store().members.clone());
        self.raft.step(message).expect("a follower takes its leader's snapshot");
        if keeps_log {
            // Entries that were committed while there was no state to apply them to.
            let passed = self.raft.raft.raft_log.applied;
            let limit_bytes = node.settings.chunk_bytes as u64;
            while state.applied < passed {
                for entry in self.raft.store().read(state.applied + 1, passed + 1, limit_bytes)? {
                    state.apply(&entry, &*node.store)?;
                }
            }
        } else {
            self.raft.mut_store().restart_at(start);
        }
        node.stale_slots.extend(self.state.replace(state).map(|old| old.slot));
        self.needs_sync = true;
        METRICS.snapshots_installed.inc();
        tracing::info!(group = self.group.0, index = start.index, "installed a snapshot");
        Ok(())
    }

    pub(super) fn tick_intake(&mut self, node: &mut Node) {
        let leader = self.raft.raft.leader_id;
        let is_current = self.raft.raft.term == self.intake.latest.term;
        if let Some(receiving) = &mut self.intake.receiving {
            receiving.silent_ticks += usize::from(receiving.ticket.is_none());
            if !is_current || receiving.silent_ticks > PATIENCE * node.settings.election_ticks {
                self.intake.abandon(node);
            }
        }
        if self.state.is_none() && leader != INVALID_ID {
            node.outbox.send(member_id(leader), self.group, &Message::WantSnapshot);
        }
    }
}
