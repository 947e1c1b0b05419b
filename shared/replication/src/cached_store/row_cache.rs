//! Some of the store's rows, in order, and the ranges in which they are all that it has.
//!
//! Room is made as by a clock: a hand goes round the rows in key order, and takes those that have
//! not been read since it last came by. So the rows in steady use are the last to go.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::Range;

use bytes::Bytes;
use rangemap::RangeSet;

use crate::Slot;
use crate::rows::{self, RowKey};
use crate::view::fetch;

/// How many rows a cursor copies at a time.
const BATCH_ROWS: usize = 16;
/// The hand takes a row after sparing this many, so that making room never stalls the node.
const MAX_SPARED: usize = 64;
/// What a row costs here beyond its cost in a table: its slot, its value's count of owners, and
/// the emptier nodes of a tree that is filled in key order.
const ROW_EXTRA_BYTES: usize = 96;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub slot: Slot,
    key: RowKey,
}

impl Place {
    pub fn new(slot: Slot, key: &[u8]) -> Place {
        Place { slot, key: RowKey::new(key) }
    }

    pub fn key(&self) -> &[u8] {
        &self.key.bytes
    }

    /// The very next place.
    pub fn after(&self) -> Place {
        let mut next = self.clone();
        // The key's head is padded with zeros, so it stays right.
        next.key.bytes.push(0);
        next
    }
}

/// A key that the store has, with its value if that is at hand.
pub(super) type Seen = (Place, Option<Bytes>);

pub(super) fn cost(place: &Place, value: Option<&Bytes>) -> usize {
    ROW_EXTRA_BYTES + rows::cost(place.key(), value)
}

struct Row {
    value: Option<Bytes>,
    was_read: bool,
}

#[derive(Default)]
pub(super) struct RowCache {
    rows: BTreeMap<Place, Row>,
    /// Every key that the store has in these ranges is among the rows.
    whole: RangeSet<Place>,
    /// `None` is before the first row.
    hand: Option<Place>,
    row_bytes: usize,
    /// Each end of a range costs as much as a bare row.
    range_bytes: usize,
    room_bytes: usize,
}

impl RowCache {
    pub fn room_bytes(&self) -> usize {
        self.room_bytes
    }

    pub fn resize(&mut self, room_bytes: usize) {
        self.room_bytes = room_bytes;
        self.fit();
    }

    /// What the store would answer, if that is known.
    pub fn get(&mut self, place: &Place) -> Option<Option<Bytes>> {
        let Some(row) = self.rows.get_mut(place) else {
            return self.whole.contains(place).then_some(None);
        };
        row.was_read = true;
        row.value.as_ref().map(|value| Some(fetch(value)))
    }

    /// Moves the first few rows of `rest` to `batch`, and shortens `rest` by what it has passed.
    /// False if it does not know how `rest` begins. The batch must be empty, and `rest` must not.
    pub fn take_batch(
        &mut self,
        rest: &mut Range<Place>,
        forward: bool,
        batch: &mut VecDeque<Seen>,
    ) -> bool {
        let whole = match forward {
            true => self.whole.get(&rest.start),
            false => self.whole.overlapping(&*rest).next_back().filter(|it| it.end >= rest.end),
        };
        let Some(whole) = whole else { return false };
        let (start, end) = ((&whole.start).max(&rest.start), (&whole.end).min(&rest.end));
        let mut rows = self.rows.range_mut(start..end);
        let rows = std::iter::from_fn(|| if forward { rows.next() } else { rows.next_back() });
        batch.extend(rows.take(BATCH_ROWS).map(|(place, row)| {
            row.was_read = true;
            (place.clone(), row.value.clone())
        }));
        let last = batch.get(BATCH_ROWS - 1).map(|(place, _)| place);
        match forward {
            true => rest.start = last.map_or_else(|| end.clone(), Place::after),
            false => rest.end = last.unwrap_or(start).clone(),
        }
        true
    }

    pub fn put(&mut self, place: Place, value: Bytes) {
        self.insert(place, Some(value));
        self.fit();
    }

    /// The store has this key, with a value that is not to be held.
    pub fn put_bare(&mut self, place: Place) {
        match self.whole.contains(&place) {
            true => self.insert(place, None),
            false => self.delete(&place),
        }
        self.fit();
    }

