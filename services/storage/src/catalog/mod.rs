//! The catalog: the one list of tables, and the pushing of each change to every partition.
//!
//! A change is first replicated here, with a status that says it is under way. The leader then
//! installs it in every partition, and only after that answers and sets the final status. So the
//! partitions, which keep their own copies, never need the catalog to serve a request, and a leader
//! that takes over finds from the statuses what is left to do.

mod copies;
mod plan;
mod shape;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use sextant_calls::{Caller, Job, ReplyTo};
use sextant_item::{Table, TableId, TableStatus};
use sextant_protocol::{
    CatalogReply, CatalogRequest, MAX_TABLES, PartitionId, PartitionRequest, Refusal, Reply,
    Request,
};
use sextant_replication::View;

use self::shape::Shape;
pub(crate) use self::shape::newer_layout;
use crate::Result;
use crate::records::{self, Space};
use crate::turn::Turn;

/// More clients than this waiting on one table are refused.
const MAX_WAITING: usize = 64;
const MAX_LISTED: u32 = 1_000;

pub(crate) struct Catalog {
    shape: Shape,
    tables: usize,
    changes: BTreeMap<String, Change>,
    /// The backups that expire, by when.
    expiries: BTreeSet<(u64, String)>,
}

/// A table that some partition may not have in its latest version, or has yet to backfill.
#[derive(Default)]
struct Change {
    /// The version on its way out, and how that went.
    push: Option<(u64, Job<Option<Pushed>>)>,
    /// The last push did not end the change, so the next waits for a round of chores.
    resting: bool,
    waiting: Vec<Waiting>,
}

impl Change {
    fn answer(&mut self, turn: &mut Turn<'_>, table: &Table) {
        for waiting in self.waiting.drain(..) {
            turn.answer(waiting.to, Reply::Catalog(found(table.clone())));
        }
    }
}

struct Waiting {
    to: ReplyTo,
    deadline: Duration,
}

/// What the partitions said of a definition. There is none unless all of them took it.
#[derive(Clone, Copy)]
struct Pushed {
    is_filled: bool,
    lowest_cut_micros: u64,
}

fn key(name: &str) -> bytes::Bytes {
    Space::Catalog.key(name.as_bytes())
}

fn get(view: &View<'_>, name: &str) -> Result<Option<Table>> {
    records::read(view, &key(name))
}

fn found(table: Table) -> CatalogReply {
    CatalogReply::Table(Box::new(table))
}

/// A table that is to be created has a namesake, which may be the work of an earlier try.
fn repeated(old: Table, new: &Table) -> std::result::Result<Table, CatalogReply> {
    match old.status {
        _ if old.uuid != new.uuid => Err(CatalogReply::AlreadyExists),
        TableStatus::Creating => Ok(old),
        _ => Err(found(old)),
    }
}

/// A replica that may be behind vouches only for tables in use, which partitions check anyway.
pub(crate) fn stale_get(view: &View<'_>, request: CatalogRequest) -> Result<Option<Reply>> {
    let CatalogRequest::Get { name } = request else { return Ok(None) };
    let in_use =
        |table: &Table| matches!(table.status, TableStatus::Active | TableStatus::Updating);
    Ok(get(view, &name)?.filter(in_use).map(|table| Reply::Catalog(found(table))))
}

impl Catalog {
    pub fn load(view: &View<'_>, caller: &Caller) -> Result<Catalog> {
        let mut catalog = Catalog {
            shape: Shape::load(view, caller)?,
            tables: 0,
            changes: BTreeMap::new(),
            expiries: BTreeSet::new(),
        };
        Space::Catalog.visit(view, &[], |_, table: Table| {
            catalog.tables += 1;
            catalog.expiries.extend(copies::expiry(&table));
            if table.status != TableStatus::Active || table.indexes.iter().any(|i| i.backfilling) {
                catalog.changes.insert(table.name, Change::default());
            }
            true
        })?;
        Ok(catalog)
    }

