//! Sextant's values, numbers, table schemas and ordered keys.
//!
//! An item has three forms: DynamoDB's [`json`] at the edge, a [`PackedItem`] on disk and between
//! services, and an [`Item`] where an expression has to look inside it.

pub mod json;
mod key;
mod keyed;
mod number;
mod packed;
mod range;
mod table;
mod value;

pub use key::{ItemKey, KeyValue};
pub use keyed::KeyRole;
pub use number::Number;
pub use packed::{Corrupt, PackedItem};
pub use range::{KeyRange, RangeTest};
pub use table::*;
pub use value::{Item, Value, ValueType};

/// The largest [`Item::size`].
pub const MAX_ITEM_BYTES: usize = 400 * 1024;
/// The largest [`Item::depth`].
pub const MAX_DEPTH: usize = 32;
pub const MAX_HASH_KEY_BYTES: usize = 2048;
pub const MAX_RANGE_KEY_BYTES: usize = 1024;
pub const MAX_NAME_BYTES: usize = 65_535;

/// The text of a `ValidationException`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl Invalid {
    pub fn new(text: impl Into<String>) -> Invalid {
        Invalid(text.into())
    }

    /// A text with the opening that DynamoDB gives to most complaints about a parameter.
    pub fn parameter(reason: impl std::fmt::Display) -> Invalid {
        Invalid(format!("One or more parameter values were invalid: {reason}"))
    }

    pub fn too_deep() -> Invalid {
        Invalid::new(
            "Nesting Levels have exceeded supported limits: Attributes in the item have nested \
             levels beyond supported limit",
        )
    }

    pub fn too_large() -> Invalid {
        Invalid::new("Item size has exceeded the maximum allowed size")
    }
}

/// The start of a user's text, so that an error which quotes it stays small.
pub fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(1024)]
}
