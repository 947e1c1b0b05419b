//! Items in DynamoDB's JSON, where each value is an object that names its type: `{"S": "text"}`.

mod read;
mod write;

pub use read::{JsonItem, JsonValue};
pub use write::{write_item, write_packed, write_string, write_value};
