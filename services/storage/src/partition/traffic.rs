//! How busy a partition is, and where a split would divide its requests evenly.

use std::collections::VecDeque;
use std::time::Duration;

use sextant_protocol::{Load, PartitionRequest, Usage};

/// Long enough that a burst does not count as being busy.
const WINDOW: Duration = Duration::from_secs(5);
const SAMPLES: usize = 64;

pub(super) struct Traffic {
    since: Duration,
    items: u64,
    items_per_second: u64,
    /// The hashes of the latest requests.
    hashes: VecDeque<u32>,
}

impl Traffic {
    pub fn new(now: Duration) -> Traffic {
        Traffic { since: now, items: 0, items_per_second: 0, hashes: VecDeque::new() }
    }

    pub fn note(&mut self, request: &PartitionRequest) {
        use PartitionRequest::{Hold, Local, Page, Prepare};
        let (items, hash) = match request {
            Local { actions, .. } | Prepare { actions, .. } | Hold { actions, .. } => {
                (actions.len(), actions.first().map(|action| action.key.hash()))
            }
            Page(page) => (1, Some(*page.range.hashes().start())),
            _ => return,
        };
        self.items += items as u64;
        self.hashes.extend(hash);
        if self.hashes.len() > SAMPLES {
            self.hashes.pop_front();
        }
    }

    /// Whether clients would notice if background work took all that it may.
    pub fn is_busy(&self) -> bool {
        self.items.max(self.items_per_second * WINDOW.as_secs()) >= SAMPLES as u64
    }

    pub fn roll(&mut self, now: Duration) {
        if now >= self.since + WINDOW {
            let milliseconds = (now - self.since).as_millis() as u64;
            self.items_per_second = 1_000 * std::mem::take(&mut self.items) / milliseconds;
            self.since = now;
        }
    }

    pub fn load(&self, usage: Usage) -> Load {
        let mut hashes = Vec::from(self.hashes.clone());
        hashes.sort_unstable();
        let median = hashes.get(SAMPLES / 2).copied();
        let balance_point = median.filter(|&median| hashes[SAMPLES / 4] < median);
        Load { usage, items_per_second: self.items_per_second, balance_point }
    }
}
