//! A scan that runs in the cache for as long as that knows every key, and then goes on in the store.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use super::CachedStore;
use super::row_cache::{Place, Seen, cost};
use crate::metrics::METRICS;
use crate::view::fetch;
use crate::{Cursor, Fault};

/// The most that one scan adds to the cache.
const MAX_NOTED_BYTES: usize = 2 << 20;

/// It never holds the cache borrowed, since whoever visits its rows may read others meanwhile.
pub(super) struct CachedCursor<'a> {
    store: &'a CachedStore,
    forward: bool,
    batch: VecDeque<Seen>,
    /// What lies beyond the batch.
    rest: Range<Place>,
    /// Takes over all of the rest.
    stored: Option<NotingCursor<'a>>,
}

impl<'a> CachedCursor<'a> {
    pub fn open(store: &'a CachedStore, rest: Range<Place>, forward: bool) -> Result<Self, Fault> {
        let mut cursor =
            CachedCursor { store, forward, batch: VecDeque::new(), rest, stored: None };
        cursor.advance().map(|()| cursor)
    }
}

impl Cursor for CachedCursor<'_> {
    fn key(&self) -> Option<&[u8]> {
        match &self.stored {
            Some(stored) => stored.key(),
            None => self.batch.front().map(|(place, _)| place.key()),
        }
    }

    fn value(&self) -> Result<Bytes, Fault> {
        match (&self.stored, self.batch.front()) {
            (Some(stored), _) => stored.value(),
            (_, Some((_, Some(value)))) => Ok(fetch(value)),
            (_, bare) => {
                let (place, _) = bare.expect("the cursor is on a key");
                let value = self.store.get(place.slot, place.key())?;
                value.ok_or_else(|| Fault::DamagedStore("a row that it had is gone".into()))
            }
        }
    }

    fn advance(&mut self) -> Result<(), Fault> {
        if let Some(stored) = &mut self.stored {
            return stored.advance();
        }
        self.batch.pop_front();
        let CachedCursor { store, forward, batch, rest, stored } = self;
        while batch.is_empty() && !rest.is_empty() && stored.is_none() {
            if store.cache.borrow_mut().take_batch(rest, *forward, batch) {
                METRICS.cached_batches.inc();
            } else {
                METRICS.cache_misses.inc();
                *stored = Some(NotingCursor::open(store, rest.clone(), *forward)?);
            }
        }
        Ok(())
    }
}

/// The store's own cursor. When it is dropped, it tells the cache what it has passed, all at once,
/// so that no row can be taken from a range before the range is recorded.
struct NotingCursor<'a> {
    store: &'a CachedStore,
    cursor: Box<dyn Cursor + 'a>,
    range: Range<Place>,
    forward: bool,
    seen: RefCell<Vec<Seen>>,
    spare_bytes: Cell<usize>,
    /// Every position so far has been noted, the present one too.
    is_noting: bool,
    has_seen_all: bool,
}

impl<'a> NotingCursor<'a> {
    fn open(store: &'a CachedStore, range: Range<Place>, forward: bool) -> Result<Self, Fault> {
        let Range { start, end } = &range;
        let mut cursor = NotingCursor {
            store,
            cursor: store.store.scan(start.slot, start.key(), Some(end.key()), forward)?,
            range,
            forward,
            seen: RefCell::default(),
            spare_bytes: Cell::new(store.cache.borrow().room_bytes().min(MAX_NOTED_BYTES)),
            is_noting: store.is_idle(),
            has_seen_all: false,
        };
        cursor.note();
        Ok(cursor)
    }

    fn note(&mut self) {
        self.is_noting &= self.spare_bytes.get() > 0;
        if !self.is_noting {
            return;
        }
        match self.cursor.key().map(|key| Place::new(self.range.start.slot, key)) {
            Some(place) => {
                self.spend(cost(&place, None));
                self.seen.get_mut().push((place, None));
            }
            None => self.has_seen_all = true,
        }
    }

    fn spend(&self, bytes: usize) {
        self.spare_bytes.update(|spare| spare.saturating_sub(bytes));
    }
}

impl Cursor for NotingCursor<'_> {
    fn key(&self) -> Option<&[u8]> {
        self.cursor.key()
    }

    fn value(&self) -> Result<Bytes, Fault> {
        let value = self.cursor.value()?;
        if let Some((_, noted)) = self.seen.borrow_mut().last_mut().filter(|_| self.is_noting) {
            self.spend(value.len());
            *noted = Some(value.clone());
        }
        Ok(value)
    }

    fn advance(&mut self) -> Result<(), Fault> {
        // After a failure, the store's cursor may have skipped a key.
        self.cursor.advance().inspect_err(|_| self.is_noting = false).map(|()| self.note())
    }
}

impl Drop for NotingCursor<'_> {
    fn drop(&mut self) {
        let (seen, mut range) = (self.seen.take(), self.range.clone());
        match seen.last() {
            _ if self.has_seen_all => {}
            Some((last, _)) if self.forward => range.end = last.after(),
            Some((last, _)) => range.start = last.clone(),
            None => return,
        }
        self.store.cache.borrow_mut().learn(range, seen);
    }
}
