//! Time to live.

use sextant_item::Table;
use sextant_protocol::{Cause, PartitionRequest, Policy, Position};

use crate::history::page;
use crate::node::{Node, START_SECONDS, open_stream};

const YEAR: i64 = 365 * 24 * 60 * 60;

fn enable(table: &mut Table) {
    table.ttl_attribute = Some("expires".into());
}

fn after(seconds: i64) -> [(&'static str, i64); 1] {
    [("expires", START_SECONDS + seconds)]
}

#[test]
fn items_go_when_they_expire_whether_written_before_or_after_ttl_was_enabled() {
    let mut node = Node::start(4, Policy { chore_keys: 2, ..Policy::default() }, |_| {});
    let lives = [-1, -4 * YEAR, 5, -6 * YEAR, -2 * START_SECONDS, 999 * START_SECONDS, 60];
    (0..).zip(lives).for_each(|(id, life)| node.put(id, &after(life)));
    node.change(enable);
    (10..).zip(lives).for_each(|(id, life)| node.put(id, &after(life)));
    node.put(20, &[("other", START_SECONDS)]);
    node.pass(3.0);
    assert_eq!(node.ids(), [2, 3, 4, 5, 6, 12, 13, 14, 15, 16, 20]);
    node.pass(3.0);
    assert_eq!(node.ids(), [3, 4, 5, 6, 13, 14, 15, 16, 20]);
}

#[test]
fn an_expiry_waits_for_a_mark_and_holds_up_no_other() {
    for (commit, left) in [(true, vec![1]), (false, vec![])] {
        let mut node = Node::start(1, Policy { chore_keys: 2, ..Policy::default() }, enable);
        (1..10).for_each(|id| node.put(id, &after(1 + i64::from(id > 1))));
        let extension = node.prepare(1, &after(60));
        node.pass(5.0);
        assert_eq!(node.ids(), [1]);
        node.finish(extension, commit);
        node.pass(2.0);
        assert_eq!(node.ids(), left);
    }
}

#[test]
fn an_expiry_that_is_under_way_spares_an_item_that_is_no_longer_due() {
    let reprieves: [fn(&mut Node); 3] = [
        |node| node.put(1, &after(60)),
        |node| node.put(1, &[]),
        |node| node.change(|table| table.ttl_attribute = None),
    ];
    for reprieve in reprieves {
        let mut node = Node::start(1, Policy::default(), enable);
        node.holds = |request| matches!(request, PartitionRequest::Local { .. });
        node.put(1, &after(-1));
        node.pass(1.5);
        assert!(!node.held.is_empty());
        reprieve(&mut node);
        node.release();
        assert_eq!(node.ids(), [1]);
    }
}

#[test]
fn another_attribute_takes_over_and_the_old_index_goes() {
    let mut node = Node::start(1, Policy::default(), |_| {});
    node.put(1, &[("expires", START_SECONDS + 3), ("ends", START_SECONDS + 60)]);
    node.put(2, &[("expires", START_SECONDS + 60), ("ends", START_SECONDS + 3)]);
    let without_ttl = node.record_count();
    node.change(enable);
    node.change(|table| table.ttl_attribute = Some("ends".into()));
    node.pass(5.0);
    assert_eq!(node.ids(), [1]);
    node.change(|table| table.ttl_attribute = None);
    node.pass(0.5);
    assert_eq!(node.record_count(), without_ttl - 1);
}

#[test]
fn the_history_tells_an_expiry_from_a_user_s_delete() {
    let mut node = Node::start(1, Policy::default(), enable);
    node.put(1, &after(2));
    node.put(2, &after(2));
    node.change(open_stream);
    node.delete(1);
    node.pass(4.0);
    let changes = page(&mut node, 0, Position::Oldest).changes;
    let causes: Vec<Cause> = changes.iter().map(|(_, change)| change.cause).collect();
    assert_eq!(causes, [Cause::User, Cause::Expiry]);
}
