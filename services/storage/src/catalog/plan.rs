//! Where replicas and leaders should be. These are pure changes to a layout: the groups then work
//! towards it by themselves, one safe step at a time.

use std::collections::BTreeMap;

use sextant_protocol::{Layout, Node, NodeId, PartitionId, Standing};

/// Empties the nodes that are dead or leaving as far as their zones allow, and evens out replicas
/// and leaders with few moves. A replica only ever moves within its zone.
pub(super) fn balance(layout: &mut Layout) {
    let mut zones: BTreeMap<String, Vec<NodeId>> = BTreeMap::new();
    for (&id, node) in &layout.nodes {
        node.zone.iter().for_each(|zone| zones.entry(zone.clone()).or_default().push(id));
    }
    zones.values().for_each(|zone| spread_replicas(layout, zone));
    spread_leaders(layout);
}

/// A count of zero for each of `nodes` that is active.
fn counters(layout: &Layout, nodes: &[NodeId]) -> BTreeMap<NodeId, usize> {
    let active = nodes.iter().filter(|id| layout.nodes[id].standing == Standing::Active);
    active.map(|&id| (id, 0)).collect()
}

/// Moves one from `from` to whichever of `candidates` has the fewest, if that evens things out or
/// `from` is not active.
fn shift(
    counts: &mut BTreeMap<NodeId, usize>,
    from: NodeId,
    is_candidate: impl Fn(&NodeId) -> bool,
) -> Option<NodeId> {
    let candidates = counts.iter().filter(|(id, _)| is_candidate(id));
    let (&to, &fewest) = candidates.min_by_key(|&(_, count)| count)?;
    if let Some(count) = counts.get_mut(&from) {
        if *count <= fewest + 1 {
            return None;
        }
        *count -= 1;
    }
    counts.insert(to, fewest + 1);
    Some(to)
}

fn spread_replicas(layout: &mut Layout, zone: &[NodeId]) {
    let mut counts = counters(layout, zone);
    for node in layout.placements.values().flat_map(|placement| &placement.nodes) {
        counts.entry(*node).and_modify(|count| *count += 1);
    }
    let mut moved = true;
    while std::mem::take(&mut moved) {
        for nodes in layout.placements.values_mut().map(|placement| &mut placement.nodes) {
            // From the back, so that leaders stay put where they can.
            for rank in (0..nodes.len()).rev() {
                if zone.contains(&nodes[rank])
                    && let Some(to) = shift(&mut counts, nodes[rank], |id| !nodes.contains(id))
                {
                    (nodes[rank], moved) = (to, true);
                }
            }
        }
    }
}

/// The catalog is too quiet to count.
fn spread_leaders(layout: &mut Layout) {
    let mut counts = counters(layout, &layout.storage_nodes());
    for (_, placement) in layout.placements.range(PartitionId(1)..) {
        counts.entry(placement.nodes[0]).and_modify(|count| *count += 1);
    }
    let mut moved = true;
    while std::mem::take(&mut moved) {
        for (_, placement) in layout.placements.range_mut(PartitionId(1)..) {
            let nodes = &mut placement.nodes;
            if let Some(to) = shift(&mut counts, nodes[0], |id| nodes.contains(id)) {
                nodes.sort_by_key(|&node| node != to);
                moved = true;
            }
        }
    }
}

pub(super) fn add(layout: &mut Layout, id: NodeId, new: Node) -> Result<(), String> {
    let name = &new.name;
    let clash = layout.nodes.iter().find(|&(&other, node)| {
        (other == id) != (node.name == *name) || other == id && node.zone != new.zone
    });
    if let Some((other, node)) = clash {
        let place =
            node.zone.as_ref().map_or("a coordinator".into(), |zone| format!("in zone {zone:?}"));
        return Err(format!("the cluster already has node {}, {:?}, {place}", other.0, node.name));
    }
    if let Some(zone) = &new.zone
        && !layout.nodes.values().any(|node| node.zone == new.zone)
    {
        return Err(format!("the cluster has no zone {zone:?}, and its zones cannot change"));
    }
    layout.nodes.insert(id, Node { standing: Standing::Active, ..new });
    Ok(())
}

