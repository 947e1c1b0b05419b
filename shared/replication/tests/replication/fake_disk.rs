//! A disk in memory that finishes jobs late, and that loses in a crash what a real one could.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use bytes::Bytes;
use sextant_replication::{
    Change, Cursor, Disk, Entry, Fault, GroupId, Job, Log, Slot, Store, Writing,
};

#[derive(Clone, Default)]
pub struct FakeDisk(pub Rc<RefCell<Platter>>);

#[derive(Default)]
pub struct Platter {
    states: BTreeMap<GroupId, Vec<u8>>,
    pub entries: BTreeMap<GroupId, BTreeMap<u64, Entry>>,
    pub visible: Contents,
    durable: Contents,
    queue: VecDeque<Job>,
    finished: u64,
    pub is_log_full: bool,
    pub is_store_stalled: bool,
    pub syncs: usize,
    pub log_reads: usize,
    pub store_reads: usize,
    pub rows_written: usize,
    pub seals: usize,
}

#[derive(Clone, Default)]
pub struct Contents {
    pub rows: BTreeMap<(Slot, Vec<u8>), Bytes>,
    seals: BTreeMap<Slot, u64>,
}

impl FakeDisk {
    pub fn disk(&self) -> Disk {
        Disk { log: Box::new(self.clone()), store: Box::new(self.clone()) }
    }

    /// Does the next job, if there is one.
    pub fn work(&self) {
        let platter = &mut *self.0.borrow_mut();
        let Some(job) = platter.queue.pop_front_if(|_| !platter.is_store_stalled) else { return };
        match job {
            Job::Write { slot, rows } => {
                for (key, value) in rows.iter() {
                    platter.rows_written += 1;
                    match value {
                        Some(value) => {
                            platter.visible.rows.insert((slot, key.into()), value.clone())
                        }
                        None => platter.visible.rows.remove(&(slot, key.into())),
                    };
                }
            }
            Job::Seal(seals) => {
                platter.visible.seals.extend(seals);
                platter.durable = platter.visible.clone();
                platter.seals += 1;
            }
        }
        platter.finished += 1;
    }

    /// Each row that was changed since the last seal is kept or lost at random.
    pub fn lose_power(&self, random: &mut fastrand::Rng) {
        let Platter { visible, durable, queue, finished, .. } = &mut *self.0.borrow_mut();
        durable.rows.retain(|key, _| visible.rows.contains_key(key) || random.bool());
        durable.rows.extend(visible.rows.clone().into_iter().filter(|_| random.bool()));
        *visible = durable.clone();
        queue.clear();
        *finished = 0;
    }

    /// A row is lost from the store, and no checksum notices.
    pub fn lose_row(&self, key: &str) {
        let Platter { visible, durable, .. } = &mut *self.0.borrow_mut();
        for contents in [visible, durable] {
            contents.rows.retain(|(_, it), _| it != key.as_bytes());
        }
    }

    pub fn lose_store(&self) {
        let mut platter = self.0.borrow_mut();
        (platter.visible, platter.durable) = Default::default();
    }
}

impl Log for FakeDisk {
    fn state(&self, group: GroupId) -> Result<Option<Vec<u8>>, Fault> {
        Ok(self.0.borrow().states.get(&group).cloned())
    }

    fn read(&self, group: GroupId, low: u64, high: u64) -> Result<Vec<Entry>, Fault> {
        let mut platter = self.0.borrow_mut();
        platter.log_reads += 1;
        Ok(platter.entries[&group].range(low..high).map(|(_, entry)| entry.clone()).collect())
    }

    /// It takes effect when it is polled.
    fn write(&mut self, changes: Vec<Change>) -> Writing {
        let disk = self.clone();
        Box::pin(async move { disk.write_now(changes) })
    }
}

impl FakeDisk {
    fn write_now(&self, changes: Vec<Change>) -> Result<(), Fault> {
        let mut platter = self.0.borrow_mut();
        if platter.is_log_full {
            return Err(Fault::Disk("no space left".into()));
        }
        platter.syncs += 1;
        for change in changes {
            platter.states.insert(change.group, change.state);
            let entries = platter.entries.entry(change.group).or_default();
            *entries = entries.split_off(&(change.floor + 1));
            if let Some(first) = change.entries.first() {
                entries.split_off(&first.index);
            }
            entries.extend(change.entries.into_iter().map(|entry| (entry.index, entry)));
        }
        Ok(())
    }
}

impl Store for FakeDisk {
    fn slots(&self) -> Result<BTreeMap<Slot, u64>, Fault> {
        let contents = &self.0.borrow().visible;
        Ok(contents.rows.keys().map(|(slot, _)| (*slot, 0)).chain(contents.seals.clone()).collect())
    }

    fn discard(&mut self) -> Result<(), Fault> {
        self.lose_store();
        Ok(())
    }

    fn get(&self, slot: Slot, key: &[u8]) -> Result<Option<Bytes>, Fault> {
        self.0.borrow_mut().store_reads += 1;
        Ok(self.0.borrow().visible.rows.get(&(slot, key.into())).cloned())
    }

    fn scan(
        &self,
        slot: Slot,
        start: &[u8],
        end: Option<&[u8]>,
        forward: bool,
    ) -> Result<Box<dyn Cursor + '_>, Fault> {
        let mut platter = self.0.borrow_mut();
        platter.store_reads += 1;
        let mut rows: Vec<_> = (platter.visible.rows.range((slot, start.into())..))
            .take_while(|((of, key), _)| *of == slot && end.is_none_or(|end| &key[..] < end))
            .map(|((_, key), value)| (key.clone(), value.clone()))
            .collect();
        if forward {
            rows.reverse();
        }
        Ok(Box::new(Stack(rows)))
    }

    fn begin(&mut self, job: Job) {
        self.0.borrow_mut().queue.push_back(job);
    }

    fn finished(&mut self) -> Result<u64, Fault> {
        Ok(self.0.borrow().finished)
    }

    fn remove(&mut self, slot: Slot) {
        while !self.0.borrow().queue.is_empty() && !self.0.borrow().is_store_stalled {
            self.work();
        }
        let Platter { visible, durable, .. } = &mut *self.0.borrow_mut();
        for contents in [visible, durable] {
            contents.rows.retain(|(of, _), _| *of != slot);
            contents.seals.remove(&slot);
        }
    }
}

struct Stack(Vec<(Vec<u8>, Bytes)>);

impl Cursor for Stack {
    fn key(&self) -> Option<&[u8]> {
        self.0.last().map(|(key, _)| &key[..])
    }

    fn value(&self) -> Result<Bytes, Fault> {
        Ok(self.0.last().unwrap().1.clone())
    }

    fn advance(&mut self) -> Result<(), Fault> {
        self.0.pop();
        Ok(())
    }
}
