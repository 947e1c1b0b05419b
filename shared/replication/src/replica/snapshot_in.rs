//! Receiving a snapshot.
//!
//! Chunks go into a new slot of the store, while the old one goes on serving. After the last, the
//! slot is sealed, and then one write to the log makes it current. A crash before that write
//! leaves a slot that nothing refers to, and the next start removes it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use raft::StateRole;
use raft::eraftpb::{self, MessageType};

use super::Replica;
use super::snapshot_out::PATIENCE;
use crate::cached_store::Ticket;
use crate::membership::Membership;
use crate::metrics::METRICS;
use crate::node::Node;
use crate::rows::{self, Rows};
use crate::state::State;
use crate::wire::{Chunk, MAX_NUMBER, Message, Position, Receipt, TransferId};
use crate::{Fault, Job, Slot, Voter};

#[derive(Default)]
pub(super) struct Intake {
    /// The latest transfer that was heard of. Chunks of earlier ones are ignored.
    latest: TransferId,
    /// Whether that transfer was carried through.
    is_done: bool,
    receiving: Option<Receiving>,
}

struct Receiving {
    from: Voter,
    start: Position,
    membership: Membership,
    _permit: Rc<()>,
    slot: Slot,
    /// The last chunk that was given to the store, and its job until that has finished.
    number: u64,
    ticket: Option<Ticket>,
    /// Its receipt waits until then, which is what limits the rate of copying.
    paid_at: Duration,
    whole_at: Option<u64>,
    silent_ticks: usize,
}

impl Intake {
    pub fn is_active(&self) -> bool {
        self.receiving.is_some()
    }

    pub fn due(&self, node: &Node) -> Option<Duration> {
        let receiving = self.receiving.as_ref()?;
        node.store.is_finished(receiving.ticket?).then_some(receiving.paid_at)
    }

    pub fn abandon(&mut self, node: &mut Node) {
        if let Some(receiving) = self.receiving.take() {
            node.store.remove(receiving.slot);
        }
    }
}

impl Replica {
    fn send_receipt(&self, to: Voter, receipt: Receipt, node: &mut Node) {
        node.outbox.send(to, self.address(), &Message::Receipt(self.intake.latest, receipt));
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
        from: Voter,
        chunk: Chunk,
        packet: &Bytes,
        node: &mut Node,
    ) {
        let is_sound = (1..MAX_NUMBER).contains(&chunk.start.index)
            && (1..=chunk.transfer.term).contains(&chunk.start.term)
            && chunk.membership.is_sound()
            && chunk.membership.contains(self.me())
            && rows::is_well_formed(chunk.rows.0);
        if !is_sound || !self.follows_in(chunk.transfer.term) || chunk.transfer < self.intake.latest
        {
            return;
        }
        if chunk.transfer > self.intake.latest {
            self.open_intake(from, &chunk, node);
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
        receiving.ticket = Some(node.store.begin(Job::Write { slot, rows: Arc::new(rows) }));
        if chunk.whole_at.is_some() {
            receiving.ticket =
                Some(node.store.begin(Job::Seal(vec![(slot, receiving.start.index)])));
        }
        let seconds = chunk.rows.0.len() as f64 / node.settings.copy_bytes_per_second.max(1) as f64;
        node.copying_until = node.copying_until.max(node.now) + Duration::from_secs_f64(seconds);
        receiving.paid_at = node.copying_until;
        receiving.number = chunk.number;
        receiving.whole_at = chunk.whole_at;
        receiving.silent_ticks = 0;
    }

    fn open_intake(&mut self, from: Voter, chunk: &Chunk, node: &mut Node) {
        self.intake.abandon(node);
        self.intake.latest = chunk.transfer;
        self.intake.is_done = self.state.is_some() && self.reaches(chunk.start);
        let is_usable = chunk.number == 0 && chunk.start.index >= self.raft.store().floor().index;
        let permit = node.snapshots_in.take(node.settings.snapshots_at_once);
        if let Some(permit) = permit.filter(|_| is_usable && !self.intake.is_done) {
            node.generation += 1;
            self.intake.receiving = Some(Receiving {
                from,
                start: chunk.start,
                membership: chunk.membership.clone(),
                _permit: permit,
                slot: Slot { group: self.group, generation: node.generation },
                paid_at: node.now,
                number: 0,
                ticket: None,
                whole_at: None,
                silent_ticks: 0,
            });
        }
    }

    /// Goes on once the store has finished with a chunk.
    pub(super) fn take_in_snapshot(&mut self, node: &mut Node) -> Result<(), Fault> {
        let is_due = self.intake.due(node).is_some_and(|due| due <= node.now);
        let Some(receiving) = self.intake.receiving.as_mut().filter(|_| is_due) else {
            return Ok(());
        };
        receiving.ticket = None;
        let Receiving { from, start, slot, number, whole_at, .. } = *receiving;
        let Some(whole_at) = whole_at else {
            self.send_receipt(from, Receipt::Stored(number), node);
            return Ok(());
        };
        let membership = std::mem::take(&mut receiving.membership);
        let is_needed = self.state.is_none() || !self.reaches(start);
        if is_needed && self.follows_in(self.intake.latest.term) {
            self.intake.receiving = None;
            self.install(
                from,
                start,
                membership,
                State::new(slot, start.index, whole_at, true),
                node,
            )?;
        } else {
            self.intake.abandon(node);
        }
        self.intake.is_done = true;
        self.send_receipt(from, Receipt::Done, node);
        Ok(())
    }

    fn install(
        &mut self,
        from: Voter,
        start: Position,
        membership: Membership,
        mut state: State,
        node: &mut Node,
    ) -> Result<(), Fault> {
        let keeps_log = self.reaches(start);
        let mut message = eraftpb::Message {
            msg_type: MessageType::MsgSnapshot,
            from: from.0,
            term: self.raft.raft.term,
            ..Default::default()
        };
        let metadata = message.mut_snapshot().mut_metadata();
        (metadata.index, metadata.term) = (start.index, start.term);
        metadata.set_conf_state(membership.to_raft());
        self.raft.step(message).expect("a follower takes its leader's snapshot");
        if keeps_log {
            // Entries that were committed while there was no state to apply them to.
            let passed = self.raft.raft.raft_log.applied;
            let limit_bytes = node.settings.chunk_bytes as u64;
            while state.applied < passed {
                for entry in self.raft.store().read(state.applied + 1, passed + 1, limit_bytes)? {
                    state.apply(&entry, node.store.uncached())?;
                }
            }
        } else {
            self.raft.mut_store().restart_at(start);
        }
        self.adopt(membership, node);
        // Raft has taken the snapshot's members, even if this replica knew of later ones.
        self.membership.impose_on(&mut self.raft);
        node.stale_slots.extend(self.state.replace(state).map(|old| old.slot));
        self.scrub.begin_as_copy();
        self.needs_sync = true;
        METRICS.snapshots_installed.inc();
        tracing::info!(group = self.group.0, index = start.index, "installed a snapshot");
        Ok(())
    }

    pub(super) fn tick_intake(&mut self, node: &mut Node) {
        let is_current = self.raft.raft.term == self.intake.latest.term;
        if let Some(receiving) = &mut self.intake.receiving {
            receiving.silent_ticks += usize::from(receiving.ticket.is_none());
            if !is_current || receiving.silent_ticks > PATIENCE * node.settings.election_ticks {
                self.intake.abandon(node);
            }
        }
        if let Some(leader) = self.known_leader().filter(|_| self.state.is_none()) {
            node.outbox.send(leader, self.address(), &Message::WantSnapshot);
        }
    }
}
