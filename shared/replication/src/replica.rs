//! One member of one group: the `raft` crate's state machine, and what it needs done.
//!
//! A turn takes what Raft has ready: entries go to the journal and committed ones to the state. It
//! never waits for the disk. The replica only notes that it needs a sync, and tells Raft afterwards.
//! A change of the commit index alone is never worth a sync, and rides on the next.

mod election;
mod inbound;
mod office;
mod outbound;
mod snapshot_in;
mod snapshot_out;

use std::time::Duration;

use raft::eraftpb::{self, ConfState};
use raft::{RawNode, StateRole};

use self::election::Election;
use self::office::Office;
use self::snapshot_in::Intake;
use self::snapshot_out::Sending;
use crate::journal::Journal;
use crate::node::{Node, Pressure};
use crate::recovery::Saved;
use crate::state::State;
use crate::wire::raft_id;
use crate::{Change, Entry, Fault, Group, GroupId, MemberId, Notice, Status};

/// How many appends a follower may leave unanswered before its leader sends it no more.
const APPENDS_IN_FLIGHT: usize = 16;

/// Another member, as this one sees it when it leads.
struct Peer {
    id: MemberId,
    is_preferred_to_me: bool,
    /// For how many more ticks its word stands that it could take over.
    willing_ticks: usize,
    /// Whether an answer to a heartbeat has had entries resent to it in this tick.
    was_prodded: bool,
    sending: Option<Sending>,
}

pub(crate) struct Replica {
    group: GroupId,
    /// In order of preference.
    peers: Vec<Peer>,
    raft: RawNode<Journal>,
    /// `None` after the store was lost, until a snapshot has arrived.
    pub state: Option<State>,
    /// The highest generation that a slot of this group may have in the store.
    generation: u32,
    /// Something has happened that the next turn must look at.
    pub has_news: bool,
    pub needs_sync: bool,
    last_ready: u64,
    /// Messages that wait for the sync.
    held: Vec<eraftpb::Message>,
    /// The latest acknowledgement that waits for checkpoints to catch up.
    withheld: Option<eraftpb::Message>,
    election: Election,
    office: Office,
    intake: Intake,
    transfers_begun: u64,
}

impl Replica {
    pub fn new(
        group: Group,
        mut journal: Journal,
        state: Option<State>,
        generation: u32,
        node: &Node,
    ) -> Result<Replica, Fault> {
        let settings = &node.settings;
        journal.members = ConfState::from((group.members.iter().copied().map(raft_id), []));
        let config = raft::Config {
            id: raft_id(node.me),
            applied: journal.hard_state.commit,
            heartbeat_tick: settings.heartbeat_ticks,
            election_tick: settings.election_ticks,
            // Raft draws from this range with a generator that cannot be seeded.
            min_election_tick: settings.election_ticks,
            max_election_tick: settings.election_ticks + 1,
            max_size_per_msg: settings.chunk_bytes as u64,
            max_inflight_msgs: APPENDS_IN_FLIGHT,
            check_quorum: true,
            pre_vote: true,
            skip_bcast_commit: true,
            ..Default::default()
        };
        let raft = RawNode::new(&config, journal, &slog::Logger::root(slog::Discard, slog::o!()))
            .map_err(|error| Fault::Refused(format!("bad replication settings: {error}")))?;
        let rank = |id: MemberId| group.members.iter().position(|member| *member == id);
        let peers = group.members.iter().filter(|id| **id != node.me).map(|&id| Peer {
            id,
            is_preferred_to_me: rank(id) < rank(node.me),
            willing_ticks: 0,
            was_prodded: false,
            sending: None,
        });
        Ok(Replica {
            group: group.id,
            peers: peers.collect(),
            election: Election::new(raft.raft.term),
            raft,
            state,
            generation,
            has_news: true,
            // What was read at the start may have been written by a process that died before it
            // could sync.
            needs_sync: true,
            last_ready: 0,
            held: Vec::new(),
            withheld: None,
            office: Office::default(),
            intake: Intake::default(),
            transfers_begun: 0,
        })
    }

    fn is_raft_leader(&self) -> bool {
        self.raft.raft.state == StateRole::Leader
    }

    fn applied(&self) -> u64 {
        self.state.as_ref().map_or(0, |state| state.applied)
    }

    /// How far the peer's log is known to match. Only a leader knows.
    fn matched(&self, peer: &Peer) -> u64 {
        self.raft.raft.prs().get(raft_id(peer.id)).map_or(0, |progress| progress.matched)
    }

    /// When this replica next needs a turn, apart from ticks.
    pub fn due(&self, node: &Node) -> Option<Duration> {
        let may_acknowledge = self.withheld.is_some() && node.pressure < Pressure::High;
        if self.has_news || may_acknowledge || self.intake.is_due(node) {
            return Some(Duration::ZERO);
        }
        self.office.due(&node.settings).or(self.election.campaign_at)
    }

    pub fn turn(
        &mut self,
        is_tick: bool,
        node: &mut Node,
        notices: &mut Vec<Notice>,
    ) -> Result<(), Fault> {
        if !is_tick && self.due(node).is_none_or(|due| due > node.now) {
            return Ok(());
        }
        self.has_news = false;
        if is_tick {
            self.tick(node);
        }
        self.take_in_snapshot(node)?;
        self.run_election(node);
        self.release_messages(node);
        loop {
            self.keep_office(node, notices);
            if !self.raft.has_ready() {
                break;
            }
            self.handle_ready(node)?;
        }
        self.send_snapshots(node)?;
        self.evict(node);
        self.raft.store().fault.take().map_or(Ok(()), Err)
    }

