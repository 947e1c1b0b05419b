//! Keys whose byte order is DynamoDB's order. The encoding and the hash can never change.
//!
//! ```text
//! item        = table id, hash, hash attribute, range attribute
//! index entry = index id, hash, the index's attributes, the table's attributes
//! ```
//!
//! The id and the hash are four bytes each, big-endian. Each attribute marks its own end, so the
//! keys that share some leading attributes are one range.
//!
//! - A string or a binary is its bytes, with 0 written as `1 1` and 1 as `1 2`, and then a 0.
//! - A number is 1, 2 or 3 for negative, zero or positive. Unless it is zero there follow the power
//!   of its first digit plus 130, each pair of digits plus one, and a 0: all inverted if negative.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::number::MIN_POWER;
use crate::{Number, TableId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ItemKey(Bytes);

impl ItemKey {
    pub fn from_bytes(bytes: Bytes) -> ItemKey {
        ItemKey(bytes)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    pub fn table(&self) -> TableId {
        TableId((head(&self.0) >> 32) as u32)
    }

    pub fn hash(&self) -> u32 {
        head(&self.0) as u32
    }

    /// The hash of the items that have this partition key.
    pub fn hash_of(table: TableId, value: KeyValue<'_>) -> u32 {
        head(&begin(table, table, std::iter::once(value))) as u32
    }
}

/// The id and the hash as one number. A short key reads as if zeros followed it.
pub(crate) fn head(key: &[u8]) -> u64 {
    let mut head = [0; 8];
    let length = key.len().min(8);
    head[..length].copy_from_slice(&key[..length]);
    u64::from_be_bytes(head)
}

/// A value of a type that keys can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyValue<'a> {
    S(&'a str),
    N(&'a Number),
    B(&'a [u8]),
}

impl KeyValue<'_> {
    pub(crate) fn encode(self, out: &mut Vec<u8>) {
        self.encode_prefix(out);
        if !matches!(self, KeyValue::N(_)) {
            out.push(0);
        }
    }

    /// Writes what the encodings of all values that begin with this one begin with.
    pub(crate) fn encode_prefix(self, out: &mut Vec<u8>) {
        match self {
            KeyValue::S(text) => escape(text.as_bytes(), out),
            KeyValue::B(bytes) => escape(bytes, out),
            KeyValue::N(number) => encode_number(number, out),
        }
    }
}

fn escape(mut bytes: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = bytes.iter().position(|&byte| byte <= 1) {
        out.extend_from_slice(&bytes[..at]);
        out.extend_from_slice(&[1, bytes[at] + 1]);
        bytes = &bytes[at + 1..];
    }
    out.extend_from_slice(bytes);
}

fn encode_number(number: &Number, out: &mut Vec<u8>) {
    if number.is_zero() {
        return out.push(2);
    }
    let (sign, invert) = if number.is_negative() { (1, 0xff) } else { (3, 0) };
    out.extend_from_slice(&[sign, (number.power() - MIN_POWER) as u8 ^ invert]);
    for pair in number.digits(&mut [0; 38]).chunks(2) {
        let (tens, ones) = (pair[0] - b'0', pair.get(1).map_or(0, |digit| digit - b'0'));
        out.push((tens * 10 + ones + 1) ^ invert);
    }
    out.push(invert);
}

/// Begins a key in the key space `space`. The hash covers the id `hashed_as` and the attributes.
pub(crate) fn begin<'a>(
    space: TableId,
    hashed_as: TableId,
    hash_values: impl Iterator<Item = KeyValue<'a>>,
) -> Vec<u8> {
    let mut key = Vec::with_capacity(64);
    // The id stands in the hash's place for a moment, so that the hashed bytes are contiguous.
    key.extend_from_slice(&space.0.to_be_bytes());
    key.extend_from_slice(&hashed_as.0.to_be_bytes());
    hash_values.for_each(|value| value.encode(&mut key));
    let hash = (xxh3_64(&key[4..]) >> 32) as u32;
    key[4..8].copy_from_slice(&hash.to_be_bytes());
    key
}
