//! Reads that take no place in the queue: pages, and reads that need not be consistent.
//!
//! A transaction is acknowledged before its marks are applied, so such a read waits for the write
//! marks that are on its items when it arrives. Later ones belong to transactions that had not been
//! acknowledged when it began.

use std::time::Duration;

use sextant_calls::{GRACE, ReplyTo};
use sextant_item::{ItemKey, KeyRange, Table, TableId};
use sextant_protocol::{
    Actions, Failure, LocalKind, PageRequest, PartitionRequest, Reply, Timestamp,
};
use sextant_replication::View;

use super::evaluate::evaluate;
use super::lanes::Access;
use super::{Partition, items, page, tables};
use crate::Result;
use crate::turn::Turn;

pub(super) enum Read {
    /// Eventually consistent Gets.
    Items(Actions),
    Page(PageRequest),
}

pub(super) struct Reader {
    read: Read,
    pub to: ReplyTo,
    marks: Vec<Timestamp>,
    /// A consistent read then fails. Any other goes ahead.
    until: Duration,
}

impl Read {
    fn is_consistent(&self) -> bool {
        matches!(self, Read::Page(page) if page.consistent)
    }

    /// The tables that it reads, with the versions that it was checked against.
    fn tables(&self) -> Vec<(TableId, u64)> {
        match self {
            Read::Items(gets) => {
                gets.iter().map(|get| (get.key.table(), get.table_version)).collect()
            }
            Read::Page(page) => vec![(page.table, page.table_version)],
        }
    }

    /// `tables` answers to [`Read::tables`], by position.
    fn reply(&self, view: &View<'_>, tables: &[&Table]) -> Result<Reply> {
        match self {
            Read::Page(request) => page::read(view, tables[0], request),
            Read::Items(gets) => {
                let results = gets.iter().zip(tables).map(|(get, table)| {
                    let stored = items::read(view, &get.key)?;
                    Ok(evaluate(table, get, stored.as_ref().map(|stored| &stored.item))?.0)
                });
                Ok(Reply::Results(results.collect::<Result<_>>()?))
            }
        }
    }
}

/// Serves a read from a replica that may be behind. None sends it on to another.
pub(crate) fn stale_read(view: &View<'_>, request: PartitionRequest) -> Result<Option<Reply>> {
    let read = match request {
        PartitionRequest::Local { kind: LocalKind::EventualRead, actions } => Read::Items(actions),
        PartitionRequest::Page(page) if !page.consistent => Read::Page(page),
        _ => return Ok(None),
    };
    let mut found = Vec::new();
    for (id, version) in read.tables() {
        match tables::stored(view, id)? {
            Some(table) if table.version == version => found.push(table),
            _ => return Ok(None),
        }
    }
    read.reply(view, &found.iter().collect::<Vec<_>>()).map(Some)
}

impl Partition {
    pub(super) fn read(
        &mut self,
        turn: &mut Turn<'_>,
        read: Read,
        to: ReplyTo,
        deadline: Duration,
    ) -> Result<()> {
        let marks: Vec<Timestamp> = match &read {
            Read::Items(gets) => (gets.iter().filter_map(|get| self.lanes.get(&get.key)))
                .flat_map(|lane| lane.rivals(Access::Read).map(|(mark, _)| mark))
                .collect(),
            Read::Page(page) => self.rows(page).map_or_else(Vec::new, |rows| {
                let within = |key: &ItemKey| rows.contains(key.as_bytes());
                let marks = self.marks.iter().filter(|(_, mark)| mark.written_keys().any(within));
                marks.map(|(&timestamp, _)| timestamp).collect()
            }),
        };
        if marks.is_empty() {
            return self.answer_read(turn, &read, to);
        }
        let brief = deadline.min(turn.caller.now() + GRACE);
        let until = if read.is_consistent() { deadline } else { brief };
        self.readers.push(Reader { read, to, marks, until });
        Ok(())
    }

    pub(super) fn serve_readers(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        for mut reader in std::mem::take(&mut self.readers) {
            reader.marks.retain(|mark| self.marks.contains_key(mark));
            if !reader.marks.is_empty() && turn.caller.now() < reader.until {
                self.readers.push(reader);
            } else if !reader.marks.is_empty() && reader.read.is_consistent() {
                turn.bounce(reader.to, Reply::Failed(Failure::Throttled));
            } else {
                self.answer_read(turn, &reader.read, reader.to)?;
            }
        }
        Ok(())
    }

    /// The items of the table whose marks a page must wait for. A global index has none.
    fn rows(&self, page: &PageRequest) -> Option<KeyRange> {
        page::rows(self.tables.get(page.table)?, page)
    }

    fn answer_read(&mut self, turn: &mut Turn<'_>, read: &Read, to: ReplyTo) -> Result<()> {
        let tables =
            read.tables().into_iter().map(|(id, version)| self.tables.current(id, version));
        let reply = match tables.collect::<std::result::Result<Vec<_>, _>>() {
            Ok(tables) => read.reply(&turn.log.view(), &tables)?,
            Err(stale) => {
                turn.bounce(to, Reply::Failed(stale));
                return Ok(());
            }
        };
        let mut unsettled = false;
        match read {
            Read::Items(gets) => {
                for key in gets.iter().map(|get| &get.key) {
                    self.thomas.see(key);
                    unsettled |= turn.log.is_key_unsettled(key.as_bytes());
                }
            }
            Read::Page(page) => {
                for range in self.rows(page).iter().chain([&page.range]) {
                    self.thomas.see_range(range);
                    unsettled |= turn.log.is_unsettled(&range.start, &range.end);
                }
            }
        }
        // Even a read that needs no confirmed leader shows only what is committed.
        if unsettled || read.is_consistent() {
            turn.answer_read(unsettled, to, reply);
        } else {
            turn.bounce(to, reply);
        }
        Ok(())
    }
}
