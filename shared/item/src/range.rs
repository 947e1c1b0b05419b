//! Ranges of keys within one table or index: what a Query, a Scan or one page of them covers.

use std::ops::{Bound, RangeInclusive};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::key::head;
use crate::{Index, ItemKey, KeyValue, Table, TableId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    /// Inclusive.
    pub start: Bytes,
    /// Exclusive.
    pub end: Bytes,
}

/// What a Query asks of the first range attribute that it does not fix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RangeTest<'a> {
    Within(Bound<KeyValue<'a>>, Bound<KeyValue<'a>>),
    BeginsWith(KeyValue<'a>),
}

impl RangeTest<'_> {
    pub const ANY: RangeTest<'static> = RangeTest::Within(Bound::Unbounded, Bound::Unbounded);
}

impl KeyRange {
    /// An empty range ends where it starts, since ordered maps refuse one that runs backwards.
    fn new(start: Bytes, end: Bytes) -> KeyRange {
        KeyRange { end: if end < start { start.clone() } else { end }, start }
    }

    pub fn of_hashes(table: TableId, hashes: RangeInclusive<u32>) -> KeyRange {
        let head = |hash: u32| u64::from(table.0) << 32 | u64::from(hash);
        let bytes = |head: u64| Bytes::copy_from_slice(&head.to_be_bytes());
        KeyRange::new(bytes(head(*hashes.start())), bytes(head(*hashes.end()).saturating_add(1)))
    }

    pub fn whole(table: TableId) -> KeyRange {
        KeyRange::of_hashes(table, 0..=u32::MAX)
    }

    pub fn table(&self) -> TableId {
        TableId((head(&self.start) >> 32) as u32)
    }

    /// The hashes that it touches. An empty range touches the one at its start.
    pub fn hashes(&self) -> RangeInclusive<u32> {
        let first = head(&self.start);
        let last = head(&self.end).saturating_sub(u64::from(self.end.len() <= 8));
        first as u32..=last.clamp(first, first | u64::from(u32::MAX)) as u32
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        &self.start[..] <= key && key < &self.end[..]
    }

    pub fn is_empty(&self) -> bool {
        self.start >= self.end
    }

    pub fn intersect(&self, other: &KeyRange) -> KeyRange {
        KeyRange::new((&self.start).max(&other.start).clone(), (&self.end).min(&other.end).clone())
    }

    /// What is left for a forward page that resumes after `key`.
    pub fn after(&self, key: &ItemKey) -> KeyRange {
        let start = [key.as_bytes(), &[0]].concat().into();
        self.intersect(&KeyRange { start, end: self.end.clone() })
    }

    /// What is left for a backward page that resumes before `key`.
    pub fn before(&self, key: &ItemKey) -> KeyRange {
        self.intersect(&KeyRange { start: self.start.clone(), end: key.bytes().clone() })
    }
}

/// The first key after all that begin with `prefix`.
fn past(mut prefix: Vec<u8>) -> Vec<u8> {
    // Every encoded attribute has a byte below 0xff, so the carry never reaches the hash.
    while prefix.pop_if(|byte| *byte == 0xff).is_some() {}
    if let Some(last) = prefix.last_mut() {
        *last += 1;
    }
    prefix
}

impl Table {
    /// The keys whose leading attributes, all hash attributes among them, are `fixed`, and whose
    /// next attribute passes `test`.
    pub fn range_of(
        &self,
        index: Option<&Index>,
        fixed: &[KeyValue<'_>],
        test: RangeTest<'_>,
    ) -> KeyRange {
        let (hash, range) = fixed.split_at(self.schema(index).hash.len().min(fixed.len()));
        let mut prefix = self.begin_key(index, hash.iter().copied());
        range.iter().for_each(|value| value.encode(&mut prefix));
        let with = |value: KeyValue<'_>| {
            let mut key = prefix.clone();
            value.encode(&mut key);
            key
        };
        let (start, end) = match test {
            RangeTest::BeginsWith(value) => {
                value.encode_prefix(&mut prefix);
                (prefix.clone(), past(prefix))
            }
            RangeTest::Within(low, high) => (
                match low {
                    Bound::Included(value) => with(value),
                    Bound::Excluded(value) => past(with(value)),
                    Bound::Unbounded => prefix.clone(),
                },
                match high {
                    Bound::Included(value) => past(with(value)),
                    Bound::Excluded(value) => with(value),
                    Bound::Unbounded => past(prefix),
                },
            ),
        };
        KeyRange::new(start.into(), end.into())
    }

    /// Table keys that cover the items behind a range of a local index.
    pub fn rows_behind(&self, range: &KeyRange) -> KeyRange {
        KeyRange::of_hashes(self.id, range.hashes())
    }
}