    fn tick(&mut self, node: &mut Node) {
        if self.is_raft_leader() {
            self.raft.tick();
        } else {
            // Raft's own tick would also campaign, which is the election's decision.
            self.raft.raft.election_elapsed += 1;
        }
        for peer in &mut self.peers {
            peer.willing_ticks = peer.willing_ticks.saturating_sub(1);
            peer.was_prodded = false;
        }
        self.office.tick(self.raft.raft.raft_log.committed);
        self.tick_sending(node);
        self.tick_intake(node);
    }

    fn handle_ready(&mut self, node: &mut Node) -> Result<(), Fault> {
        let mut ready = self.raft.ready();
        self.needs_sync |= ready.must_sync();
        self.last_ready = ready.number();
        self.send_as_leader(&ready.take_messages(), node);
        self.held.append(&mut ready.take_persisted_messages());
        let journal = self.raft.mut_store();
        for entry in ready.take_entries() {
            journal.append(Entry::from_raft(entry));
        }
        if let Some(hard_state) = ready.hs() {
            journal.hard_state = hard_state.clone();
        }
        if let Some(state) = &mut self.state {
            for entry in ready.take_committed_entries() {
                state.apply(&Entry::from_raft(entry), &*node.store)?;
            }
        }
        for read in ready.read_states() {
            self.office.confirm(&read.request_ctx);
        }
        self.raft.advance_append_async(ready);
        if !self.needs_sync {
            self.raft.on_persist_ready(self.last_ready);
        }
        // Raft counts a snapshot as applied at once, but refuses to hear so before it is synced.
        if self.raft.raft.raft_log.persisted >= self.raft.store().floor().index {
            self.raft.advance_apply();
        }
        self.release_messages(node);
        Ok(())
    }

    /// Keeps in memory only the entries that are unapplied, or that a follower is about to need.
    fn evict(&mut self, node: &Node) {
        let mut through = self.raft.raft.raft_log.applied;
        if self.is_raft_leader() && self.raft.store().cached_bytes() < node.settings.unapplied_bytes
        {
            let linked = self.peers.iter().filter(|peer| node.links_up.contains(&peer.id));
            through = linked.map(|peer| self.matched(peer)).fold(through, u64::min);
        }
        self.raft.mut_store().evict(through);
    }

    /// What the next write to the log must hold for this group.
    pub fn take_change(&mut self) -> Change {
        let (state, journal) = (self.state.as_ref(), self.raft.mut_store());
        let saved = Saved {
            term: journal.hard_state.term,
            vote: journal.hard_state.vote,
            commit: journal.hard_state.commit,
            floor: journal.floor(),
            last: journal.last(),
            generation: state.map_or(self.generation, |state| state.slot.generation),
            is_hollow: state.is_none(),
            checkpoint: state.map_or(0, |state| state.checkpoint),
            whole_at: state.map_or(0, |state| state.whole_at),
        };
        Change {
            group: self.group,
            floor: saved.floor.index,
            entries: journal.take_unwritten(),
            state: postcard::to_stdvec(&saved).expect("writing to memory cannot fail"),
        }
    }

    pub fn synced(&mut self) {
        self.needs_sync = false;
        self.has_news = true;
        self.raft.on_persist_ready(self.last_ready);
        self.raft.advance_apply();
    }

    /// For a node that keeps no log.
    pub fn skip_sync(&mut self) {
        let applied = self.applied();
        self.raft.mut_store().take_unwritten();
        self.raft.mut_store().truncate(applied);
        self.synced();
    }

    /// Drops the entries that a checkpoint has covered. A leader keeps those that its peers still
    /// need, which spares them a snapshot, if they fit in `spare_bytes`.
    pub fn truncate(&mut self, checkpoint: u64, spare_bytes: &mut usize) {
        let journal = self.raft.store();
        // Raft may not have been told yet of all that a snapshot brought.
        let checkpoint = checkpoint.min(self.raft.raft.raft_log.applied);
        let peers = self.peers.iter().filter(|_| self.is_raft_leader());
        let through = peers
            .map(|peer| peer.sending.as_ref().map_or(self.matched(peer), Sending::start_index))
            .filter(|needed| *needed >= journal.floor().index)
            .filter(|needed| journal.bytes_between(*needed, checkpoint) <= *spare_bytes)
            .fold(checkpoint, u64::min);
        *spare_bytes -= journal.bytes_between(through, checkpoint);
        self.raft.mut_store().truncate(through);
        self.needs_sync = true;
    }

    /// What a checkpoint has yet to cover, in the write-behind table and in the log.
    pub fn backlog_bytes(&self) -> (usize, usize) {
        let Some(state) = &self.state else { return (0, 0) };
        (state.bytes(), self.raft.store().bytes_between(state.checkpoint, state.applied))
    }

    pub fn lag(&self) -> u64 {
        let peers = self.peers.iter().filter(|_| self.is_raft_leader());
        let committed = self.raft.raft.raft_log.committed;
        peers.map(|peer| committed.saturating_sub(self.matched(peer))).max().unwrap_or(0)
    }

    pub fn status(&self) -> Status {
        Status {
            group: self.group,
            term: self.raft.raft.term,
            leads: self.is_raft_leader(),
            committed: self.raft.raft.raft_log.committed,
            applied: self.applied(),
            receiving_snapshot: self.intake.is_active()
                || !self.state.as_ref().is_some_and(State::is_whole),
        }
    }
}
