//! What a table's schema makes of an item: its key, its index entries, or a refusal.

use crate::{
    Index, IndexProjection, IndexScope, Invalid, Item, ItemKey, KeyAttribute, KeySchema, KeyValue,
    MAX_HASH_KEY_BYTES, MAX_RANGE_KEY_BYTES, Table, Value, ValueType, key,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyRole {
    Hash,
    Range,
}

impl KeyRole {
    fn max_bytes(self) -> usize {
        match self {
            KeyRole::Hash => MAX_HASH_KEY_BYTES,
            KeyRole::Range => MAX_RANGE_KEY_BYTES,
        }
    }

    /// Refuses a key value that is empty or too long.
    pub fn check(self, name: &str, value: &Value) -> Result<(), Invalid> {
        if let Some(complaint) = emptiness(value) {
            return Err(not_valid(format_args!("{complaint} Key: {name}")));
        }
        if value.size() <= self.max_bytes() {
            return Ok(());
        }
        Err(Invalid::parameter(match self {
            // The missing space is DynamoDB's.
            KeyRole::Hash => "Size of hashkey has exceeded the maximum size limit of2048 bytes",
            KeyRole::Range => {
                "Aggregated size of all range keys has exceeded the size limit of 1024 bytes"
            }
        }))
    }
}

fn emptiness(value: &Value) -> Option<String> {
    let kind = match value {
        Value::S(text) if text.is_empty() => "string",
        Value::B(bytes) if bytes.is_empty() => "binary",
        _ => return None,
    };
    Some(format!("The AttributeValue for a key attribute cannot contain an empty {kind} value."))
}

fn not_valid(reason: std::fmt::Arguments<'_>) -> Invalid {
    Invalid(format!("One or more parameter values are not valid. {reason}"))
}

impl KeyAttribute {
    pub fn accepts(&self, value: &Value) -> bool {
        value.kind() == self.kind.into()
    }
}

impl KeySchema {
    /// The hash attributes, then the range attributes.
    pub fn attributes(&self) -> impl Iterator<Item = &KeyAttribute> {
        self.hash.iter().chain(&self.range)
    }

    pub fn roles(&self) -> impl Iterator<Item = (KeyRole, &KeyAttribute)> {
        let hash = self.hash.iter().map(|attribute| (KeyRole::Hash, attribute));
        hash.chain(self.range.iter().map(|attribute| (KeyRole::Range, attribute)))
    }

    pub fn has(&self, name: &str) -> bool {
        self.attributes().any(|attribute| attribute.name == name)
    }

    fn fits(&self, item: &Item) -> bool {
        self.roles().all(|(role, attribute)| {
            item.get(&attribute.name).is_some_and(|value| {
                attribute.accepts(value) && (1..=role.max_bytes()).contains(&value.size())
            })
        })
    }
}

fn values<'a>(
    attributes: &'a [KeyAttribute],
    item: &'a Item,
) -> impl Iterator<Item = KeyValue<'a>> {
    attributes.iter().filter_map(|attribute| item.get(&attribute.name)?.as_key())
}

impl Table {
    pub fn index(&self, name: &str) -> Option<&Index> {
        self.indexes.iter().find(|index| index.name == name)
    }

    /// The key of the index, or of the table if there is none.
    pub fn schema<'a>(&'a self, index: Option<&'a Index>) -> &'a KeySchema {
        index.map_or(&self.key, |index| &index.key)
    }

    /// The key of an item that is to be put.
    pub fn key_of_item(&self, item: &Item) -> Result<ItemKey, Invalid> {
        for attribute in self.key.attributes() {
            let (name, expected) = (&attribute.name, ValueType::from(attribute.kind));
            let actual = item.get(name).map(Value::kind);
            let actual = actual.ok_or_else(|| {
                Invalid::parameter(format_args!("Missing the key {name} in the item"))
            })?;
            if actual != expected {
                return Err(Invalid::parameter(format_args!(
                    "Type mismatch for key {name} expected: {expected} actual: {actual}"
                )));
            }
        }
        self.key_of_typed(item)
    }

    /// The key that a `Key` parameter names. It must hold the key attributes and nothing else.
    pub fn key_of(&self, key: &Item) -> Result<ItemKey, Invalid> {
        let typed = |attribute: &KeyAttribute| {
            key.get(&attribute.name).is_some_and(|value| attribute.accepts(value))
        };
        if key.len() != self.key.attributes().count() || !self.key.attributes().all(typed) {
            return Err(Invalid::new("The provided key element does not match the schema"));
        }
        self.key_of_typed(key)
    }

    fn key_of_typed(&self, item: &Item) -> Result<ItemKey, Invalid> {
        for (role, attribute) in self.key.roles() {
            item.get(&attribute.name).map_or(Ok(()), |value| role.check(&attribute.name, value))?;
        }
        Ok(ItemKey::from_bytes(self.encode(None, item).into()))
    }

