//! Sextant's values, numbers, table schemas and ordered keys.

mod table;

pub use table::*;
