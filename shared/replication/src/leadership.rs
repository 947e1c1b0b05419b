//! What a leader has staged and proposed, and the rounds that wait on it.
//!
//! Barriers join the open round until it is flushed: as one entry if anything is staged, and as a
//! roll call otherwise. Either way the messages leave after the barrier was asked for, so a
//! quorum's answer proves that this node still led then. Only a few flushes are in flight at once,
//! which is what makes batches grow under load.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::time::Duration;

use bytes::Bytes;
use raft::RawNode;

use crate::cached_store::CachedStore;
use crate::journal::Journal;
use crate::roll_calls::RollCalls;
use crate::rows::Rows;
use crate::state::State;
use crate::{RollCall, Round, Settings, View};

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

/// What something that has left for the followers waits for.
#[derive(Clone, Copy, Default)]
struct Awaited {
    /// To be applied.
    index: u64,
    /// To be answered.
    roll_call: RollCall,
}

pub(crate) struct Leadership {
    unapplied: Unapplied,
    /// Keys that count as written until a round settles.
    in_doubt: BTreeMap<Bytes, Round>,
    pub open_round: Round,
    pub roll_calls: RollCalls,
    /// The most urgent barrier in the open round.
    barrier: Option<Urgency>,
    /// When a turn first found work that is still to be flushed.
    waiting_since: Option<Duration>,
    /// The rounds that have been flushed.
    flights: VecDeque<(Round, Awaited)>,
    /// When each entry and roll call left that is unconfirmed and has not called on the spare
    /// followers.
    departures: VecDeque<(Duration, Awaited)>,
}

impl Leadership {
    pub fn new(open_round: Round, last_roll_call: RollCall) -> Leadership {
        Leadership {
            unapplied: Unapplied::default(),
            in_doubt: BTreeMap::new(),
            open_round,
            roll_calls: RollCalls::after(last_roll_call),
            barrier: None,
            waiting_since: None,
            flights: VecDeque::new(),
            departures: VecDeque::new(),
        }
    }

    /// When a turn will have something to do, if nothing else happens.
    pub fn due(&self, settings: &Settings) -> Option<Duration> {
        let roll_call = self.is_roll_call_due(settings).then_some(Duration::ZERO);
        [roll_call, self.flush_due(settings), self.spares_due(settings)].into_iter().flatten().min()
    }

    fn spares_due(&self, settings: &Settings) -> Option<Duration> {
        self.departures.front().map(|(left_at, _)| *left_at + settings.spare_delay)
    }

    /// Whether the followers that were counted on have been slow, since this last said so.
    pub fn needs_spares(&mut self, settings: &Settings, now: Duration) -> bool {
        let is_late = self.spares_due(settings).is_some_and(|due| due <= now);
        if is_late {
            self.departures.clear();
        }
        is_late
    }

    fn is_roll_call_due(&self, settings: &Settings) -> bool {
        self.roll_calls.is_wanted()
            && self.roll_calls.in_flight() < settings.entries_in_flight.max(1)
    }

    fn flush_due(&self, settings: &Settings) -> Option<Duration> {
        let in_flight = if self.unapplied.staged.is_empty() {
            self.barrier?;
            self.roll_calls.in_flight()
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
                let index = self.flush(raft);
                self.departures.push_back((now, Awaited { index, ..Awaited::default() }));
            }
        }
        if self.is_roll_call_due(settings) {
            let roll_call = self.roll_calls.send(raft);
            self.departures.push_back((now, Awaited { roll_call, ..Awaited::default() }));
        }
    }

    /// Sends all that waits, however much is in flight.
    pub fn flush_all(&mut self, raft: &mut RawNode<Journal>) {
        self.flush(raft);
        if self.roll_calls.is_wanted() {
            self.roll_calls.send(raft);
        }
    }

    /// Raft must be leading in this leadership's term, and not be handing over. Returns the last
    /// index.
    fn flush(&mut self, raft: &mut RawNode<Journal>) -> u64 {
        self.waiting_since = None;
        let has_entry = !self.unapplied.staged.is_empty();
        if has_entry {
            let rows = std::mem::take(&mut self.unapplied.staged);
            raft.propose(Vec::new(), rows.encode()).expect("a leader takes every proposal");
            self.unapplied.proposed.push_back((raft.raft.raft_log.last_index(), rows));
        }
        let index = raft.raft.raft_log.last_index();
        if self.barrier.take().is_some() {
            let roll_call = if has_entry { RollCall::default() } else { self.roll_calls.ask() };
            self.flights.push_back((self.open_round, Awaited { index, roll_call }));
            self.open_round.0 += 1;
        }
        index
    }

    /// The highest round that settles now. Whatever confirms a round confirms the earlier ones.
    pub fn settle(&mut self, applied: u64) -> Option<Round> {
        while self.unapplied.proposed.pop_front_if(|(index, _)| *index <= applied).is_some() {}
        let answered = self.roll_calls.answered();
        let has_come = |it: &Awaited| it.index <= applied && it.roll_call <= answered;
        while self.departures.pop_front_if(|(_, awaited)| has_come(awaited)).is_some() {}
        let last = self.flights.iter().rposition(|(_, awaited)| has_come(awaited))?;
        let (settled, _) = self.flights.drain(..=last).next_back()?;
        self.in_doubt.retain(|_, round| *round > settled);
        Some(settled)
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
    /// until a barrier that was asked for afterwards has settled. If none of it is unsettled, an
    /// answered roll call is enough.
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

    /// The roll call that is answered once a quorum has confirmed, since this call, that this node
    /// leads. It waits for no write.
    pub fn roll_call(&mut self) -> RollCall {
        self.leadership.roll_calls.ask()
    }

    /// Makes a key count as written, until all that is staged so far has settled.
    pub fn unsettle(&mut self, key: Bytes) {
        let round = self.barrier(Urgency::Lazy);
        self.leadership.in_doubt.insert(key, round);
    }

    /// Whether a write that is staged or proposed, and not yet applied, lies in `start..end`.
    pub fn is_unsettled(&self, start: &[u8], end: &[u8]) -> bool {
        let Leadership { unapplied, in_doubt, .. } = &*self.leadership;
        let bounds = (Bound::Included(start), Bound::Excluded(end));
        start < end
            && (unapplied.layers().any(|layer| layer.range(start, Some(end)).next().is_some())
                || in_doubt.range::<[u8], _>(bounds).next().is_some())
    }

    /// The same for one key.
    pub fn is_key_unsettled(&self, key: &[u8]) -> bool {
        let Leadership { unapplied, in_doubt, .. } = &*self.leadership;
        unapplied.layers().any(|layer| layer.get(key).is_some()) || in_doubt.contains_key(key)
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
