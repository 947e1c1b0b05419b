//! Requests to the catalog group, which owns the definitions of tables.

use serde::{Deserialize, Serialize};
use sextant_item::{Table, TableId};

use crate::{Layout, Node, NodeId, PartitionId};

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
    /// Creates tables that have an [`sextant_item::Origin`], all or none, if their sources are
    /// unchanged. Answered with the last as soon as its cut is fixed. Each is active once it is
    /// full. One that asks for a time which the history does not reach is deleted again at once.
    Copy(Vec<Table>),
    /// Takes effect only if the stored table still has this id and version. The catalog gives ids
    /// to new indexes.
    Replace(Box<Table>),
    /// Takes effect only if the stored table still has this id and version.
    Delete {
        name: String,
        id: TableId,
        version: u64,
    },
    /// Answered as soon as the wish is recorded. The cluster then works towards it.
    Reshape(Reshape),
}

/// An operator's wish for the layout. Each may be repeated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reshape {
    /// Changes nothing.
    Show,
    /// Also gives a node a new address, or takes back its removal.
    Add(NodeId, Node),
    Remove(NodeId),
    /// Halves a partition, unless its range no longer ends at `last_hash`.
    Split {
        partition: PartitionId,
        last_hash: u32,
    },
    /// Splits the widest partition until there are this many.
    SplitTo(u32),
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
    /// A backup or a restore still needs the table and its history.
    BeingCopied,
    Layout(Box<Layout>),
    /// Why the layout cannot be changed like that, in words for the operator.
    Unsafe(String),
}

pub const MAX_TABLES: usize = 10_000;

/// What a table or an index holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub items: u64,
    pub bytes: u64,
}
