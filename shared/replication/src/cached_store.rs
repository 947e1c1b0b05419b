//! The store as replicas use it: behind a cache of rows, and with a count of its jobs.
//!
//! sled charges a page to its own cache with all its overwritten versions, rounded up to a power of
//! two, so that cache may hold a third of what it is given, and a miss reads every version. This
//! one counts only its rows, and lives in the memory that the write-behind tables are not using.
//!
//! The cache shows the store as it will be when all the jobs that were begun have finished. Until
//! then the store itself may show any part of them, so a scan learns nothing from it. Slots are
//! never used twice, so the rows of a removed one are left to age out.

mod cursor;
mod row_cache;

use std::cell::RefCell;

use bytes::Bytes;

use self::cursor::CachedCursor;
use self::row_cache::{Place, RowCache};
use crate::metrics::METRICS;
use crate::{Cursor, Fault, Job, Slot, Store};

pub(crate) struct CachedStore {
    store: Box<dyn Store>,
    cache: RefCell<RowCache>,
    begun: u64,
    finished: u64,
}

/// Names a job that was given to the store.
#[derive(Clone, Copy)]
pub(crate) struct Ticket(u64);

impl CachedStore {
    /// The cache has no room until it is lent some.
    pub fn new(store: Box<dyn Store>) -> CachedStore {
        CachedStore { store, cache: RefCell::default(), begun: 0, finished: 0 }
    }

    /// For readers that must see what is really stored, or that would only flush the cache.
    pub fn uncached(&self) -> &dyn Store {
        &*self.store
    }

    /// So much memory is free for the cache, until this is said again.
    pub fn lend_memory(&mut self, bytes: usize) {
        self.cache.get_mut().resize(bytes);
    }

    pub fn get(&self, slot: Slot, key: &[u8]) -> Result<Option<Bytes>, Fault> {
        let (place, mut cache) = (Place::new(slot, key), self.cache.borrow_mut());
        if let Some(known) = cache.get(&place) {
            METRICS.cached_gets.inc();
            return Ok(known);
        }
        METRICS.cache_misses.inc();
        Ok(self.store.get(slot, key)?.inspect(|value| cache.put(place, value.clone())))
    }

    /// A cursor on the first key of `start..end` in the given direction. The range is not inverted.
    pub fn scan(
        &self,
        slot: Slot,
        start: &[u8],
        end: &[u8],
        forward: bool,
    ) -> Result<impl Cursor, Fault> {
        CachedCursor::open(self, Place::new(slot, start)..Place::new(slot, end), forward)
    }

    /// The keys of a `Write` must not be read again until it has finished.
    pub fn begin(&mut self, job: Job) -> Ticket {
        if let Job::Write { slot, rows } = &job {
            let cache = self.cache.get_mut();
            for (key, value) in rows.iter() {
                let place = Place::new(*slot, key);
                match value {
                    Some(value) if value.is_unique() => cache.put(place, value.clone()),
                    // A slice of a snapshot's packet would keep all of that alive.
                    Some(_) => cache.put_bare(place),
                    None => cache.delete(&place),
                }
            }
        }
        self.store.begin(job);
        self.begun += 1;
        Ticket(self.begun)
    }

    pub fn poll(&mut self) -> Result<(), Fault> {
        if !self.is_idle() {
            self.finished = self.store.finished()?;
        }
        Ok(())
    }

    /// As of the latest poll.
    pub fn is_finished(&self, ticket: Ticket) -> bool {
        ticket.0 <= self.finished
    }

    pub fn is_idle(&self) -> bool {
        self.finished == self.begun
    }

    pub fn remove(&mut self, slot: Slot) {
        self.store.remove(slot);
    }

    pub fn discard(&mut self) -> Result<(), Fault> {
        self.cache.take();
        self.store.discard()
    }
}