    fn encode(&self, index: Option<&Index>, item: &Item) -> Vec<u8> {
        let schema = self.schema(index);
        let mut key = self.begin_key(index, values(&schema.hash, item));
        values(&schema.range, item).for_each(|value| value.encode(&mut key));
        key
    }

    /// A local index shares the table's hash, which keeps an entry in its item's partition.
    pub(crate) fn begin_key<'a>(
        &self,
        index: Option<&Index>,
        hash_values: impl Iterator<Item = KeyValue<'a>>,
    ) -> Vec<u8> {
        let (space, hashed_as) = match index {
            None => (self.id, self.hashed_as()),
            Some(index) if index.scope == IndexScope::Local => (index.id, self.hashed_as()),
            Some(index) => (index.id, index.id),
        };
        key::begin(space, hashed_as, hash_values)
    }

    /// Refuses an item that is to be put, if it has a value that an index cannot have as a key.
    pub fn check_index_keys(&self, item: &Item) -> Result<(), Invalid> {
        self.check_indexed(item, &|_| true, |complaint, index, name| {
            not_valid(format_args!(
                "A value specified for a secondary index key is not supported. {complaint} \
                 IndexName: {index}, IndexKey: {name}"
            ))
        })
    }

    /// The same for an updated item. Only the attributes that were `touched` count, since an item
    /// that is older than an index may hold anything in the others.
    pub fn check_updated_index_keys(
        &self,
        item: &Item,
        touched: impl Fn(&str) -> bool,
    ) -> Result<(), Invalid> {
        self.check_indexed(item, &touched, |complaint, _, _| {
            not_valid(format_args!(
                "The update expression attempted to update a secondary index key to a value that \
                 is not supported. {complaint}"
            ))
        })
    }

    fn check_indexed(
        &self,
        item: &Item,
        counts: &dyn Fn(&str) -> bool,
        empty: fn(&str, &str, &str) -> Invalid,
    ) -> Result<(), Invalid> {
        // Of the indexes that refuse the item, DynamoDB names the first in the alphabet.
        let mut indexes: Vec<&Index> = self.indexes.iter().collect();
        indexes.sort_unstable_by_key(|index| &index.name);
        for Index { name: index, key, .. } in indexes {
            for (role, attribute) in key.roles() {
                let name = &attribute.name;
                let Some(value) = item.get(name).filter(|_| counts(name)) else { continue };
                if !attribute.accepts(value) {
                    let (expected, actual) = (ValueType::from(attribute.kind), value.kind());
                    return Err(Invalid::parameter(format_args!(
                        "Type mismatch for Index Key {name} Expected: {expected} Actual: {actual} \
                         IndexName: {index}"
                    )));
                }
                if let Some(complaint) = emptiness(value) {
                    return Err(empty(&complaint, index, name));
                }
                let (size, max) = (value.size(), role.max_bytes());
                if size > max {
                    return Err(Invalid::parameter(format_args!(
                        "Size limit exceeded for Index Key {name} Actual Size: {size} bytes Max \
                         Size: {max} bytes IndexName: {index}"
                    )));
                }
            }
        }
        Ok(())
    }

    /// The key of the item's entry. It has none unless every key attribute is there and valid.
    pub fn index_key(&self, index: &Index, item: &Item) -> Option<ItemKey> {
        (index.key.fits(item) && self.key.fits(item)).then(|| {
            let mut key = self.encode(Some(index), item);
            let own = values(&self.key.hash, item).chain(values(&self.key.range, item));
            own.for_each(|value| value.encode(&mut key));
            ItemKey::from_bytes(key.into())
        })
    }

    /// Whether the index's entries carry an attribute.
    pub fn projects(&self, index: &Index, name: &str) -> bool {
        let included = match &index.projection {
            IndexProjection::All => true,
            IndexProjection::KeysOnly => false,
            IndexProjection::Include(names) => names.iter().any(|included| included == name),
        };
        included || index.key.has(name) || self.key.has(name)
    }

    /// What the index keeps of an item.
    pub fn index_entry(&self, index: &Index, item: &Item) -> Item {
        select(item, |name| self.projects(index, name))
    }

    /// The attributes that make a `LastEvaluatedKey`.
    pub fn key_attributes(&self, index: Option<&Index>, item: &Item) -> Item {
        select(item, |name| self.key.has(name) || self.schema(index).has(name))
    }
}

fn select(item: &Item, wanted: impl Fn(&str) -> bool) -> Item {
    item.iter()
        .filter(|(name, _)| wanted(name))
        .map(|(name, value)| (name, value.clone()))
        .collect()
}