    pub fn delete(&mut self, place: &Place) {
        self.row_bytes -= self.rows.remove(place).map_or(0, |row| cost(place, row.value.as_ref()));
    }

    /// These are all the keys that the store has in `range`. A value that the scan did not read is
    /// let go, since nearly always a newer one in the table hides it.
    pub fn learn(&mut self, range: Range<Place>, seen: Vec<Seen>) {
        seen.into_iter().for_each(|(place, value)| self.insert(place, value));
        self.forget(range.clone());
        self.whole.insert(range.clone());
        let joined = self.whole.get(&range.start).expect("it is not empty");
        for (end, outer_end) in [(&range.start, &joined.start), (&range.end, &joined.end)] {
            match end == outer_end {
                true => self.range_bytes += cost(end, None),
                // It was a neighbour's end, too.
                false => self.range_bytes -= cost(end, None),
            }
        }
        self.fit();
    }

    /// The rows stay, but may no longer be all that there are.
    fn forget(&mut self, range: Range<Place>) {
        for Range { start, end } in self.whole.overlapping(&range) {
            let ends =
                [(start, &range.start, *start < range.start), (end, &range.end, *end > range.end)];
            for (end, cut, sticks_out) in ends {
                match sticks_out {
                    true => self.range_bytes += cost(cut, None),
                    false => self.range_bytes -= cost(end, None),
                }
            }
        }
        self.whole.remove(range);
    }

    fn insert(&mut self, place: Place, value: Option<Bytes>) {
        let bare_bytes = cost(&place, None);
        let row = self.rows.entry(place).or_insert_with(|| {
            self.row_bytes += bare_bytes;
            Row { value: None, was_read: false }
        });
        self.row_bytes += value.as_ref().map_or(0, Bytes::len);
        self.row_bytes -= mem::replace(&mut row.value, value).map_or(0, |old| old.len());
    }

    fn fit(&mut self) {
        while self.row_bytes + self.range_bytes > self.room_bytes {
            // Ranges that hold no row may lie where the hand never takes one.
            if self.range_bytes > self.room_bytes / 2 {
                let first = self.whole.first().expect("ranges take up room");
                self.forget(first.clone());
            } else {
                self.move_hand();
            }
        }
    }

    /// Takes one row, or goes back to the start. There must be a row.
    fn move_hand(&mut self) {
        let first = || self.rows.keys().next().expect("rows take up room").clone();
        let mut from = self.hand.take().unwrap_or_else(first);
        let mut spared = 0;
        let mut taken = self.rows.extract_if(from.clone().., |place, row| {
            let is_spared = mem::take(&mut row.was_read) && spared < MAX_SPARED;
            if is_spared {
                (spared, from) = (spared + 1, place.after());
            }
            !is_spared
        });
        let Some((place, row)) = taken.next() else { return };
        drop(taken);
        self.row_bytes -= cost(&place, row.value.as_ref());
        self.hand = Some(place.after());
        // From the last row that was spared, so that no crumbs are left between those taken.
        self.forget(from..place.after());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::GroupId;

    #[test]
    fn it_counts_what_it_holds_and_holds_no_more_than_fits() {
        let (mut cache, mut random) = (RowCache::default(), fastrand::Rng::with_seed(1));
        let slot = Slot { group: GroupId(0), generation: 0 };
        let place = |n: u8| Place::new(slot, &vec![n; usize::from(n) * 7 % 90 + 1]);
        cache.resize(6000);
        for _ in 0..20_000 {
            let (n, value) = (random.u8(..60), Bytes::from(vec![0; random.usize(..300)]));
            match random.u8(..6) {
                0 => cache.put(place(n), value),
                1 => cache.put_bare(place(n)),
                2 => cache.delete(&place(n)),
                3 => drop(cache.get(&place(n))),
                _ => cache.learn(place(n)..place(n + random.u8(1..5)), Vec::new()),
            }
            let rows = cache.rows.iter().map(|(place, row)| cost(place, row.value.as_ref()));
            let ranges = cache.whole.iter().map(|it| cost(&it.start, None) + cost(&it.end, None));
            assert_eq!((cache.row_bytes, cache.range_bytes), (rows.sum(), ranges.sum()));
            assert!(cache.row_bytes + cache.range_bytes <= 6000);
        }
    }
}
