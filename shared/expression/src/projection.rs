//! Projections: the parts of an item that some paths name, in the item's own shape.

use sextant_item::{Item, Value};

use crate::{Path, Segment};

/// The paths are sorted, so those that share a beginning stand together, and indexes ascend.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Projection(Vec<Path>);

impl FromIterator<Path> for Projection {
    fn from_iter<I: IntoIterator<Item = Path>>(paths: I) -> Projection {
        let mut paths: Vec<Path> = paths.into_iter().collect();
        paths.sort_unstable();
        Projection(paths)
    }
}

impl Projection {
    pub fn paths(&self) -> &[Path] {
        &self.0
    }

    /// The top-level attributes that it mentions, with repeats.
    pub fn attributes(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|path| path.attribute.as_str())
    }

    pub fn apply(&self, item: &Item) -> Item {
        let groups = self.0.chunk_by(|left, right| left.attribute == right.attribute);
        groups
            .filter_map(|group| {
                let name = group[0].attribute.as_str();
                Some((name, select(item.get(name)?, group, 0)?))
            })
            .collect()
    }
}

/// The paths agree in their first `level` segments, which led to `value`.
fn select(value: &Value, paths: &[Path], level: usize) -> Option<Value> {
    // The shortest sorts first, and it takes everything.
    if paths[0].rest.len() == level {
        return Some(value.clone());
    }
    let (mut map, mut list) = (Item::new(), Vec::new());
    for group in paths.chunk_by(|left, right| left.rest[level] == right.rest[level]) {
        let segment = &group[0].rest[level];
        match (segment, segment.of(value).and_then(|child| select(child, group, level + 1))) {
            (Segment::Name(name), Some(part)) => drop(map.insert(name, part)),
            (Segment::Index(_), Some(part)) => list.push(part),
            (_, None) => {}
        }
    }
    if list.is_empty() { (!map.is_empty()).then_some(Value::M(map)) } else { Some(Value::L(list)) }
}
