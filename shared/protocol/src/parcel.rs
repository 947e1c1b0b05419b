//! Changes to global indexes, on their way from an item's partition to its entry's. These are also
//! the stored format of an outbox.

use serde::{Deserialize, Serialize};
use sextant_item::{ItemKey, PackedItem, TableId};

/// Rises with every parcel that one partition makes, from each of its leaders to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ParcelNumber {
    pub term: u64,
    pub serial: u64,
}

/// Changes for one partition, in the order in which they were made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parcel {
    pub number: ParcelNumber,
    pub entries: Vec<IndexEntry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexEntry {
    pub table: TableId,
    /// A version that has the index. It tells one that is yet to come from one that was removed.
    pub table_version: u64,
    /// It begins with the index's id, or with the table's for an item of a copy.
    pub key: ItemKey,
    /// None removes the entry.
    pub item: Option<PackedItem>,
}
