//! Requests to the catalog group, which owns the definitions of tables.

use serde::{Deserialize, Serialize};
use sextant_item::{Table, TableId};

/// Each may be sent twice. A change is answered once every partition enforces it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CatalogRequest {
    Get {
        name: String,
    },
    /// Tables in the order of their names.
    List {
        after: Option<String>,
        limit: u32,
    },
    /// The catalog sets the ids, the version and the status.
    Create(Box<Table>),
    /// Takes effect only if the stored table still has this id and version. The catalog gives ids
    /// to new indexes.
    Replace(Box<Table>),
    /// Takes effect only if the stored table still has this id and version.
    Delete {
        name: String,
        id: TableId,
        version: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CatalogReply {
    /// The table that was asked for, created, replaced or deleted.
    Table(Box<Table>),
    Tables(Vec<Table>),
    NotFound,
    AlreadyExists,
    /// The table has changed since it was read. Read it again.
    Changed,
    /// The cluster has [`MAX_TABLES`] tables.
    Full,
}

pub const MAX_TABLES: usize = 10_000;

/// What a table or an index holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub items: u64,
    pub bytes: u64,
}
