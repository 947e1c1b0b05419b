//! The form in which items are stored and passed along. It can never change.
//!
//! ```text
//! packed = size map            the size by DynamoDB's rules, so that nobody decodes to learn it
//! map    = count (text value)* in the order of the names
//! value  = tag, then by tag: text | number | bytes | nothing | count value* | map | count member*
//! text   = bytes = count byte*
//! number = zigzag(exponent) * 2 + is_negative, coefficient
//! ```
//!
//! Every integer is a base-128 varint. Serde sees an [`Item`] or a [`Value`] as one string of bytes
//! in this form, so there is one decoder, and it bounds both its depth and what it allocates.

use std::collections::BTreeSet;
use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Item, MAX_DEPTH, Number, Value};

pub(crate) mod tag {
    pub const S: u8 = 0;
    pub const N: u8 = 1;
    pub const B: u8 = 2;
    pub const FALSE: u8 = 3;
    pub const TRUE: u8 = 4;
    pub const NULL: u8 = 5;
    pub const L: u8 = 6;
    pub const M: u8 = 7;
    pub const SS: u8 = 8;
    pub const NS: u8 = 9;
    pub const BS: u8 = 10;
}

/// Room is reserved for no more elements than this on the word of a count alone.
const MAX_RESERVED: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the bytes are not a packed item")]
pub struct Corrupt;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PackedItem(Bytes);

impl Item {
    pub fn pack(&self) -> PackedItem {
        let size = self.size();
        let mut out = Vec::with_capacity(size + 5 * self.len() + 8);
        put_varint(&mut out, size as u128);
        put_map(&mut out, self);
        PackedItem(out.into())
    }
}

impl PackedItem {
    pub fn from_bytes(bytes: Bytes) -> PackedItem {
        PackedItem(bytes)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    /// [`Item::size`], or zero for bytes that do not begin with one.
    pub fn size(&self) -> usize {
        Reader(&self.0).varint().ok().and_then(|size| u32::try_from(size).ok()).unwrap_or(0)
            as usize
    }

    pub fn unpack(&self) -> Result<Item, Corrupt> {
        self.attributes()?.whole(|reader| reader.map(MAX_DEPTH))
    }

    pub(crate) fn attributes(&self) -> Result<Reader<'_>, Corrupt> {
        let mut reader = Reader(&self.0);
        reader.varint()?;
        Ok(reader)
    }
}

impl fmt::Debug for PackedItem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.unpack() {
            Ok(item) => item.fmt(formatter),
            Err(Corrupt) => write!(formatter, "Corrupt({:?})", self.0),
        }
    }
}

fn put_varint(out: &mut Vec<u8>, mut number: u128) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as u128);
    out.extend_from_slice(bytes);
}

fn put_number(out: &mut Vec<u8>, number: &Number) {
    let zigzag = (number.exponent() << 1) ^ (number.exponent() >> 63);
    put_varint(out, (zigzag as u128) << 1 | u128::from(number.is_negative()));
    put_varint(out, number.coefficient());
}

fn put_all<I: ExactSizeIterator>(out: &mut Vec<u8>, all: I, put: impl Fn(&mut Vec<u8>, I::Item)) {
    put_varint(out, all.len() as u128);
    all.for_each(|one| put(out, one));
}

fn put_map(out: &mut Vec<u8>, map: &Item) {
    put_all(out, map.iter(), |out, (name, value)| {
        put_bytes(out, name.as_bytes());
        put_value(out, value);
    });
}

pub(crate) fn put_value(out: &mut Vec<u8>, value: &Value) {
    out.push(match value {
        Value::S(_) => tag::S,
        Value::N(_) => tag::N,
        Value::B(_) => tag::B,
        Value::Bool(false) => tag::FALSE,
        Value::Bool(true) => tag::TRUE,
        Value::Null => tag::NULL,
        Value::L(_) => tag::L,
        Value::M(_) => tag::M,
        Value::Ss(_) => tag::SS,
        Value::Ns(_) => tag::NS,
        Value::Bs(_) => tag::BS,
    });
    match value {
        Value::S(text) => put_bytes(out, text.as_bytes()),
        Value::N(number) => put_number(out, number),
        Value::B(bytes) => put_bytes(out, bytes),
        Value::Bool(_) | Value::Null => {}
        Value::L(list) => put_all(out, list.iter(), put_value),
        Value::M(map) => put_map(out, map),
        Value::Ss(set) => put_all(out, set.iter().map(String::as_bytes), put_bytes),
        Value::Ns(set) => put_all(out, set.iter(), put_number),
        Value::Bs(set) => put_all(out, set.iter().map(Vec::as_slice), put_bytes),
    }
}