    pub fn serve(
        &mut self,
        turn: &mut Turn<'_>,
        request: CatalogRequest,
        to: ReplyTo,
        deadline: Duration,
        winding_down: bool,
    ) -> Result<()> {
        let view = turn.log.view();
        let change = match request {
            CatalogRequest::Get { name } => {
                Err(get(&view, &name)?.map_or(CatalogReply::NotFound, found))
            }
            CatalogRequest::List { after, limit } => Err(list(&view, after, limit)?),
            CatalogRequest::Reshape(wish) => {
                self.shape.reshape(turn, wish, to);
                return Ok(());
            }
            _ if winding_down => {
                turn.refuse(to, Refusal::Elsewhere);
                return Ok(());
            }
            _ if self.changes.values().any(|change| change.waiting.len() >= MAX_WAITING) => {
                turn.refuse(to, Refusal::Overloaded);
                return Ok(());
            }
            CatalogRequest::Create(new) => match get(&view, &new.name)? {
                Some(old) => repeated(old, &new),
                None if self.tables >= MAX_TABLES => Err(CatalogReply::Full),
                None => Ok(self.create(turn, *new)?),
            },
            CatalogRequest::Copy(copies) => self.start_copies(turn, copies)?,
            CatalogRequest::Replace(new) => match current(&view, &new.name, new.id, new.version)? {
                Ok(old) => Ok(replacement(turn, old, *new)?),
                refusal => refusal,
            },
            CatalogRequest::Delete { name, id, version } => {
                match current(&view, &name, id, version)? {
                    Ok(old) if self.is_held(&view, &old)? => Err(CatalogReply::BeingCopied),
                    Ok(old) => Ok(deleted(old)),
                    refusal => refusal,
                }
            }
        };
        match change {
            Err(reply) => turn.answer(to, Reply::Catalog(reply)),
            Ok(table) => {
                records::write(&mut turn.log, key(&table.name), &table);
                let change = self.changes.entry(table.name).or_default();
                change.resting = false;
                change.waiting.push(Waiting { to, deadline });
            }
        }
        Ok(())
    }

    fn create(&mut self, turn: &mut Turn<'_>, new: Table) -> Result<Table> {
        self.tables += 1;
        let mut new =
            Table { id: next_id(turn)?, version: 1, status: TableStatus::Creating, ..new };
        for index in &mut new.indexes {
            (index.id, index.backfilling) = (next_id(turn)?, false);
        }
        Ok(new)
    }

    pub fn work(&mut self, turn: &mut Turn<'_>, chores: bool) -> Result<()> {
        self.shape.work(turn, chores);
        if chores && turn.caller.is_clock_corrected(PartitionId::CATALOG) {
            self.expire(turn)?;
        }
        let changing: Vec<String> = self.changes.keys().cloned().collect();
        for (name, mut change) in std::mem::take(&mut self.changes) {
            if chores {
                change.resting = false;
                let now = turn.caller.now();
                for late in change.waiting.extract_if(.., |waiting| waiting.deadline <= now) {
                    turn.refuse(late.to, Refusal::Lost);
                }
            }
            if !self.advance(turn, &changing, &name, &mut change)? {
                self.changes.insert(name, change);
            }
        }
        Ok(())
    }

    /// Returns whether the change is over.
    fn advance(
        &mut self,
        turn: &mut Turn<'_>,
        changing: &[String],
        name: &str,
        change: &mut Change,
    ) -> Result<bool> {
        let ended = match &mut change.push {
            None if change.resting => return Ok(false),
            None => None,
            Some((version, outcome)) => match outcome.outcome() {
                None => return Ok(false),
                Some(outcome) => Some((*version, outcome)),
            },
        };
        let mut table = get(&turn.log.view(), name)?.ok_or("a changing table left the catalog")?;
        change.push = None;
        let pushed = match ended {
            Some((version, pushed)) if version == table.version => pushed,
            // Partitions keep a deleted table until its last backup has been made.
            _ if table.status == TableStatus::Deleting
                && !copies::readers(&turn.log.view(), changing, &table)?.is_empty() =>
            {
                change.resting = true;
                change.answer(turn, &table);
                return Ok(false);
            }
            _ => {
                change.push = Some((table.version, push(turn.caller, table)));
                return Ok(false);
            }
        };
        change.resting = true;
        let Some(pushed) = pushed else { return Ok(false) };

        let is_copying = table.copying().is_some() && table.status != TableStatus::Deleting;
        if is_copying {
            if copies::advance(turn, changing, &mut table, pushed)? {
                change.resting = false;
                return self.advance(turn, changing, name, change);
            } else if !copies::has_cut(&table) {
                return Ok(false);
            }
        } else if table.status == TableStatus::Deleting {
            turn.log.delete(key(name));
            self.tables -= 1;
            copies::expiry(&table).map(|expiry| self.expiries.remove(&expiry));
        } else if table.status != TableStatus::Active || pushed.is_filled {
            table.status = TableStatus::Active;
            for index in &mut table.indexes {
                index.backfilling &= !pushed.is_filled;
            }
            records::write(&mut turn.log, key(name), &table);
        }
        change.answer(turn, &table);
        Ok(pushed.is_filled && !is_copying)
    }

