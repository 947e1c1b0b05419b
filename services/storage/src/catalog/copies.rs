//! The cut: the one timestamp at which a backup or a restore copies its source.
//!
//! The order of timestamps is close to real time but not the same, so a cut is agreed in steps. Each
//! is a version of the copy's definition that every partition has before the next is made.
//!
//! 1. *Preparing.* Partitions start keeping the source's history. Each names the lowest cut that it
//!    can serve: its highest timestamp, or for a time in the past the start of its history.
//! 2. *Copying.* The cut is the highest of those, over all copies of one group. Partitions take no
//!    more writes at or below it, wait for those that are open, and copy what stood at the cut.
//! 3. *Done.* Partitions let go of the floor and the history, and the copy becomes active.
//!
//! A transaction at or below the cut was either prepared everywhere in time, and is waited for, or
//! is too old somewhere and starts again above it. So a copy never holds part of one.

use sextant_item::{CopyStage, Origin, Table, TableStatus};
use sextant_protocol::{CatalogReply, MAX_TABLES};
use sextant_replication::View;

use super::{Catalog, Pushed, current, deleted, get, key};
use crate::turn::Turn;
use crate::{Result, records};

/// A restore goes to at most this much later than it was asked to. Clients cut times to whole
/// seconds, and the start of a history is known no better.
const SLACK_MICROS: u64 = 2_000_000;

pub(super) fn expiry(table: &Table) -> Option<(u64, String)> {
    Some((table.origin.as_ref()?.expires_micros?, table.name.clone()))
}

/// The copies that still need the items and the history of `source`. All are among `changing`.
pub(super) fn readers<'n>(
    view: &View<'_>,
    changing: impl IntoIterator<Item = &'n String>,
    source: &Table,
) -> Result<Vec<Table>> {
    let mut readers = Vec::new();
    for name in changing {
        let reads = |copy: &Table| unfinished(copy).is_some_and(|it| it.source.id == source.id);
        readers.extend(get(view, name)?.filter(reads));
    }
    Ok(readers)
}

/// Where a copy comes from, while it is still being made.
fn unfinished(table: &Table) -> Option<&Origin> {
    table.copying().filter(|_| table.status != TableStatus::Deleting)
}

pub(super) fn has_cut(copy: &Table) -> bool {
    copy.copying().is_some_and(|origin| matches!(origin.stage, CopyStage::Copying { .. }))
}

impl Catalog {
    /// Creates all of the copies or none. Returns the last, which is the one that is waited for.
    pub(super) fn start_copies(
        &mut self,
        turn: &mut Turn<'_>,
        copies: Vec<Table>,
    ) -> Result<std::result::Result<Table, CatalogReply>> {
        let view = turn.log.view();
        for copy in copies.iter().rev() {
            if let Some(old) = get(&view, &copy.name)? {
                return Ok(super::repeated(old, copy));
            }
            let Some(Origin { source, .. }) = copy.copying() else {
                return Ok(Err(CatalogReply::NotFound));
            };
            match current(&view, &source.name, source.id, source.version)? {
                Ok(source) if source.status != TableStatus::Creating => {}
                _ => return Ok(Err(CatalogReply::Changed)),
            }
        }
        if self.tables + copies.len() > MAX_TABLES {
            return Ok(Err(CatalogReply::Full));
        }
        let mut last = Err(CatalogReply::NotFound);
        for copy in copies {
            let mut copy = self.create(turn, copy)?;
            // The time was worked out by a router's clock, which nobody corrects.
            if let Some(expires) = copy.origin.as_mut().and_then(|it| it.expires_micros.as_mut()) {
                *expires = turn.caller.clock_micros() + expires.saturating_sub(copy.created_micros);
            }
            self.expiries.extend(expiry(&copy));
            records::write(&mut turn.log, key(&copy.name), &copy);
            self.changes.entry(copy.name.clone()).or_default();
            last = Ok(copy);
        }
        Ok(last)
    }

    /// Whether the table may not be deleted yet. A backup that expires only delays that.
    pub(super) fn is_held(&self, view: &View<'_>, source: &Table) -> Result<bool> {
        Ok(readers(view, self.changes.keys(), source)?.iter().any(|copy| expiry(copy).is_none()))
    }

    /// Deletes a backup whose time is up, if there is one. The clock must be corrected.
    pub(super) fn expire(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let now_micros = turn.caller.clock_micros();
        if self.expiries.first().is_some_and(|&(expires, _)| expires <= now_micros)
            && let Some((_, name)) = self.expiries.pop_first()
            && let Some(backup) = get(&turn.log.view(), &name)?
        {
            records::write(&mut turn.log, key(&name), &deleted(backup));
            self.changes.entry(name).or_default();
        }
        Ok(())
    }
}

/// Moves a copy on, now that every partition has its definition. `changing` names all tables that
/// are under way. Returns whether there is a new version to push.
pub(super) fn advance(
    turn: &mut Turn<'_>,
    changing: &[String],
    copy: &mut Table,
    Pushed { is_filled, lowest_cut_micros }: Pushed,
) -> Result<bool> {
    let Some(origin) = &mut copy.origin else { return Ok(false) };
    match origin.stage {
        CopyStage::Preparing => {
            // A cut in the future would push every new write there too.
            let asked = origin.asked_micros.map(|asked| asked.min(turn.caller.clock_micros()));
            let is_out_of_reach =
                asked.is_some_and(|asked| asked + SLACK_MICROS < lowest_cut_micros);
            let lowest_cut_micros = lowest_cut_micros.max(asked.unwrap_or(0));
            origin.stage = CopyStage::Prepared { lowest_cut_micros };
            let group = origin.group;
            if is_out_of_reach {
                *copy = deleted(copy.clone());
            }
            records::write(&mut turn.log, key(&copy.name), copy);
            Ok(is_out_of_reach || cut(turn, changing, group)?)
        }
        CopyStage::Prepared { .. } => cut(turn, changing, origin.group),
        CopyStage::Copying { cut_micros } if is_filled => {
            origin.stage = CopyStage::Done { cut_micros };
            copy.version += 1;
            records::write(&mut turn.log, key(&copy.name), copy);
            Ok(true)
        }
        CopyStage::Copying { .. } | CopyStage::Done { .. } => Ok(false),
    }
}

/// Gives all copies of the group their cut, in one batch, if all are prepared.
fn cut(turn: &mut Turn<'_>, changing: &[String], group: u128) -> Result<bool> {
    let (mut members, mut cut_micros) = (Vec::new(), 0);
    // They get ready in the order of their names, so the last is the likeliest to end this early.
    for name in changing.iter().rev() {
        let Some(table) = get(&turn.log.view(), name)? else { continue };
        match unfinished(&table).filter(|origin| origin.group == group).map(|origin| origin.stage) {
            Some(CopyStage::Prepared { lowest_cut_micros }) => {
                cut_micros = cut_micros.max(lowest_cut_micros);
                members.push(table);
            }
            Some(_) => return Ok(false),
            None => {}
        }
    }
    for mut member in members {
        member.version += 1;
        member
            .origin
            .iter_mut()
            .for_each(|origin| origin.stage = CopyStage::Copying { cut_micros });
        records::write(&mut turn.log, key(&member.name), &member);
    }
    Ok(true)
}