/// The bytes that are still to be read.
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// Reads something after which nothing may be left.
    pub fn whole<T>(
        mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Corrupt>,
    ) -> Result<T, Corrupt> {
        let result = read(&mut self)?;
        if self.0.is_empty() { Ok(result) } else { Err(Corrupt) }
    }

    pub fn byte(&mut self) -> Result<u8, Corrupt> {
        self.0.split_off_first().copied().ok_or(Corrupt)
    }

    fn varint(&mut self) -> Result<u128, Corrupt> {
        let mut number = 0;
        for shift in (0..128).step_by(7) {
            let byte = self.byte()?;
            number |= u128::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(Corrupt)
    }

    /// A count of things that take a byte each at least.
    pub fn count(&mut self) -> Result<usize, Corrupt> {
        let count = self.varint()?;
        if count <= self.0.len() as u128 { Ok(count as usize) } else { Err(Corrupt) }
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], Corrupt> {
        let length = self.count()?;
        self.0.split_off(..length).ok_or(Corrupt)
    }

    pub fn text(&mut self) -> Result<&'a str, Corrupt> {
        str::from_utf8(self.bytes()?).map_err(|_| Corrupt)
    }

    pub fn number(&mut self) -> Result<Number, Corrupt> {
        let head = i64::from(u16::try_from(self.varint()?).map_err(|_| Corrupt)?);
        let zigzag = head >> 1;
        Number::new(head & 1 == 1, self.varint()?, (zigzag >> 1) ^ -(zigzag & 1))
            .map_err(|_| Corrupt)
    }

    fn list<T>(
        &mut self,
        read: impl Fn(&mut Self) -> Result<T, Corrupt>,
    ) -> Result<Vec<T>, Corrupt> {
        let count = self.count()?;
        let mut list = Vec::with_capacity(count.min(MAX_RESERVED));
        for _ in 0..count {
            list.push(read(self)?);
        }
        Ok(list)
    }

    fn set<T: Ord>(
        &mut self,
        read: impl Fn(&mut Self) -> Result<T, Corrupt>,
    ) -> Result<BTreeSet<T>, Corrupt> {
        let members = self.list(read)?;
        let (count, set) = (members.len(), BTreeSet::from_iter(members));
        if count > 0 && set.len() == count { Ok(set) } else { Err(Corrupt) }
    }

    fn map(&mut self, levels: usize) -> Result<Item, Corrupt> {
        let members = self.list(|reader| Ok((reader.text()?.to_owned(), reader.value(levels)?)))?;
        let (count, map) = (members.len(), Item::from(members));
        if map.len() == count { Ok(map) } else { Err(Corrupt) }
    }

    fn value(&mut self, levels: usize) -> Result<Value, Corrupt> {
        let levels = levels.checked_sub(1).ok_or(Corrupt)?;
        Ok(match self.byte()? {
            tag::S => Value::S(self.text()?.to_owned()),
            tag::N => Value::N(self.number()?),
            tag::B => Value::B(self.bytes()?.to_vec()),
            tag::FALSE => Value::Bool(false),
            tag::TRUE => Value::Bool(true),
            tag::NULL => Value::Null,
            tag::L => Value::L(self.list(|reader| reader.value(levels))?),
            tag::M => Value::M(self.map(levels)?),
            tag::SS => Value::Ss(self.set(|reader| reader.text().map(str::to_owned))?),
            tag::NS => Value::Ns(self.set(Reader::number)?),
            tag::BS => Value::Bs(self.set(|reader| reader.bytes().map(<[u8]>::to_vec))?),
            _ => return Err(Corrupt),
        })
    }
}

struct Unpack<T>(fn(&mut Reader<'_>) -> Result<T, Corrupt>);

impl<T> de::Visitor<'_> for Unpack<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("packed bytes")
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<T, E> {
        Reader(bytes).whole(self.0).map_err(E::custom)
    }
}

macro_rules! serde_as_packed {
    ($type:ty, $put:ident, $read:expr) => {
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let mut out = Vec::with_capacity(self.size() + 32);
                $put(&mut out, self);
                serializer.serialize_bytes(&out)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_bytes(Unpack($read))
            }
        }
    };
}

serde_as_packed!(Item, put_map, |reader| reader.map(MAX_DEPTH));
serde_as_packed!(Value, put_value, |reader| reader.value(MAX_DEPTH));
