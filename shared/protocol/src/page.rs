//! One page of a Query or a Scan.

use serde::{Deserialize, Serialize};
use sextant_expression::Condition;
use sextant_item::{KeyRange, PackedItem, TableId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PageRequest {
    pub table: TableId,
    pub table_version: u64,
    /// Keys of the table or of one of its indexes, less what earlier pages covered.
    pub range: KeyRange,
    pub forward: bool,
    pub consistent: bool,
    /// The page ends with the item that reaches either limit. Both count before the filter.
    pub max_items: u32,
    pub max_bytes: u32,
    pub filter: Option<Condition>,
    pub select: PageSelect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PageSelect {
    Count,
    /// The table's items, or the index's entries.
    Stored,
    /// On a local index: the table's item behind each entry.
    TableItems,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Page {
    pub items: Vec<PackedItem>,
    /// How many passed the filter.
    pub count: u32,
    pub scanned: u32,
    pub scanned_bytes: u32,
    /// The last item scanned, if a limit ended the page.
    pub last: Option<PackedItem>,
}
