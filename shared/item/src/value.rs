//! DynamoDB's ten types of value, and the item that holds them.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt;

use crate::{KeyType, KeyValue, Number};

/// Sets are never empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    S(String),
    N(Number),
    B(Vec<u8>),
    Bool(bool),
    Null,
    L(Vec<Value>),
    M(Item),
    Ss(BTreeSet<String>),
    Ns(BTreeSet<Number>),
    Bs(BTreeSet<Vec<u8>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    S,
    N,
    B,
    Bool,
    Null,
    L,
    M,
    Ss,
    Ns,
    Bs,
}

impl ValueType {
    /// The name that it has in JSON and in `attribute_type`.
    pub fn name(self) -> &'static str {
        match self {
            ValueType::S => "S",
            ValueType::N => "N",
            ValueType::B => "B",
            ValueType::Bool => "BOOL",
            ValueType::Null => "NULL",
            ValueType::L => "L",
            ValueType::M => "M",
            ValueType::Ss => "SS",
            ValueType::Ns => "NS",
            ValueType::Bs => "BS",
        }
    }

    pub fn named(name: &str) -> Option<ValueType> {
        use ValueType::*;
        [S, N, B, Bool, Null, L, M, Ss, Ns, Bs].into_iter().find(|kind| kind.name() == name)
    }

    pub fn is_set(self) -> bool {
        matches!(self, ValueType::Ss | ValueType::Ns | ValueType::Bs)
    }

    /// Whether values of this type have an order, and so can be keys.
    pub fn is_ordered(self) -> bool {
        matches!(self, ValueType::S | ValueType::N | ValueType::B)
    }
}

impl From<KeyType> for ValueType {
    fn from(kind: KeyType) -> ValueType {
        match kind {
            KeyType::S => ValueType::S,
            KeyType::N => ValueType::N,
            KeyType::B => ValueType::B,
        }
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl Value {
    pub fn kind(&self) -> ValueType {
        match self {
            Value::S(_) => ValueType::S,
            Value::N(_) => ValueType::N,
            Value::B(_) => ValueType::B,
            Value::Bool(_) => ValueType::Bool,
            Value::Null => ValueType::Null,
            Value::L(_) => ValueType::L,
            Value::M(_) => ValueType::M,
            Value::Ss(_) => ValueType::Ss,
            Value::Ns(_) => ValueType::Ns,
            Value::Bs(_) => ValueType::Bs,
        }
    }

    /// What it adds to an item's size, by DynamoDB's rules.
    pub fn size(&self) -> usize {
        match self {
            Value::S(text) => text.len(),
            Value::N(number) => number.size(),
            Value::B(bytes) => bytes.len(),
            Value::Bool(_) | Value::Null => 1,
            Value::L(list) => 3 + list.len() + list.iter().map(Value::size).sum::<usize>(),
            Value::M(map) => 3 + map.len() + map.size(),
            Value::Ss(set) => set.iter().map(String::len).sum(),
            Value::Ns(set) => set.iter().map(Number::size).sum(),
            Value::Bs(set) => set.iter().map(Vec::len).sum(),
        }
    }

    /// One for itself, and one for each level of values inside it.
    pub fn depth(&self) -> usize {
        1 + match self {
            Value::L(list) => list.iter().map(Value::depth).max().unwrap_or(0),
            Value::M(map) => map.depth(),
            _ => 0,
        }
    }

    pub fn as_key(&self) -> Option<KeyValue<'_>> {
        match self {
            Value::S(text) => Some(KeyValue::S(text)),
            Value::N(number) => Some(KeyValue::N(number)),
            Value::B(bytes) => Some(KeyValue::B(bytes)),
            _ => None,
        }
    }

    /// Only two strings, two numbers or two binaries have an order.
    pub fn compare(&self, other: &Value) -> Option<Ordering> {
        match (self, other) {
            (Value::S(left), Value::S(right)) => Some(left.cmp(right)),
            (Value::N(left), Value::N(right)) => Some(left.cmp(right)),
            (Value::B(left), Value::B(right)) => Some(left.cmp(right)),
            _ => None,
        }
    }
}

/// Attributes, sorted by name. Items are small and mostly read, which suits a vector.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Item(Vec<(String, Value)>);

impl Item {
    pub const fn new() -> Item {
        Item(Vec::new())
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(own, _)| own.as_str().cmp(name))
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.position(name).ok().map(|at| &self.0[at].1)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut Value> {
        self.position(name).ok().map(|at| &mut self.0[at].1)
    }

    /// Returns the value that it replaces.
    pub fn insert(&mut self, name: impl AsRef<str> + Into<String>, value: Value) -> Option<Value> {
        match self.position(name.as_ref()) {
            Ok(at) => Some(std::mem::replace(&mut self.0[at].1, value)),
            Err(at) => {
                self.0.insert(at, (name.into(), value));
                None
            }
        }
    }

    pub fn remove(&mut self, name: &str) -> Option<Value> {
        self.position(name).ok().map(|at| self.0.remove(at).1)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The size that counts against the 400 KB limit and towards consumed capacity.
    pub fn size(&self) -> usize {
        self.iter().map(|(name, value)| name.len() + value.size()).sum()
    }

    /// The length of the longest path into it.
    pub fn depth(&self) -> usize {
        self.iter().map(|(_, value)| value.depth()).max().unwrap_or(0)
    }
}

/// Of two attributes with one name, the later stays.
impl From<Vec<(String, Value)>> for Item {
    fn from(mut attributes: Vec<(String, Value)>) -> Item {
        if !attributes.is_sorted_by(|left, right| left.0 < right.0) {
            attributes.reverse();
            attributes.sort_by(|left, right| left.0.cmp(&right.0));
            attributes.dedup_by(|left, right| left.0 == right.0);
        }
        Item(attributes)
    }
}

impl<Name: Into<String>> FromIterator<(Name, Value)> for Item {
    fn from_iter<I: IntoIterator<Item = (Name, Value)>>(attributes: I) -> Item {
        attributes.into_iter().map(|(name, value)| (name.into(), value)).collect::<Vec<_>>().into()
    }
}

impl IntoIterator for Item {
    type Item = (String, Value);
    type IntoIter = std::vec::IntoIter<(String, Value)>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl fmt::Debug for Item {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}
