//! Writes a reply's JSON straight into its buffer.
//!
//! Whether a comma is due can be read off the last byte, so the writer keeps no other state.

use serde::Serialize;
use sextant_expression::Projection;
use sextant_item::{Item, PackedItem, json};

use crate::error::ApiResult;

pub struct Reply(Vec<u8>);

impl Reply {
    /// Begins an object, with room for items whose sizes add up to `item_bytes`.
    pub fn object(item_bytes: usize) -> Reply {
        let mut bytes = Vec::with_capacity(128 + item_bytes + item_bytes / 2);
        bytes.push(b'{');
        Reply(bytes)
    }

    /// Begins something that is one value of any kind.
    pub fn fragment() -> Reply {
        Reply(Vec::new())
    }

    pub fn into_fragment(self) -> Vec<u8> {
        self.0
    }

    /// Ends what [`Reply::object`] began.
    pub fn finish(mut self) -> Vec<u8> {
        self.end_object();
        self.0
    }

    fn next(&mut self) -> &mut Vec<u8> {
        if !matches!(self.0.last(), None | Some(b'{' | b'[' | b':')) {
            self.0.push(b',');
        }
        &mut self.0
    }

    pub fn key(&mut self, name: &str) -> &mut Reply {
        self.string(name).0.push(b':');
        self
    }

    pub fn begin_object(&mut self) -> &mut Reply {
        self.next().push(b'{');
        self
    }

    pub fn end_object(&mut self) -> &mut Reply {
        self.0.push(b'}');
        self
    }

    pub fn begin_list(&mut self) -> &mut Reply {
        self.next().push(b'[');
        self
    }

    pub fn end_list(&mut self) -> &mut Reply {
        self.0.push(b']');
        self
    }

    pub fn string(&mut self, text: &str) -> &mut Reply {
        json::write_string(self.next(), text);
        self
    }

    /// For numbers, booleans, and lists and string-keyed maps of plain data.
    pub fn plain(&mut self, value: impl Serialize) -> &mut Reply {
        serde_json::to_writer(self.next(), &value).expect("plain data can be written as JSON");
        self
    }

    pub fn item(&mut self, item: &Item) -> &mut Reply {
        json::write_item(self.next(), item);
        self
    }

    /// Decodes the item only if there is a projection.
    pub fn packed(
        &mut self,
        item: &PackedItem,
        projection: Option<&Projection>,
    ) -> ApiResult<&mut Reply> {
        match projection {
            Some(projection) => json::write_item(self.next(), &projection.apply(&item.unpack()?)),
            None => json::write_packed(self.next(), item)?,
        }
        Ok(self)
    }

    /// Writes an item as the member `name`, unless the projection keeps nothing of it.
    pub fn unless_empty(
        &mut self,
        name: &str,
        item: &PackedItem,
        projection: Option<&Projection>,
    ) -> ApiResult<()> {
        let Some(projection) = projection else {
            return self.key(name).packed(item, None).map(drop);
        };
        let kept = projection.apply(&item.unpack()?);
        if !kept.is_empty() {
            self.key(name).item(&kept);
        }
        Ok(())
    }
}
