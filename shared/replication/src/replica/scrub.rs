//! Finding a replica whose data has silently gone wrong.
//!
//! Now and then the leader puts a check in the log. On applying it, every replica takes a checksum
//! of the same piece of its state, and tells the leader. If a quorum agrees, any that differs
//! throws its state away and is rebuilt by a snapshot. Reading each piece also brings to light
//! damaged pages of the store that nothing else would touch.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Replica;
use crate::content::Content;
use crate::metrics::METRICS;
use crate::node::Node;
use crate::rows::Key;
use crate::wire::{Blob, Message};
use crate::{Fault, Slot, View, Voter};

#[derive(Default)]
pub(super) struct Scrub {
    /// Where the next piece starts. Followers keep it too, so a new leader carries on.
    resume_at: Key,
    due: Option<Duration>,
    /// The leader's latest check, and the checksums so far.
    check: u64,
    checksums: BTreeMap<Voter, u32>,
    /// This replica's latest answer, and which state it was about.
    answered: Option<(u64, Slot)>,
    pub failures: u32,
}

impl Replica {
    pub(super) fn tick_scrub(&mut self, node: &mut Node) {
        if self.peers.is_empty() || !self.is_serving() || self.raft.raft.lead_transferee.is_some() {
            return;
        }
        let rest = node.settings.scrub_rest;
        let jittered = || node.now + rest + rest * node.random.u32(..16) / 16;
        if *self.scrub.due.get_or_insert_with(jittered) <= node.now {
            self.scrub.due = Some(node.now + node.settings.scrub_pause * node.groups_led.max(1));
            let (from, bytes) =
                (self.scrub.resume_at.clone(), node.settings.chunk_bytes as u32 / 2);
            self.scrub.check = self.propose(&Content::Check { from: Blob(&from), bytes });
            self.scrub.checksums.clear();
        }
    }

    /// The entry at `index` has just been applied.
    pub(super) fn run_check(
        &mut self,
        index: u64,
        from: &[u8],
        bytes: u32,
        node: &mut Node,
    ) -> Result<(), Fault> {
        let Some(state) = self.state.as_ref().filter(|it| it.applied == index && it.is_whole())
        else {
            return Ok(());
        };
        let view = View { unapplied: None, state, store: &*node.store };
        let mut hasher = crc32fast::Hasher::new();
        let resume_at = view.piece(from, bytes as usize, |key, value| {
            for part in [key, value] {
                hasher.update(&(part.len() as u32).to_le_bytes());
                hasher.update(part);
            }
        })?;
        if resume_at.is_none() {
            self.scrub.due = None;
        }
        self.scrub.resume_at = resume_at.unwrap_or_default();
        self.scrub.answered = Some((index, state.slot));
        METRICS.scrubbed_pieces.inc();
        let checksum = hasher.finalize();
        match self.known_leader() {
            Some(leader) if leader == self.me() => self.compare(leader, index, checksum, node),
            Some(leader) => {
                node.outbox.send(leader, self.address(), &Message::Checksum { index, checksum })
            }
            None => {}
        }
        Ok(())
    }

    pub(super) fn compare(&mut self, from: Voter, index: u64, checksum: u32, node: &mut Node) {
        if index != self.scrub.check || !self.is_raft_leader() {
            return;
        }
        let checksums = &mut self.scrub.checksums;
        checksums.insert(from, checksum);
        let is_agreed =
            |it: &u32| self.membership.has_quorum(|voter| checksums.get(&voter) == Some(it));
        let Some(agreed) = checksums.values().copied().find(is_agreed) else { return };
        let odd: Vec<_> = checksums.extract_if(.., |_, checksum| *checksum != agreed).collect();
        for (voter, _) in odd {
            if voter == self.me() {
                self.rebuild(index, node);
            } else {
                node.outbox.send(voter, self.address(), &Message::Rebuild { index });
            }
        }
    }

    pub(super) fn rebuild(&mut self, index: u64, node: &mut Node) {
        let Some(state) = self.state.take_if(|it| self.scrub.answered == Some((index, it.slot)))
        else {
            return;
        };
        let group = self.group.0;
        tracing::error!(group, index, "this replica differs from a quorum, and will be rebuilt");
        METRICS.scrub_mismatches.inc();
        self.scrub.failures += 1;
        node.stale_slots.push(state.slot);
        self.needs_sync = true;
        self.step_down();
    }
}
