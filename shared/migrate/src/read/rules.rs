//! What a table would refuse, judged here so that the row can be named.

use std::hash::Hash;

use anyhow::Result;
use sextant_item::{Item, MAX_ITEM_BYTES, Value};
use xxhash_rust::xxh3::Xxh3Default;

use crate::definition::{Definition, KeyPart};

pub struct Rules {
    pub key: Vec<KeyPart>,
    pub index_keys: Vec<KeyPart>,
}

impl Rules {
    pub fn of(definition: &Definition) -> Result<Rules> {
        Ok(Rules { key: definition.key()?, index_keys: definition.index_keys()? })
    }

    /// Answers with a hash of the item's key, which is wide enough to stand for it.
    pub fn check(&self, item: &Item) -> Result<u128, String> {
        let mut hasher = Xxh3Default::new();
        for part in &self.key {
            let value = item.get(&part.name).ok_or_else(|| missing(&part.name, item))?;
            fits(part, value, "the key")?;
            value.hash(&mut hasher);
        }
        for part in &self.index_keys {
            item.get(&part.name).map_or(Ok(()), |value| fits(part, value, "the index key"))?;
        }
        match item.size() {
            0..=MAX_ITEM_BYTES => Ok(hasher.digest128()),
            size => Err(format!("the item has {size} bytes, and the limit is {MAX_ITEM_BYTES}")),
        }
    }
}

fn missing(name: &str, item: &Item) -> String {
    match item.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)) {
        Some((other, _)) => {
            format!("the key {name:?} is missing; {other:?} differs in letter case")
        }
        None => format!("the key {name:?} is missing or empty"),
    }
}

fn fits(KeyPart { name, kind, role }: &KeyPart, value: &Value, what: &str) -> Result<(), String> {
    if value.kind() != *kind {
        return Err(format!("{what} {name:?} has type {}, and must have {kind}", value.kind()));
    }
    role.check(name, value).map_err(|_| match value.size() {
        0 => format!("{what} {name:?} is empty"),
        size => format!("{what} {name:?} is too long, at {size} bytes"),
    })
}
