//! A consumer that follows a table's streams through the faults, and what it must have been shown.

use std::collections::BTreeMap;

use sextant_history::Outcome as Promise;
use sextant_item::{Item, Table};
use sextant_protocol::{
    Cause, Change, Operation, Outcome, PartitionId, Policy, Position, Shard, ShardReply,
    ShardRequest,
};

use super::derived::true_seconds;
use crate::chance::Chance;
use crate::client::{Client, unexpected};
use crate::config::Shape;
use crate::sim::{Sim, Verdict};
use crate::tables::{as_number, key_number, unpack};

#[derive(Debug)]
pub(super) struct Write {
    /// The items in which it leaves its serial number.
    pub keys: Vec<u32>,
    /// Whether the table was known to have a stream before it was sent.
    pub is_streamed: bool,
    pub promise: Promise,
}

pub(super) struct Consumer<'a> {
    client: Client<'a>,
    /// By stream, generation and partition, so parents come before their children: where to go on,
    /// and what has been read.
    shards: BTreeMap<(u64, u32, PartitionId), (Position, Vec<Change>)>,
    /// Whether changes may go before they are read.
    has_gaps: bool,
    /// Whether the table had its first stream from its creation.
    is_from_the_start: bool,
}

fn attribute(item: Option<&Item>, name: &str) -> Option<i64> {
    as_number(item?.get(name)?)
}

fn images(change: &Change) -> [Option<Item>; 2] {
    [&change.old, &change.new].map(|image| image.as_ref().map(unpack))
}

impl<'a> Consumer<'a> {
    pub fn new(sim: &'a Sim, table: &Table) -> Consumer<'a> {
        let client = Client::new(sim);
        let has_gaps = client.config.policy.history_retention < Policy::default().history_retention;
        Consumer {
            client,
            shards: BTreeMap::new(),
            has_gaps,
            is_from_the_start: table.keeps_history(),
        }
    }

    /// None if the call failed, or the router has yet to hear of the partition.
    async fn ask(&mut self, of: PartitionId, request: ShardRequest) -> Verdict<Option<ShardReply>> {
        match self.client.sim.call(Operation::Shards { only: Some(of), request }).await {
            Ok(Outcome::Shards(mut replies)) => Ok(replies.pop().map(|(_, reply)| reply)),
            Ok(other) => unexpected(&other),
            Err(failure) => self.client.failed(failure).await.map(|_| None),
        }
    }

    /// Reads a page of each shard, and says whether any had changes.
    pub async fn read_on(&mut self, table: &Table) -> Verdict<bool> {
        let (sim, mut has_news) = (self.client.sim, false);
        let partitions: Vec<_> = sim.cluster().layout.partitions().map(|(id, _)| id).collect();
        for stream in table.streams.iter().map(|stream| stream.opened_micros) {
            for &partition in &partitions {
                let list = ShardRequest::List { table: table.id, stream };
                let shards = match self.ask(partition, list).await? {
                    Some(ShardReply::List(shards)) => shards,
                    // The partition has yet to hear of the stream.
                    Some(ShardReply::Unknown) | None => continue,
                    Some(other) => return unexpected(&other),
                };
                for Shard { generation, parent, .. } in shards {
                    sim.cluster().count("stream shards with a parent", parent.is_some().into());
                    has_news |= self.read_page(table, (stream, generation, partition)).await?;
                }
            }
        }
        Ok(has_news)
    }

    async fn read_page(&mut self, table: &Table, shard: (u64, u32, PartitionId)) -> Verdict<bool> {
        let (stream, generation, partition) = shard;
        let from = self.shards.get(&shard).map_or(Position::Oldest, |(from, _)| *from);
        let max_changes = self.client.random.pick(&[2, 100]);
        let request = ShardRequest::Read { table: table.id, stream, generation, from, max_changes };
        let reply = self.ask(partition, request).await?;
        let (from, changes) = self.shards.entry(shard).or_insert((from, Vec::new()));
        let count = changes.len();
        match reply {
            Some(ShardReply::Page(page)) => {
                changes.extend(page.changes.into_iter().map(|(_, change)| change));
                *from = Position::Sequence(page.next);
            }
            Some(ShardReply::Trimmed) if self.has_gaps => *from = Position::Oldest,
            None => {}
            Some(other) => return unexpected(&other),
        }
        Ok(changes.len() > count)
    }

    fn changes(&self) -> impl Iterator<Item = &Change> {
        self.shards.values().flat_map(|(_, changes)| changes)
    }

    /// Replays the changes. Each must start from where the last of its item ended.
    pub fn disagreement(
        &self,
        table: &Table,
        items: &BTreeMap<Option<u32>, Item>,
    ) -> Verdict<Option<String>> {
        let mut replayed: BTreeMap<Option<u32>, Option<Item>> = BTreeMap::new();
        for change in self.changes() {
            let [old, new] = images(change);
            if change.cause == Cause::Expiry {
                self.check_expiry(change, old.as_ref())?;
            }
            let key = old.as_ref().or(new.as_ref()).and_then(key_number);
            let before =
                replayed.insert(key, new.clone()).or(self.is_from_the_start.then_some(None));
            if old == new || !self.has_gaps && before.as_ref().is_some_and(|before| *before != old)
            {
                return Err(format!(
                    "after {before:?} the stream has a change from {old:?} to {new:?}"
                ));
            }
        }
        if self.has_gaps || table.streams.is_empty() {
            return Ok(None);
        }
        let is_stale = replayed.iter().any(|(key, item)| items.get(key) != item.as_ref());
        let is_short =
            self.is_from_the_start && items.keys().any(|key| !replayed.contains_key(key));
        Ok((is_stale || is_short).then(|| format!("the stream gives {replayed:?}, not {items:?}")))
    }

    /// An item whose expiry was extended just in time would be removed with the later time in it.
    fn check_expiry(&self, change: &Change, old: Option<&Item>) -> Verdict {
        let sim = self.client.sim;
        let is_outvoted =
            self.client.config.shape != Shape::Solo && sim.cluster().wrong_clocks() <= 1;
        let believed = (change.applied_micros / 1_000_000) as i64;
        let limit =
            if is_outvoted { believed.min(true_seconds(sim)) } else { true_seconds(sim) + 3_600 };
        match attribute(old, "expires").is_some_and(|expiry| expiry <= limit) {
            true => Ok(()),
            false => Err(format!("{old:?} was removed as expired by second {limit}")),
        }
    }

    /// Each write shows once if it was committed, at most once if it may have been, and else never.
    pub fn check_writes(&self, writes: &[Write]) -> Verdict {
        let new_items: Vec<Item> =
            self.changes().filter_map(|it| it.new.as_ref()).map(unpack).collect();
        for (serial, write) in (0..).zip(writes) {
            let expected = match write.promise {
                Promise::Committed if write.is_streamed && !self.has_gaps => 1..=1,
                Promise::Committed | Promise::Unknown => 0..=1,
                Promise::ConditionFailed | Promise::Refused => 0..=0,
            };
            for &key in &write.keys {
                let is_this = |it: &&Item| {
                    attribute(Some(it), "w") == Some(serial) && key_number(it) == Some(key)
                };
                let times = new_items.iter().filter(is_this).count();
                if !expected.contains(&times) {
                    return Err(format!(
                        "write {serial}, {write:?}, is in the stream {times} times"
                    ));
                }
            }
        }
        Ok(())
    }
}
