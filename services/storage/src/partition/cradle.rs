//! The child's side of a split: a group that is being filled, and owns no hashes yet.

use std::ops::RangeInclusive;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sextant_calls::{Caller, ReplyTo};
use sextant_item::{KeyRange, TableId};
use sextant_protocol::{Fill, PartitionId, Refusal, Reply, Usage};
use sextant_replication::View;

use super::history::Histories;
use super::items::{Items, Stored};
use super::share::{END, word};
use super::tables::Tables;
use crate::Result;
use crate::records::{self, Space};
use crate::turn::Turn;

/// What one request may remove of an earlier copy.
const WIPE_KEYS: usize = 2_000;

#[derive(Serialize, Deserialize)]
pub(crate) enum Range {
    /// The last fill that was applied. At serial zero an earlier copy is still being removed.
    Filling { tenure: u64, serial: u64 },
    /// `inherited` is kept for a parent that repeats its last fill. That is before any later split.
    Owned { hashes: RangeInclusive<u32>, inherited: Vec<(TableId, Usage)> },
}

impl Range {
    pub fn load(view: &View<'_>, caller: &Caller, id: PartitionId) -> Result<Range> {
        let founded = || match caller.founding_layout().hashes(id) {
            Some(hashes) => Range::Owned { hashes, inherited: Vec::new() },
            None => Range::Filling { tenure: 0, serial: 0 },
        };
        Ok(records::read(view, &Space::Range.key(&[]))?.unwrap_or_else(founded))
    }
}

/// Applies a fill if it is the next, and returns whether the partition was born of it.
pub(crate) fn fill(turn: &mut Turn<'_>, id: PartitionId, fill: &Fill, to: ReplyTo) -> Result<bool> {
    let applied = match Range::load(&turn.log.view(), turn.caller, id)? {
        Range::Owned { inherited, .. } if fill.bequest.is_some() => {
            turn.answer(to, Reply::Inherited(inherited));
            return Ok(false);
        }
        Range::Filling { tenure, serial } if tenure == fill.tenure => Some(serial),
        Range::Filling { tenure, .. } if tenure < fill.tenure => Some(0),
        _ => None,
    };
    let Some(applied) = applied.filter(|applied| fill.serial <= applied + 1) else {
        turn.refuse(to, Refusal::Elsewhere);
        return Ok(false);
    };
    let (key, tenure) = (Space::Range.key(&[]), fill.tenure);
    if fill.serial <= applied {
        turn.answer(to, Reply::Done);
        return Ok(false);
    }
    if turn.log.is_congested() || applied == 0 && !wipe(turn, tenure)? {
        turn.refuse(to, Refusal::Overloaded);
        return Ok(false);
    }

    let mut items = Items::load(&turn.log.view())?;
    for (key, value) in &fill.rows {
        if word(key, 0) >= TableId::FIRST.0 {
            let item = |record: Option<Bytes>| record.map(|it| Ok(Stored::decode(it)?.item));
            let [old, new]: [Result<_>; 2] =
                [turn.log.view().get(key)?, value.clone()].map(|record| item(record).transpose());
            items.count(TableId(word(key, 0)), old?.as_ref(), new?.as_ref());
        }
        match value {
            Some(value) => turn.log.put(key.clone(), value.clone()),
            None => turn.log.delete(key.clone()),
        }
    }
    let Some((parent, hashes)) = fill.bequest.clone() else {
        items.save(&mut turn.log);
        records::write(&mut turn.log, key, &Range::Filling { tenure, serial: fill.serial });
        turn.answer(to, Reply::Done);
        return Ok(false);
    };

    // What is left of deleted tables and indexes came along, to be purged here too.
    let tables = Tables::load(&turn.log.view())?;
    let (live, dead): (Vec<_>, Vec<_>) = items.spaces().partition(|&id| tables.has_space(id));
    dead.into_iter().for_each(|id| items.forget(id));
    items.save(&mut turn.log);
    let mut histories = Histories::load(&turn.log.view())?;
    histories.inherit(parent);
    histories.save(&mut turn.log);
    let inherited: Vec<_> = live.into_iter().map(|id| (id, items.usage(id))).collect();
    records::write(&mut turn.log, key, &Range::Owned { hashes, inherited: inherited.clone() });
    turn.answer(to, Reply::Inherited(inherited));
    Ok(true)
}

/// Removes some of what an earlier leader of the parent sent, and says whether that was all.
fn wipe(turn: &mut Turn<'_>, tenure: u64) -> Result<bool> {
    let (mut keys, all) = (Vec::new(), KeyRange { start: Bytes::new(), end: END.into() });
    records::scan(&turn.log.view(), &all, true, |key, _| {
        keys.push(Bytes::copy_from_slice(key));
        Ok(keys.len() < WIPE_KEYS)
    })?;
    let was_all = keys.len() < WIPE_KEYS;
    keys.into_iter().for_each(|key| turn.log.delete(key));
    records::write(&mut turn.log, Space::Range.key(&[]), &Range::Filling { tenure, serial: 0 });
    Ok(was_all)
}
