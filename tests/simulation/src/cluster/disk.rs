//! A node's disk, which does the worst that the `Log` and `Store` traits allow.
//!
//! A write to the log that was interrupted is there whole or not at all, and if it is there it may
//! still be lost to a power cut. Of the store's writes since its last seal, a power cut leaves each
//! key with any of its values, or with a torn one that cannot be read.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use sextant_replication::{
    Change, Cursor, Disk, Entry, Fault, GroupId, Job, Log, Slot, Store, Writing,
};

use crate::chance::Chance;

#[derive(Clone)]
pub struct Drive(pub(super) Rc<RefCell<Platter>>);

pub(crate) struct Platter {
    random: Rng,
    latency: Duration,
    pub now: Duration,
    /// The next write to the log reports an error.
    pub fails_next_sync: bool,
    /// Every write reports an error.
    pub is_full: bool,
    /// Each write to the log takes this much longer.
    pub extra_sync_time: Duration,
    /// An error has been reported since the node started, so it has reason to halt.
    pub has_failed: bool,

    log: BTreeMap<GroupId, GroupLog>,
    /// What a power cut would leave of the log, if that is less than it holds.
    synced_log: Option<BTreeMap<GroupId, GroupLog>>,

    slots: BTreeMap<Slot, Stored>,
    /// What each write since the last seal replaced, oldest first.
    unsealed: Vec<(Slot, Bytes, Option<Value>)>,
    orders: VecDeque<(Duration, Order)>,
    finished: u64,
}

#[derive(Clone, Default)]
struct GroupLog {
    state: Vec<u8>,
    floor: u64,
    entries: VecDeque<Entry>,
}

#[derive(Default)]
struct Stored {
    rows: BTreeMap<Bytes, Value>,
    sealed: u64,
}

#[derive(Clone)]
enum Value {
    Whole(Bytes),
    Torn,
}

enum Order {
    Do(Job),
    Remove(Slot),
}

impl Value {
    fn read(&self) -> Result<Bytes, Fault> {
        match self {
            Value::Whole(bytes) => Ok(bytes.clone()),
            Value::Torn => Err(Fault::DamagedStore("a torn value was read".into())),
        }
    }
}

impl Drive {
    pub fn new(random: Rng, latency: Duration) -> Drive {
        Drive(Rc::new(RefCell::new(Platter {
            random,
            latency,
            now: Duration::ZERO,
            fails_next_sync: false,
            is_full: false,
            extra_sync_time: Duration::ZERO,
            has_failed: false,
            log: BTreeMap::new(),
            synced_log: None,
            slots: BTreeMap::new(),
            unsealed: Vec::new(),
            orders: VecDeque::new(),
            finished: 0,
        })))
    }

    pub fn mount(&self) -> Disk {
        let mut platter = self.0.borrow_mut();
        (platter.finished, platter.has_failed) = (0, false);
        Disk { log: Box::new(self.clone()), store: Box::new(self.clone()) }
    }
}

impl Platter {
    /// The index up to which the log holds the group.
    pub fn last_index(&self, group: GroupId) -> u64 {
        self.log
            .get(&group)
            .map_or(0, |log| log.entries.back().map_or(log.floor, |last| last.index))
    }

    /// The process has died, perhaps in the middle of one of the store's jobs.
    pub fn interrupt(&mut self) {
        if let Some((_, Order::Do(Job::Write { slot, rows }))) = self.orders.pop_front() {
            for (key, value) in rows.iter() {
                if self.random.bool() {
                    self.put(slot, key, value);
                }
            }
        }
        self.orders.clear();
    }

    /// Returns how many unsynced writes were lost, and how many torn.
    pub fn lose_power(&mut self) -> (u64, u64) {
        let (mut lost, mut torn) = (0, 0);
        if let Some(synced) = self.synced_log.take() {
            self.log = synced;
            lost += 1;
        }
        for (slot, key, old) in std::mem::take(&mut self.unsealed).into_iter().rev() {
            let Some(Stored { rows, .. }) = self.slots.get_mut(&slot) else { continue };
            match self.random.u32(..5) {
                0 | 1 => {
                    match old {
                        Some(old) => rows.insert(key, old),
                        None => rows.remove(&key),
                    };
                    lost += 1;
                }
                2 if rows.contains_key(&key) => {
                    rows.insert(key, Value::Torn);
                    torn += 1;
                }
                _ => {}
            }
        }
        (lost, torn)
    }

    /// The store silently forgets all that it held, as sled may after a flipped bit.
    pub fn roll_back_store(&mut self) {
        self.slots.clear();
        self.unsealed.clear();
    }

    /// A record appears in the slot that the group was founded with, as if a page had been misread.
    pub fn rot(&mut self, group: GroupId, key: &'static [u8]) {
        let stored = self.slots.entry(Slot { group, generation: 0 }).or_default();
        stored.rows.insert(Bytes::from_static(key), Value::Whole(Bytes::new()));
    }

    fn failure<T>(&mut self, why: &str) -> Result<T, Fault> {
        self.has_failed = true;
        Err(Fault::Disk(why.into()))
    }

    fn append(&mut self, changes: Vec<Change>) {
        for Change { group, floor, entries, state } in changes {
            let log = self.log.entry(group).or_default();
            if let Some(first) = entries.first() {
                while log.entries.pop_back_if(|entry| entry.index >= first.index).is_some() {}
            }
            log.entries.extend(entries);
            while log.entries.pop_front_if(|entry| entry.index <= floor).is_some() {}
            (log.state, log.floor) = (state, floor);
        }
    }

