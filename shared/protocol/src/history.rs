//! A table's change history, as one partition keeps it and as streams read it.

use serde::{Deserialize, Serialize};
use sextant_item::{PackedItem, TableId};

use crate::Timestamp;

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

/// Reads a shard: the part of one partition's history during which one stream was open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardRequest {
    pub table: TableId,
    /// The stream's `opened_micros`.
    pub stream: u64,
    pub from: Position,
    /// Zero only finds out what the position stands for.
    pub max_changes: u32,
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
