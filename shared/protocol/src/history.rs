//! A table's change history, as one partition keeps it and as streams read it.

use serde::{Deserialize, Serialize};
use sextant_item::{PackedItem, TableId};

use crate::{PartitionId, Timestamp};

/// One write that changed one item. This is also the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// The write's place in the serial order. All changes of one transaction share it.
    pub timestamp: Timestamp,
    /// The leader's corrected clock when it applied the write.
    pub applied_micros: u64,
    pub cause: Cause,
    pub old: Option<PackedItem>,
    pub new: Option<PackedItem>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    User,
    Expiry,
}

/// A shard is the part of one partition's history during which one stream was open and the partition
/// did not split. A `stream` is named by its `opened_micros`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ShardRequest {
    /// Answered by [`ShardReply::List`], or else by [`ShardReply::Unknown`].
    List { table: TableId, stream: u64 },
    /// With `max_changes` at zero this only finds out what the position stands for.
    Read { table: TableId, stream: u64, generation: u32, from: Position, max_changes: u32 },
}

/// This is also the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    /// How many splits lie between it and the stream's first shards.
    pub generation: u32,
    /// The partition whose shard of the generation before must be read to its end first.
    pub parent: Option<PartitionId>,
    /// In a list, this is raised past the changes that have been trimmed.
    pub start: u64,
    pub end: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Position {
    Oldest,
    /// After the last change so far.
    Latest,
    Sequence(u64),
    /// At the first change that was applied at this time or later.
    Micros(u64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ShardReply {
    /// Oldest first. A partition that was born after the stream had closed has none.
    List(Vec<Shard>),
    Page(ShardPage),
    /// Changes from that sequence number on have been removed for their age.
    Trimmed,
    /// The shard has never had that sequence number.
    Outside,
    /// There is no such shard, or not yet.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShardPage {
    /// With their sequence numbers, which rise.
    pub changes: Vec<(u64, Change)>,
    /// Where to go on.
    pub next: u64,
    /// Set once the shard is closed. Every change has a lower number.
    pub end: Option<u64>,
    /// The leader's corrected clock.
    pub clock_micros: u64,
}