    fn put(&mut self, slot: Slot, key: &[u8], value: Option<&Bytes>) {
        let (rows, key) =
            (&mut self.slots.entry(slot).or_default().rows, Bytes::copy_from_slice(key));
        let old = match value {
            Some(value) => rows.insert(key.clone(), Value::Whole(value.clone())),
            None => rows.remove(&key),
        };
        self.unsealed.push((slot, key, old));
    }

    fn order(&mut self, order: Order) {
        let start = self.orders.back().map_or(self.now, |(due, _)| self.now.max(*due));
        self.orders.push_back((start + self.random.around(self.latency), order));
    }
}

impl Log for Drive {
    fn state(&self, group: GroupId) -> Result<Option<Vec<u8>>, Fault> {
        Ok(self.0.borrow().log.get(&group).map(|log| log.state.clone()))
    }

    fn read(&self, group: GroupId, low: u64, high: u64) -> Result<Vec<Entry>, Fault> {
        let platter = self.0.borrow();
        let entries = platter.log.get(&group).into_iter().flat_map(|log| &log.entries);
        Ok(entries.filter(|entry| (low..high).contains(&entry.index)).cloned().collect())
    }

    /// It takes effect when it is polled, so the host's loop decides how long it takes.
    fn write(&mut self, changes: Vec<Change>) -> Writing {
        let drive = self.clone();
        Box::pin(async move { drive.write_now(changes) })
    }
}

impl Drive {
    fn write_now(&self, changes: Vec<Change>) -> Result<(), Fault> {
        let platter = &mut *self.0.borrow_mut();
        if platter.is_full {
            return platter.failure("the disk is full");
        }
        if std::mem::take(&mut platter.fails_next_sync) {
            if platter.random.bool() {
                platter.synced_log.get_or_insert_with(|| platter.log.clone());
                platter.append(changes);
            }
            return platter.failure("the sync failed");
        }
        platter.synced_log = None;
        platter.append(changes);
        Ok(())
    }
}

impl Store for Drive {
    fn slots(&self) -> Result<BTreeMap<Slot, u64>, Fault> {
        Ok(self.0.borrow().slots.iter().map(|(&slot, stored)| (slot, stored.sealed)).collect())
    }

    fn discard(&mut self) -> Result<(), Fault> {
        self.0.borrow_mut().roll_back_store();
        Ok(())
    }

    fn get(&self, slot: Slot, key: &[u8]) -> Result<Option<Bytes>, Fault> {
        let platter = self.0.borrow();
        platter
            .slots
            .get(&slot)
            .and_then(|stored| stored.rows.get(key))
            .map(Value::read)
            .transpose()
    }

    fn scan(
        &self,
        slot: Slot,
        start: &[u8],
        end: Option<&[u8]>,
        forward: bool,
    ) -> Result<Box<dyn Cursor + '_>, Fault> {
        let low = Bound::Included(Bytes::copy_from_slice(start));
        let high = end.map_or(Bound::Unbounded, |end| Bound::Excluded(Bytes::copy_from_slice(end)));
        let mut scan = Scan { drive: self, slot, rest: (low, high), forward, row: None };
        scan.advance()?;
        Ok(Box::new(scan))
    }

    fn begin(&mut self, job: Job) {
        self.0.borrow_mut().order(Order::Do(job));
    }

    fn finished(&mut self) -> Result<u64, Fault> {
        let platter = &mut *self.0.borrow_mut();
        if platter.is_full {
            return platter.failure("the disk is full");
        }
        let now = platter.now;
        while let Some((_, order)) = platter.orders.pop_front_if(|(due, _)| *due <= now) {
            platter.finished += u64::from(matches!(order, Order::Do(_)));
            match order {
                Order::Do(Job::Write { slot, rows }) => {
                    rows.iter().for_each(|(key, value)| platter.put(slot, key, value));
                }
                Order::Do(Job::Seal(seals)) => {
                    platter.unsealed.clear();
                    for (slot, index) in seals {
                        platter.slots.entry(slot).or_default().sealed = index;
                    }
                }
                Order::Remove(slot) => drop(platter.slots.remove(&slot)),
            }
        }
        Ok(platter.finished)
    }

    fn remove(&mut self, slot: Slot) {
        self.0.borrow_mut().order(Order::Remove(slot));
    }
}

struct Scan<'a> {
    drive: &'a Drive,
    slot: Slot,
    rest: (Bound<Bytes>, Bound<Bytes>),
    forward: bool,
    row: Option<(Bytes, Value)>,
}

impl Cursor for Scan<'_> {
    fn key(&self) -> Option<&[u8]> {
        self.row.as_ref().map(|(key, _)| &key[..])
    }

    fn value(&self) -> Result<Bytes, Fault> {
        self.row.as_ref().expect("a cursor past its end is not read").1.read()
    }

    fn advance(&mut self) -> Result<(), Fault> {
        let platter = self.drive.0.borrow();
        let Some(stored) = platter.slots.get(&self.slot) else { return Ok(()) };
        let mut rest = stored.rows.range::<Bytes, _>((self.rest.0.as_ref(), self.rest.1.as_ref()));
        let row = if self.forward { rest.next() } else { rest.next_back() };
        self.row = row.map(|(key, value)| (key.clone(), value.clone()));
        if let Some((key, _)) = &self.row {
            let passed = if self.forward { &mut self.rest.0 } else { &mut self.rest.1 };
            *passed = Bound::Excluded(key.clone());
        }
        Ok(())
    }
}
