//! A table's definition, as the catalog stores it and every partition enforces it.

use serde::{Deserialize, Serialize};

/// Names the key space of a table or of an index. An id is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableId(pub u32);

impl TableId {
    /// Stands in for an id until the catalog assigns one.
    pub const UNASSIGNED: TableId = TableId(0);
    /// Lower ids name the key spaces of Sextant's own records.
    pub const FIRST: TableId = TableId(64);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub id: TableId,
    /// Raised by the catalog at every change. A partition refuses requests made with an older one.
    pub version: u64,
    pub status: TableStatus,
    pub name: String,
    /// Chosen by the creator, which makes a repeated creation recognisable.
    pub uuid: u128,
    pub created_micros: u64,
    pub key: KeySchema,
    pub indexes: Vec<Index>,
    /// Streams that are open or still readable, oldest first. Only the last can be open.
    pub streams: Vec<Stream>,
    pub ttl_attribute: Option<String>,
    pub deletion_protection: bool,
    /// What is recorded but changes no behaviour, such as tags and throughput. Only routers read
    /// it. It is a JSON object, so that a new setting needs no new stored format.
    pub settings: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TableStatus {
    /// Some partition may not know the table yet.
    Creating,
    Active,
    /// Some partition may not have this version yet. The table can be used.
    Updating,
    Deleting,
}

/// A table has one hash attribute and at most one range attribute. A global index may have up to
/// four of each.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeySchema {
    pub hash: Vec<KeyAttribute>,
    pub range: Vec<KeyAttribute>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyAttribute {
    pub name: String,
    pub kind: KeyType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyType {
    S,
    N,
    B,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    pub id: TableId,
    pub name: String,
    pub scope: IndexScope,
    pub key: KeySchema,
    pub projection: IndexProjection,
    /// Set until every item that was in the table before the index has its entry.
    pub backfilling: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IndexScope {
    Local,
    Global,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IndexProjection {
    All,
    KeysOnly,
    Include(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stream {
    /// When it was opened. This is also its label.
    pub opened_micros: u64,
    pub closed_micros: Option<u64>,
    pub view: StreamView,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StreamView {
    KeysOnly,
    NewImage,
    OldImage,
    NewAndOldImages,
}

impl Table {
    /// Whether every write must be recorded, which rules out discarding one.
    pub fn keeps_history(&self) -> bool {
        self.streams.last().is_some_and(|stream| stream.closed_micros.is_none())
    }
}
