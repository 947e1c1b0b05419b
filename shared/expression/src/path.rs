//! Document paths, such as `orders[2].total`.

use std::fmt;

use serde::{Deserialize, Serialize};
use sextant_item::{Item, Value, excerpt};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Path {
    pub attribute: String,
    pub rest: Vec<Segment>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Segment {
    Name(String),
    Index(u32),
}

impl Segment {
    pub(crate) fn of<'a>(&self, parent: &'a Value) -> Option<&'a Value> {
        match (self, parent) {
            (Segment::Name(name), Value::M(map)) => map.get(name),
            (Segment::Index(index), Value::L(list)) => list.get(*index as usize),
            _ => None,
        }
    }

    fn of_mut<'a>(&self, parent: &'a mut Value) -> Option<&'a mut Value> {
        match (self, parent) {
            (Segment::Name(name), Value::M(map)) => map.get_mut(name),
            (Segment::Index(index), Value::L(list)) => list.get_mut(*index as usize),
            _ => None,
        }
    }
}

impl Path {
    /// The path of a top-level attribute.
    pub fn new(attribute: impl Into<String>) -> Path {
        Path { attribute: attribute.into(), rest: Vec::new() }
    }

    pub fn levels(&self) -> usize {
        1 + self.rest.len()
    }

    pub fn find<'a>(&self, item: &'a Item) -> Option<&'a Value> {
        self.follow(item, &self.rest)
    }

    fn follow<'a>(&self, item: &'a Item, segments: &[Segment]) -> Option<&'a Value> {
        segments.iter().try_fold(item.get(&self.attribute)?, |value, segment| segment.of(value))
    }

    /// Whether the map or list that the last segment needs is there.
    pub(crate) fn has_parent(&self, item: &Item) -> bool {
        self.rest.split_last().is_none_or(|(last, parents)| {
            matches!(
                (last, self.follow(item, parents)),
                (Segment::Name(_), Some(Value::M(_))) | (Segment::Index(_), Some(Value::L(_)))
            )
        })
    }

    /// Sets or removes the value, if its parent is there. An index past the end appends.
    pub(crate) fn write(&self, item: &mut Item, value: Option<Value>) {
        let write_in = |map: &mut Item, name: &str, value| match value {
            Some(value) => drop(map.insert(name, value)),
            None => drop(map.remove(name)),
        };
        let Some((last, parents)) = self.rest.split_last() else {
            return write_in(item, &self.attribute, value);
        };
        let top = item.get_mut(&self.attribute);
        match (last, parents.iter().fold(top, |value, segment| segment.of_mut(value?))) {
            (Segment::Name(name), Some(Value::M(map))) => write_in(map, name, value),
            (&Segment::Index(index), Some(Value::L(list))) => {
                match (list.get_mut(index as usize), value) {
                    (Some(element), Some(value)) => *element = value,
                    (Some(_), None) => drop(list.remove(index as usize)),
                    (None, value) => list.extend(value),
                }
            }
            _ => {}
        }
    }

    /// Why the paths cannot be written or projected together, if they cannot. Two overlap when one
    /// contains the other, and conflict when one needs a map where the other needs a list.
    pub fn clash<'a>(paths: impl Iterator<Item = &'a Path> + Clone) -> Option<String> {
        let mut conflict = None;
        for (position, two) in paths.clone().enumerate() {
            for one in paths.clone().take(position).filter(|one| one.attribute == two.attribute) {
                let complaint = |verb| {
                    format!(
                        "Two document paths {verb} with each other; must remove or rewrite one of \
                         these paths; path one: {one}, path two: {two}"
                    )
                };
                match one.rest.iter().zip(&two.rest).find(|(left, right)| left != right) {
                    None => return Some(complaint("overlap")),
                    Some(
                        (Segment::Name(_), Segment::Index(_))
                        | (Segment::Index(_), Segment::Name(_)),
                    ) => {
                        conflict.get_or_insert_with(|| complaint("conflict"));
                    }
                    Some(_) => {}
                }
            }
        }
        conflict
    }
}

/// As DynamoDB shows it in an error: `[orders, [2], total]`.
impl fmt::Display for Path {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "[{}", excerpt(&self.attribute))?;
        for segment in &self.rest {
            match segment {
                Segment::Name(name) => write!(formatter, ", {}", excerpt(name))?,
                Segment::Index(index) => write!(formatter, ", [{index}]")?,
            }
        }
        formatter.write_str("]")
    }
}
