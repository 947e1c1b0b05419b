//! Dividing a list of actions among their partitions.

use sextant_protocol::{Actions, Layout, PartitionId};

/// One partition's share of the actions.
#[derive(Clone, Debug)]
pub struct Part {
    pub partition: PartitionId,
    /// Where each action stood in the whole list.
    pub positions: Vec<usize>,
    pub actions: Actions,
}

pub fn split(layout: &Layout, actions: Actions) -> Vec<Part> {
    let mut parts: Vec<Part> = Vec::new();
    for (position, action) in actions.into_iter().enumerate() {
        let partition = layout.partition_of(action.key.hash());
        match parts.iter_mut().find(|part| part.partition == partition) {
            Some(part) => {
                part.positions.push(position);
                part.actions.push(action);
            }
            None => {
                parts.push(Part { partition, positions: vec![position], actions: vec![action] })
            }
        }
    }
    parts
}

impl Part {
    /// Puts the results of all parts back in the order of the whole list.
    pub fn merge<T>(parts: &[Part], results: impl IntoIterator<Item = Vec<T>>) -> Vec<T> {
        let mut placed: Vec<(usize, T)> = (parts.iter().zip(results))
            .flat_map(|(part, results)| part.positions.iter().copied().zip(results))
            .collect();
        placed.sort_unstable_by_key(|&(position, _)| position);
        placed.into_iter().map(|(_, result)| result).collect()
    }
}