    pub fn owes_answers(&self) -> bool {
        self.changes.values().any(|change| !change.waiting.is_empty())
    }

    pub fn abandon(&mut self, caller: &Caller) {
        for waiting in std::mem::take(&mut self.changes).into_values().flat_map(|c| c.waiting) {
            caller.reply(waiting.to, Err(Refusal::Lost));
        }
    }
}

fn list(view: &View<'_>, after: Option<String>, limit: u32) -> Result<CatalogReply> {
    let start = after.map_or_else(Vec::new, |name| [name.as_bytes(), &[0]].concat());
    let mut tables = Vec::new();
    Space::Catalog.visit(view, &start, |_, table| {
        tables.push(table);
        tables.len() < limit.min(MAX_LISTED) as usize
    })?;
    Ok(CatalogReply::Tables(tables))
}

/// The stored table, if it is still the one that a change was worked out from.
fn current(
    view: &View<'_>,
    name: &str,
    id: TableId,
    version: u64,
) -> Result<std::result::Result<Table, CatalogReply>> {
    Ok(match get(view, name)? {
        Some(table) if table.id != id || table.version != version => Err(CatalogReply::Changed),
        Some(table) if table.status != TableStatus::Deleting => Ok(table),
        _ => Err(CatalogReply::NotFound),
    })
}

fn deleted(old: Table) -> Table {
    Table { status: TableStatus::Deleting, version: old.version + 1, ..old }
}

fn replacement(turn: &mut Turn<'_>, old: Table, mut new: Table) -> Result<Table> {
    new.version = old.version + 1;
    new.status = match old.status {
        TableStatus::Creating => TableStatus::Creating,
        _ => TableStatus::Updating,
    };
    for index in &mut new.indexes {
        match old.indexes.iter().find(|known| known.id == index.id) {
            Some(known) => index.backfilling = known.backfilling,
            None => (index.id, index.backfilling) = (next_id(turn)?, true),
        }
    }
    Ok(new)
}

fn next_id(turn: &mut Turn<'_>) -> Result<TableId> {
    let key = Space::NextId.key(&[]);
    let id = records::read(&turn.log.view(), &key)?.unwrap_or(TableId::FIRST);
    let next = id.0.checked_add(1).ok_or("every table id has been used")?;
    records::write(&mut turn.log, key, &TableId(next));
    Ok(id)
}

/// Installs `table` in every partition, once the catalog itself is sure to keep it.
fn push(caller: &Caller, table: Table) -> Job<Option<Pushed>> {
    caller.job(async move |caller| install(&caller, table).await)
}

async fn install(caller: &Caller, table: Table) -> Option<Pushed> {
    // An answer leaves only when a quorum holds what it saw, so reading the table back proves that
    // no later leader will give its id or version another meaning.
    let deadline = caller.deadline();
    let get = PartitionRequest::Catalog(CatalogRequest::Get { name: table.name.clone() });
    let get = Request::Partition(PartitionId::CATALOG, get);
    let kept = match caller.call(caller.me(), get, deadline, Duration::ZERO).await {
        Ok(Reply::Catalog(CatalogReply::Table(kept))) if *kept == table => kept,
        _ => return None,
    };
    let request = PartitionRequest::Install(kept);
    let partitions = caller.layout().partitions();
    let replies = join_all(partitions.map(|(id, _)| caller.insist(id, &request, deadline))).await;
    let nothing = Pushed { is_filled: true, lowest_cut_micros: 0 };
    replies.into_iter().try_fold(nothing, |so_far, reply| match reply {
        Ok(Reply::Installed { is_filled, lowest_cut_micros }) => Some(Pushed {
            is_filled: is_filled && so_far.is_filled,
            lowest_cut_micros: lowest_cut_micros.max(so_far.lowest_cut_micros),
        }),
        _ => None,
    })
}