pub(super) fn remove(
    layout: &mut Layout,
    id: NodeId,
    is_in_reach: impl Fn(NodeId) -> bool,
) -> Result<(), String> {
    let Some(Node { name, zone, standing, .. }) = layout.nodes.get(&id).cloned() else {
        return Ok(());
    };
    let peers = layout.nodes.iter().filter(|&(&other, node)| {
        other != id && node.zone == zone && node.standing == Standing::Active
    });
    let peers: Vec<NodeId> = peers.map(|(&other, _)| other).collect();
    let Some(zone) = zone else {
        if peers.is_empty() {
            return Err(format!("{name} is the last coordinator, and transactions need one"));
        }
        layout.nodes.remove(&id);
        return Ok(());
    };
    let in_zone = |id: &&NodeId| layout.nodes[id].zone.as_ref() == Some(&zone);
    let needed = layout.replicas(PartitionId::CATALOG).iter().filter(in_zone).count();
    let left = peers.into_iter().filter(|&peer| is_in_reach(peer)).count();
    if left < needed && standing != Standing::Leaving {
        return Err(format!(
            "every partition keeps {needed} replicas in zone {zone:?}, and without {name} that zone \
             would have {left} working: add or repair a node there first"
        ));
    }
    layout.nodes.entry(id).and_modify(|node| node.standing = Standing::Leaving);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn founded() -> Layout {
        let zones = [[1, 2], [3, 4], [5, 6]].map(|ids| ids.map(NodeId).to_vec());
        Layout::new(48, &zones, vec![NodeId(20)])
    }

    fn node(id: u64, zone: &str) -> Node {
        let (name, zone) = (id.to_string(), Some(zone.into()));
        Node { name, address: String::new(), zone, standing: Standing::Active }
    }

    /// How many partitions each storage node holds, and leads.
    fn shares(layout: &Layout) -> Vec<(usize, usize)> {
        for (_, nodes) in layout.groups() {
            let mut zones: Vec<_> =
                nodes.iter().map(|id| layout.nodes[id].zone.as_deref()).collect();
            zones.sort();
            assert_eq!(zones, ["0", "0", "1", "1", "2", "2"].map(Some));
            assert!(nodes.iter().enumerate().all(|(rank, id)| !nodes[..rank].contains(id)));
        }
        let share = |id| {
            let holds = layout.groups().filter(|(_, nodes)| nodes.contains(&id)).count();
            (holds, layout.groups().skip(1).filter(|(_, nodes)| nodes[0] == id).count())
        };
        layout.storage_nodes().into_iter().map(share).collect()
    }

    #[test]
    fn a_cluster_evens_out_as_it_grows_and_shrinks() {
        let mut layout = founded();
        balance(&mut layout);
        assert_eq!(layout, founded());
        for (id, zone) in [(7, "0"), (8, "1"), (9, "2")] {
            add(&mut layout, NodeId(id), node(id, zone)).unwrap();
            balance(&mut layout);
        }
        for (holds, leads) in shares(&layout) {
            assert!((32..=33).contains(&holds) && (5..=6).contains(&leads), "{holds} {leads}");
        }
        for id in [1, 3, 5] {
            remove(&mut layout, NodeId(id), |_| true).unwrap();
            balance(&mut layout);
        }
        let (gone, kept) = ((0, 0), (49, 8));
        assert_eq!(shares(&layout), [gone, kept, gone, kept, gone, kept, kept, kept, kept]);
    }

    #[test]
    fn a_dead_node_keeps_its_replicas_until_its_zone_has_a_spare() {
        let mut layout = founded();
        layout.nodes.get_mut(&NodeId(1)).unwrap().standing = Standing::Dead;
        balance(&mut layout);
        assert_eq!(shares(&layout)[0], (49, 0));
        add(&mut layout, NodeId(7), node(7, "0")).unwrap();
        balance(&mut layout);
        assert_eq!(shares(&layout)[0], (0, 0));
    }

    #[test]
    fn unsafe_wishes_are_refused_and_change_nothing() {
        let mut layout = founded();
        add(&mut layout, NodeId(7), node(7, "0")).unwrap();
        let before = layout.clone();
        let refusals = [
            (remove(&mut layout, NodeId(3), |_| true), "would have 1 working"),
            (remove(&mut layout, NodeId(1), |id| id != NodeId(7)), "would have 1 working"),
            (remove(&mut layout, NodeId(20), |_| true), "last coordinator"),
            (add(&mut layout, NodeId(8), node(8, "3")), "no zone"),
            (add(&mut layout, NodeId(8), node(7, "0")), "already has node 7"),
            (add(&mut layout, NodeId(7), node(7, "1")), "already has node 7"),
        ];
        for (refusal, reason) in refusals {
            assert!(refusal.unwrap_err().contains(reason), "{reason}");
        }
        assert_eq!(layout, before);
    }
}
