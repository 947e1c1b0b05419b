//! What a leader has staged and proposed, and the rounds that wait on it.
//!
//! Barriers join the open round until it is flushed: as one entry if anything is staged, and as a
//! ReadIndex otherwise. Either way the messages leave after the barrier was asked for, so a
//! quorum's answer proves that this node still led then. Only a few flushes are in flight at once,
//! which is what makes batches grow under load.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use raft::RawNode;

use crate::cached_store::CachedStore;
use crate::journal::Journal;
use crate::rows::Rows;
use crate::state::State;
use crate::{Round, Settings, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// May wait for an entry to ride on.
    Lazy,
    /// May wait a fifth as long.
    Soon,
    Now,
}

/// A leader's writes that are not yet in its applied state.
#[derive(Default)]
pub(crate) struct Unapplied {
    staged: Rows,
    /// With their indexes, oldest first.
    proposed: VecDeque<(u64, Rows)>,
}

impl Unapplied {
    /// Newest first.
    pub fn layers(&self) -> impl Iterator<Item = &Rows> {
        [&self.staged].into_iter().chain(self.proposed.iter().rev().map(|(_, rows)| rows))
    }
}

/// A round that has been flushed.
struct Flight {
    round: Round,
    /// It settles when this has been applied...
    index: u64,
    /// ...and no ReadIndex of its own is still unanswered.
    awaits_read: bool,
}

pub(crate) struct Leadership {
    unapplied: Unapplied,
    pub open_round: Round,
    /// The most urgent barrier in the open round.
    barrier: Option<Urgency>,
    /// When a turn first found work that is still to be flushed.
    waiting_since: Option<Duration>,
    flights: VecDeque<Flight>,
    /// When each entry and ReadIndex left that is unconfirmed and has not called on the spare
    /// followers, with the last index and the open round as they were after it.
    departures: VecDeque<(Duration, u64, Round)>,
}

impl Leadership {
    pub fn new(open_round: Round) -> Leadership {
        Leadership {
            unapplied: Unapplied::default(),
            open_round,
            barrier: None,
            waiting_since: None,
            flights: VecDeque::new(),
            departures: VecDeque::new(),
        }
    }

    /// When a turn will have something to do, if nothing else happens.
    pub fn due(&self, settings: &Settings) -> Option<Duration> {
        self.flush_due(settings).into_iter().chain(self.spares_due(settings)).min()
    }

    fn spares_due(&self, settings: &Settings) -> Option<Duration> {
        self.departures.front().map(|(left_at, ..)| *left_at + settings.spare_delay)
    }

    /// Whether the followers that were counted on have been slow, since this last said so.
    pub fn needs_spares(&mut self, settings: &Settings, now: Duration) -> bool {
        let is_late = self.spares_due(settings).is_some_and(|due| due <= now);
        if is_late {
            self.departures.clear();
        }
        is_late
    }

    fn flush_due(&self, settings: &Settings) -> Option<Duration> {
        let in_flight = if self.unapplied.staged.is_empty() {
            self.barrier?;
            self.flights.iter().filter(|flight| flight.awaits_read).count()
        } else {
            self.unapplied.proposed.len()
        };
        if in_flight >= settings.entries_in_flight.max(1) {
            return None;
        }
        let delay = match self.barrier {
            Some(Urgency::Now) => Duration::ZERO,
            Some(Urgency::Soon) => settings.lazy_delay / 5,
            Some(Urgency::Lazy) | None => settings.lazy_delay,
        };
        // Work that no turn has found yet needs one to start its wait.
        Some(self.waiting_since.map_or(Duration::ZERO, |since| since + delay))
    }

    pub fn flush_if_due(
        &mut self,
        raft: &mut RawNode<Journal>,
        settings: &Settings,
        now: Duration,
    ) {
        if self.barrier.is_some() || !self.unapplied.staged.is_empty() {
            self.waiting_since.get_or_insert(now);
            if self.flush_due(settings).is_some_and(|due| due <= now) {
                self.flush(raft);
                self.departures.push_back((now, raft.raft.raft_log.last_index(), self.open_round));
            }
        }
    }

