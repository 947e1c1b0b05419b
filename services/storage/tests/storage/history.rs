//! The change history, and the shards that are spans of it.

use std::time::Duration;

use sextant_item::{Item, PackedItem, Table};
use sextant_protocol::{
    PartitionId, PartitionRequest, Policy, Position, Reply, ShardPage, ShardReply, ShardRequest,
};

use crate::node::{Node, item, open_stream};

fn close_stream(table: &mut Table) {
    table.streams.last_mut().unwrap().closed_micros = Some(1);
}

fn read(node: &mut Node, stream: usize, from: Position, max_changes: u32) -> ShardReply {
    let (table, stream) = (node.table.id, node.table.streams[stream].opened_micros);
    let request = PartitionRequest::Shard(ShardRequest::Read {
        table,
        stream,
        generation: 0,
        from,
        max_changes,
    });
    match node.call(PartitionId(1), request) {
        Ok(Reply::Shard(reply)) => reply,
        other => panic!("{other:?}"),
    }
}

pub fn page(node: &mut Node, stream: usize, from: Position) -> ShardPage {
    match read(node, stream, from, 1000) {
        ShardReply::Page(page) => page,
        other => panic!("{other:?}"),
    }
}

fn images(node: &mut Node, stream: usize, from: Position) -> Vec<[Option<Item>; 2]> {
    let unpack = |image: Option<PackedItem>| image.map(|image| image.unpack().unwrap());
    let changes = page(node, stream, from).changes.into_iter();
    changes.map(|(_, change)| [change.old, change.new].map(unpack)).collect()
}

fn version(id: i64, n: i64) -> Option<Item> {
    Some(item(id, &[("n", n)]))
}

#[test]
fn only_writes_that_change_an_item_are_recorded() {
    let mut node = Node::start(1, Policy::default(), open_stream);
    node.delete(1);
    node.put(1, &[("n", 1)]);
    node.put(1, &[("n", 1)]);
    for (n, commit) in [(2, false), (3, true)] {
        let mark = node.prepare(1, &[("n", n)]);
        node.finish(mark, commit);
        node.finish(mark, commit);
    }
    node.delete(1);
    let expected = [[None, version(1, 1)], [version(1, 1), version(1, 3)], [version(1, 3), None]];
    assert_eq!(images(&mut node, 0, Position::Oldest), expected);
}

#[test]
fn a_transaction_stays_on_its_side_of_a_stream_s_opening_and_closing() {
    let mut node = Node::start(1, Policy::default(), |_| {});
    for (id, change) in [(1, open_stream as fn(&mut Table)), (2, close_stream), (3, open_stream)] {
        // Its client may have been answered already.
        let mark = node.prepare(id, &[("n", 0)]);
        let call = node.begin_change(change);
        node.pass(0.5);
        assert!(!node.is_answered(call));
        node.finish(mark, true);
        node.learn(call);
    }
    node.put(4, &[("n", 0)]);
    assert_eq!(images(&mut node, 0, Position::Oldest), [[None, version(2, 0)]]);
    assert_eq!(images(&mut node, 1, Position::Oldest), [[None, version(4, 0)]]);

    let closed = page(&mut node, 0, Position::Oldest);
    assert_eq!(closed.end, Some(closed.next));
    let later = page(&mut node, 1, Position::Oldest).next;
    assert_eq!(read(&mut node, 0, Position::Sequence(later), 1), ShardReply::Outside);
}

#[test]
fn a_stream_is_not_announced_while_a_write_may_still_be_discarded() {
    let mut node = Node::start(1, Policy::default(), |_| {});
    let earlier = node.prepare(1, &[("n", 0)]);
    let call = node.begin_change(open_stream);
    node.pass(0.2);
    let blind = node.prepare(2, &[("n", 0)]);
    node.finish(earlier, true);
    node.pass(0.5);
    assert!(!node.is_answered(call));
    node.finish(blind, true);
    node.learn(call);
}

#[test]
fn a_place_in_a_shard_is_found_by_its_time() {
    let mut node = Node::start(1, Policy::default(), open_stream);
    let mut times = Vec::new();
    for id in 0..9 {
        node.pass(0.1);
        times.push(node.micros());
        node.put(id, &[("n", 0)]);
    }
    times.push(node.micros());
    for (skipped, micros) in times.into_iter().enumerate() {
        let rest: Vec<_> = (skipped as i64..9).map(|id| [None, version(id, 0)]).collect();
        assert_eq!(images(&mut node, 0, Position::Micros(micros)), rest);
    }
}

#[test]
fn changes_are_kept_for_the_retention_time_and_then_removed() {
    let history_retention = Duration::from_secs(10);
    let policy = Policy { history_retention, chore_keys: 2, ..Policy::default() };
    let mut node = Node::start(1, policy, open_stream);
    (0..10).for_each(|n| node.put(1, &[("n", n)]));
    let (first, records) = (page(&mut node, 0, Position::Oldest), node.record_count());
    node.pass(5.0);
    node.put(2, &[("n", 0)]);
    node.pass(4.0);
    assert_eq!(images(&mut node, 0, Position::Oldest).len(), 11);

    node.pass(2.0);
    assert_eq!(images(&mut node, 0, Position::Oldest), [[None, version(2, 0)]]);
    assert_eq!(images(&mut node, 0, Position::Sequence(first.next)).len(), 1);
    assert_eq!(read(&mut node, 0, Position::Sequence(first.next - 1), 1), ShardReply::Trimmed);
    node.pass(5.0);
    assert_eq!(node.record_count(), records - 10 + 1);
}
