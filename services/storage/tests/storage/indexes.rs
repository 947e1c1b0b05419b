//! Global indexes across partitions.

use std::collections::BTreeMap;

use sextant_item::{IndexProjection, Table};
use sextant_protocol::{CatalogRequest, Effect, PartitionRequest, Policy, Refusal, Reply};

use crate::node::{Node, global_index, item, open_stream};

fn is_delivery(request: &PartitionRequest) -> bool {
    matches!(request, PartitionRequest::Deliver { .. })
}

fn by_a(table: &mut Table) {
    table.indexes.push(global_index("a", IndexProjection::KeysOnly));
}

#[track_caller]
fn assert_indexes_follow_the_table(node: &mut Node) {
    let table = node.table.clone();
    for index in &table.indexes {
        let items = node.contents(table.id);
        let entry = |item| Some((table.index_key(index, item)?, table.index_entry(index, item)));
        let implied: BTreeMap<_, _> = items.values().filter_map(entry).collect();
        assert!(!implied.is_empty());
        assert_eq!(node.contents(index.id), implied, "{}", index.name);

        let mut counted = 0;
        for (partition, _) in node.layout.clone().partitions() {
            match node.call(partition, PartitionRequest::Usage(vec![index.id])) {
                Ok(Reply::Usage(usage)) => counted += usage[0].items,
                other => panic!("{other:?}"),
            }
        }
        assert_eq!(counted, implied.len() as u64);
    }
}

fn is_backfilling(node: &mut Node) -> bool {
    node.catalog(CatalogRequest::Get { name: node.table.name.clone() });
    node.table.indexes[0].backfilling
}

#[test]
fn entries_come_move_and_go_with_their_items() {
    let mut node = Node::start(4, Policy::default(), |table| {
        by_a(table);
        table.indexes.push(global_index("b", IndexProjection::All));
        table.indexes.push(global_index("c", IndexProjection::Include(vec!["a".into()])));
    });
    for step in 0..200 {
        let attributes = [("a", step % 5), ("b", step % 3), ("c", step % 2), ("d", step)];
        match step % 7 {
            0 => node.delete(step % 17),
            missing => node.put(step % 17, &attributes[missing as usize % 3..]),
        }
    }
    node.pass(0.2);
    assert_indexes_follow_the_table(&mut node);
}

#[test]
fn a_write_that_leaves_an_entry_as_it_is_sends_nothing() {
    let mut node = Node::start(4, Policy::default(), by_a);
    (0..20).for_each(|id| node.put(id, &[("a", id), ("other", 1)]));
    node.pass(0.2);
    node.holds = is_delivery;
    (0..20).for_each(|id| node.put(id, &[("a", id), ("other", 2)]));
    node.pass(0.2);
    assert_eq!(node.held, []);
}

#[test]
fn a_late_copy_of_a_delivery_brings_back_no_old_entry() {
    let mut node = Node::start(4, Policy::default(), by_a);
    node.holds = is_delivery;
    (0..20).for_each(|id| node.put(id, &[("a", id)]));
    let old = node.release();
    assert!(!old.is_empty());
    (0..20).for_each(|id| node.put(id, &[("a", id + 100)]));
    node.pass(0.2);
    node.repeat(&old);
    assert_indexes_follow_the_table(&mut node);
}

#[test]
fn a_delivery_that_is_lost_is_sent_again() {
    let mut node = Node::start(4, Policy::default(), by_a);
    node.holds = is_delivery;
    (0..20).for_each(|id| node.put(id, &[("a", id)]));
    node.holds = |_| false;
    assert!(!node.held.is_empty());
    node.pass(6.0);
    assert_indexes_follow_the_table(&mut node);
}

#[test]
fn a_backlog_refuses_writers_until_it_has_been_delivered() {
    let mut node = Node::start(4, Policy { outbox_bytes: 1000, ..Policy::default() }, by_a);
    node.holds = is_delivery;
    let mut put = |a| node.write(1, Effect::Put(item(1, &[("a", a)]).pack()));
    assert!((0..20).any(|a| put(a) == Err(Refusal::Overloaded)));
    node.release();
    node.put(1, &[("a", 100)]);
    node.pass(0.2);
    assert_indexes_follow_the_table(&mut node);
}

#[test]
fn a_backfill_keeps_newer_entries_and_ends_only_when_all_have_arrived() {
    let mut node = Node::start(4, Policy { chore_keys: 2, ..Policy::default() }, |_| {});
    (0..60).for_each(|id| node.put(id, &[("a", id)]));
    node.holds = is_delivery;
    node.change(by_a);
    for id in 0..30 {
        if id % 3 == 0 { node.delete(id) } else { node.put(id, &[("a", -id)]) }
    }
    node.pass(2.0);
    assert!(is_backfilling(&mut node));
    node.release();
    assert!(!is_backfilling(&mut node));
    assert_indexes_follow_the_table(&mut node);
}

#[test]
fn a_delivery_waits_for_a_partition_that_does_not_know_the_index_yet() {
    let mut node = Node::start(4, Policy::default(), |_| {});
    (0..40).for_each(|id| node.put(id, &[("a", id)]));
    node.holds = |request| matches!(request, PartitionRequest::Install(_));
    let change = node.begin_change(by_a);
    node.pass(0.2);
    let first = node.held.remove(0);
    node.repeat(&[first]);
    node.release();
    node.learn(change);
    assert_indexes_follow_the_table(&mut node);
}

#[test]
fn a_removed_index_leaves_nothing_though_deliveries_arrive_late() {
    let mut node = Node::start(4, Policy::default(), |_| {});
    (0..20).for_each(|id| node.put(id, &[("a", id)]));
    let without_index = node.record_count();
    node.change(by_a);
    node.pass(0.2);
    node.holds = is_delivery;
    (0..20).for_each(|id| node.put(id, &[("a", id + 100)]));
    node.change(|table| table.indexes.clear());
    node.pass(0.5);
    node.release();
    assert_eq!(node.record_count(), without_index);
}

#[test]
fn a_table_that_is_deleted_in_the_middle_of_everything_leaves_nothing() {
    let mut node = Node::start(4, Policy { chore_keys: 1, ..Policy::default() }, open_stream);
    (0..60).for_each(|id| node.put(id, &[("a", id), ("expires", i64::MAX)]));
    node.change(|table| table.ttl_attribute = Some("expires".into()));
    node.holds = is_delivery;
    node.change(by_a);
    (0..20).for_each(|id| node.put(id, &[("a", -id), ("expires", i64::MAX - 1)]));
    assert!(is_backfilling(&mut node));
    node.delete_table();
    node.release();
    assert_eq!(node.record_count(), 0);
}
