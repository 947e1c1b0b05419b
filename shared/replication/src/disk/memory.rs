//! The disk of a node that keeps nothing. Its data lives in the write-behind tables, which are
//! never swept, so there is nothing here to read and nothing is ever written.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::{Change, Cursor, Entry, Fault, GroupId, Job, Log, Slot, Store, Writing};

pub(super) struct Nothing;

fn no_disk<T>() -> Result<T, Fault> {
    Err(Fault::Disk("this node runs in memory and has no disk".into()))
}

impl Log for Nothing {
    fn state(&self, _: GroupId) -> Result<Option<Vec<u8>>, Fault> {
        Ok(None)
    }

    fn read(&self, _: GroupId, _: u64, _: u64) -> Result<Vec<Entry>, Fault> {
        no_disk()
    }

    fn write(&mut self, _: Vec<Change>) -> Writing {
        Box::pin(async { Ok(()) })
    }

    fn is_volatile(&self) -> bool {
        true
    }
}

impl Store for Nothing {
    fn slots(&self) -> Result<BTreeMap<Slot, u64>, Fault> {
        Ok(BTreeMap::new())
    }

    fn discard(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    fn get(&self, _: Slot, _: &[u8]) -> Result<Option<Bytes>, Fault> {
        no_disk()
    }

    fn scan(
        &self,
        _: Slot,
        _: &[u8],
        _: Option<&[u8]>,
        _: bool,
    ) -> Result<Box<dyn Cursor + '_>, Fault> {
        no_disk()
    }

    fn begin(&mut self, _: Job) {}

    fn finished(&mut self) -> Result<u64, Fault> {
        no_disk()
    }

    fn remove(&mut self, _: Slot) {}
}
