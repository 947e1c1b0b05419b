//! The corrected clock, and the timestamps taken from it.
//!
//! No guarantee rests on it. A clock that is far off would only make transactions too old, so each
//! process follows the median of the raw clocks that it hears, its own included.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use prometheus::{Gauge, register_gauge};
use sextant_protocol::{NodeId, Now, Timestamp};

/// A beacon's delay makes its sender seem behind. Within this much of the median, the process's
/// own clock is the better guess.
const TOLERANCE_MICROS: i64 = 10_000;

static OFFSET: LazyLock<Gauge> = LazyLock::new(|| {
    register_gauge!("sextant_clock_offset_seconds", "How far the median clock is ahead of ours")
        .expect("the name is unique")
});

pub(crate) struct Clock {
    /// What each clock read when this process started, going by its last beacon. Counting from
    /// there keeps a jump of our own clock out of what we know of the others.
    origins: BTreeMap<NodeId, i64>,
    origin: i64,
    offset_micros: i64,
    issuer: u64,
    counter: u64,
}

fn origin(wall_micros: u64, now: Now) -> i64 {
    (wall_micros as i64).saturating_sub(now.elapsed.as_micros() as i64)
}

impl Clock {
    pub fn new(issuer: u64, now: Now) -> Clock {
        let origin = origin(now.wall_micros, now);
        Clock { origins: BTreeMap::new(), origin, offset_micros: 0, issuer, counter: 0 }
    }

    pub fn hear(&mut self, peer: NodeId, wall_micros: u64, now: Now) {
        self.origins.insert(peer, origin(wall_micros, now));
        let own = origin(now.wall_micros, now);
        let mut all: Vec<i64> = self.origins.values().copied().collect();
        all.sort_unstable();
        let median = own.clamp(all[(all.len() - 1) / 2], all[all.len() / 2]);
        self.offset_micros = median.saturating_sub(own);
        self.origin = if self.offset_micros.abs() > TOLERANCE_MICROS { median } else { own };
        OFFSET.set(self.offset_micros as f64 / 1e6);
    }

    pub fn forget(&mut self, peer: NodeId) {
        self.origins.remove(&peer);
    }

    pub fn has_heard(&self, peer: NodeId) -> bool {
        self.origins.contains_key(&peer)
    }

    pub fn micros(&self, now: Now) -> u64 {
        self.origin.saturating_add(now.elapsed.as_micros() as i64).max(0) as u64
    }

    pub fn offset_micros(&self) -> i64 {
        self.offset_micros
    }

    pub fn issue(&mut self, micros: u64) -> Timestamp {
        self.counter += 1;
        Timestamp { micros, issuer: self.issuer, counter: self.counter }
    }
}
