//! A stream's shards, each no more than a span of the numbers in a partition's history.
//!
//! Opening or closing a shard takes a number of its own, so its bounds lie outside all of its
//! changes, even if it has none. A split closes the open shard, and both halves open one of the next
//! generation, with higher numbers. So whoever reads parents before children sees each item in order.

use sextant_calls::Caller;
use sextant_item::Stream;
use sextant_protocol::{PartitionId, Position, Shard, ShardPage, ShardReply, ShardRequest};
use sextant_replication::View;

use super::history::{Entry, Histories, History, search, visit};
use crate::Result;

/// A page ends before the change that would take it past this size, unless that is its first.
const PAGE_BYTES: usize = 1 << 20;

impl History {
    pub fn follow_streams(&mut self, streams: &[Stream]) {
        let mut known = std::mem::take(&mut self.streams);
        for stream in streams {
            let mut shards = known.remove(&stream.opened_micros).unwrap_or_else(|| {
                vec![Shard { generation: 0, parent: None, start: self.take_number(), end: None }]
            });
            if let Some(last) = shards.last_mut().filter(|_| stream.closed_micros.is_some()) {
                last.end.get_or_insert_with(|| self.take_number());
            }
            self.streams.insert(stream.opened_micros, shards);
        }
    }

    pub fn next_generation(&mut self, parent: PartitionId) {
        let (end, start) = (self.take_number(), self.take_number());
        for shards in self.streams.values_mut() {
            if let Some(open) = shards.last_mut().filter(|shard| shard.end.is_none()) {
                open.end = Some(end);
                let generation = open.generation + 1;
                shards.push(Shard { generation, parent: Some(parent), start, end: None });
            }
        }
    }

    /// The first number that can still be read, and the one after the last change.
    fn bounds(&self, shard: &Shard) -> (u64, u64) {
        let latest = shard.end.unwrap_or(self.next);
        (self.trimmed.clamp(shard.start, latest), latest)
    }
}

pub(super) fn answer(
    view: &View<'_>,
    caller: &Caller,
    histories: &Histories,
    request: ShardRequest,
) -> Result<ShardReply> {
    let (ShardRequest::List { table, stream } | ShardRequest::Read { table, stream, .. }) = request;
    let Some(history) = histories.get(table) else { return Ok(ShardReply::Unknown) };
    let Some(shards) = history.streams.get(&stream) else { return Ok(ShardReply::Unknown) };
    let ShardRequest::Read { generation, from, max_changes, .. } = request else {
        let listed = shards.iter().map(|shard| Shard { start: history.bounds(shard).0, ..*shard });
        return Ok(ShardReply::List(listed.collect()));
    };
    let Some(shard) = shards.iter().find(|shard| shard.generation == generation) else {
        return Ok(ShardReply::Unknown);
    };
    let (oldest, latest) = history.bounds(shard);
    // The place after a closed shard's own last number is as good as its end.
    let numbers = shard.start..=latest + u64::from(shard.end.is_some());
    let mut next = match from {
        Position::Oldest => oldest,
        Position::Latest => latest,
        Position::Sequence(at) if !numbers.contains(&at) => return Ok(ShardReply::Outside),
        Position::Sequence(at) if at < oldest => return Ok(ShardReply::Trimmed),
        Position::Sequence(at) => at.min(latest),
        Position::Micros(micros) => {
            search(view, table, oldest..latest, |entry| entry.change.applied_micros < micros)?
        }
    };

    let (mut changes, mut bytes) = (Vec::new(), 0);
    if max_changes > 0 {
        let from = std::mem::replace(&mut next, latest);
        visit(view, table, from..latest, |sequence, Entry { change, .. }, size| {
            if bytes > 0 && bytes + size > PAGE_BYTES || changes.len() == max_changes as usize {
                next = sequence;
                return false;
            }
            bytes += size;
            // Recovery also records the writes that change nothing.
            if change.old != change.new {
                changes.push((sequence, change));
            }
            true
        })?;
    }
    let clock_micros = caller.clock_micros();
    Ok(ShardReply::Page(ShardPage { changes, next, end: shard.end, clock_micros }))
}
