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
    pub recovery: Option<Recovery>,
    /// Set on a backup, and on a table that was restored.
    pub origin: Option<Box<Origin>>,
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

/// Point-in-time recovery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recovery {
    pub days: u8,
    /// No earlier time can be restored.
    pub since_micros: u64,
}

/// What a table began as a copy of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// As it was then, less its own origin.
    pub source: Table,
    /// A copy hashes its keys as its source does, which keeps each item in its partition.
    pub hashed_as: TableId,
    /// Copies that share it have one cut.
    pub group: u128,
    /// The time to go back to, or none for the present.
    pub asked_micros: Option<u64>,
    /// When the catalog deletes a backup by itself.
    pub expires_micros: Option<u64>,
    pub stage: CopyStage,
}

/// A copy holds the writes whose timestamps are at or below its cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CopyStage {
    Preparing,
    /// It waits for the rest of its group.
    Prepared {
        lowest_cut_micros: u64,
    },
    Copying {
        cut_micros: u64,
    },
    Done {
        cut_micros: u64,
    },
}

impl CopyStage {
    pub fn cut_micros(self) -> Option<u64> {
        match self {
            CopyStage::Preparing | CopyStage::Prepared { .. } => None,
            CopyStage::Copying { cut_micros } | CopyStage::Done { cut_micros } => Some(cut_micros),
        }
    }
}

impl Origin {
    /// For a copy of `source` as it is now.
    pub fn new(source: &Table, group: u128) -> Origin {
        Origin {
            hashed_as: source.hashed_as(),
            source: Table { origin: None, ..source.clone() },
            group,
            asked_micros: None,
            expires_micros: None,
            stage: CopyStage::Preparing,
        }
    }

    /// A new table that will have the source's key and items, and nothing else of it.
    pub fn into_table(self, name: String, uuid: u128, created_micros: u64) -> Table {
        Table {
            id: TableId::UNASSIGNED,
            version: 0,
            status: TableStatus::Creating,
            name,
            uuid,
            created_micros,
            key: self.source.key.clone(),
            indexes: Vec::new(),
            streams: Vec::new(),
            ttl_attribute: None,
            recovery: None,
            origin: Some(Box::new(self)),
            deletion_protection: false,
            settings: String::new(),
        }
    }
}

impl Table {
    /// The id that goes into the hash of its keys.
    pub fn hashed_as(&self) -> TableId {
        self.origin.as_ref().map_or(self.id, |origin| origin.hashed_as)
    }

    /// Its origin, until all of that has been copied.
    pub fn copying(&self) -> Option<&Origin> {
        self.origin.as_deref().filter(|origin| !matches!(origin.stage, CopyStage::Done { .. }))
    }

    /// A backup is named `TABLE/backup/ID`, which no other table can be.
    pub fn is_backup(&self) -> bool {
        self.name.contains('/')
    }

    /// Whether a stream is open, so that every write must be recorded and none discarded.
    pub fn keeps_history(&self) -> bool {
        self.streams.last().is_some_and(|stream| stream.closed_micros.is_none())
    }
}