    /// Raft must be leading in this leadership's term, and not be handing over.
    pub fn flush(&mut self, raft: &mut RawNode<Journal>) {
        self.waiting_since = None;
        let has_entry = !self.unapplied.staged.is_empty();
        if has_entry {
            let rows = std::mem::take(&mut self.unapplied.staged);
            raft.propose(Vec::new(), rows.encode()).expect("a leader takes every proposal");
            self.unapplied.proposed.push_back((raft.raft.raft_log.last_index(), rows));
        }
        if self.barrier.take().is_some() {
            let round = self.open_round;
            self.open_round.0 += 1;
            let awaits_read = !has_entry && !raft.raft.prs().is_singleton();
            if awaits_read {
                raft.read_index(round.0.to_le_bytes().to_vec());
            }
            let index = raft.raft.raft_log.last_index();
            self.flights.push_back(Flight { round, index, awaits_read });
        }
    }

    /// A quorum has answered the ReadIndex that was sent with `context`.
    pub fn confirm(&mut self, context: &[u8]) {
        let mut flights = self.flights.iter_mut();
        if let Some(flight) = flights.find(|flight| flight.round.0.to_le_bytes() == context) {
            flight.awaits_read = false;
        }
    }

    /// The highest round that settles now. Whatever confirms a round confirms the earlier ones.
    pub fn settle(&mut self, applied: u64) -> Option<Round> {
        while self.unapplied.proposed.pop_front_if(|(index, _)| *index <= applied).is_some() {}
        let is_done = |flight: &Flight| flight.index <= applied && !flight.awaits_read;
        let last = self.flights.iter().rposition(is_done);
        let settled = last.and_then(|last| self.flights.drain(..=last).next_back());
        let unsettled = self.flights.front().map_or(self.open_round, |flight| flight.round);
        let is_confirmed = |&mut (_, index, next): &mut _| index <= applied && next <= unsettled;
        while self.departures.pop_front_if(is_confirmed).is_some() {}
        settled.map(|flight| flight.round)
    }
}

/// A group that this node leads.
pub struct Leader<'a> {
    pub(crate) leadership: &'a mut Leadership,
    pub(crate) state: &'a State,
    pub(crate) store: &'a CachedStore,
    pub(crate) limit_bytes: usize,
    pub(crate) is_node_congested: bool,
}

impl Leader<'_> {
    /// What is applied, proposed and staged. Nothing read here may be told to anyone as certain
    /// until a barrier that was asked for afterwards has settled.
    pub fn view(&self) -> View<'_> {
        View { unapplied: Some(&self.leadership.unapplied), state: self.state, store: self.store }
    }

    /// All that is staged between two turns goes into one atomic entry.
    pub fn put(&mut self, key: Bytes, value: Bytes) {
        self.leadership.unapplied.staged.insert(&key, Some(value));
    }

    pub fn delete(&mut self, key: Bytes) {
        self.leadership.unapplied.staged.insert(&key, None);
    }

    /// The round that settles once a quorum durably holds all that is staged or proposed before
    /// the next turn, and has confirmed since this call that this node leads.
    pub fn barrier(&mut self, urgency: Urgency) -> Round {
        self.leadership.barrier = self.leadership.barrier.max(Some(urgency));
        self.leadership.open_round
    }

    /// Whether a write that is staged or proposed, and not yet applied, lies in `start..end`.
    pub fn is_unsettled(&self, start: &[u8], end: &[u8]) -> bool {
        let mut layers = self.leadership.unapplied.layers();
        start < end && layers.any(|layer| layer.range(start, Some(end)).next().is_some())
    }

    /// The same for one key.
    pub fn is_key_unsettled(&self, key: &[u8]) -> bool {
        self.leadership.unapplied.layers().any(|layer| layer.get(key).is_some())
    }

    /// The keys that the next entry will put or delete.
    pub fn staged_keys(&self) -> impl Iterator<Item = &[u8]> {
        self.leadership.unapplied.staged.iter().map(|(key, _)| key)
    }

    /// Whether the caller should run no new writes for now. This only ends during a turn.
    pub fn is_congested(&self) -> bool {
        let unapplied_bytes: usize = self.leadership.unapplied.layers().map(Rows::bytes).sum();
        self.is_node_congested || unapplied_bytes >= self.limit_bytes.max(1)
    }
}
