//! The protocol's worked examples. Each value that is written is the timestamp of its write.

use sextant_history::{Action as Step, Key};
use sextant_protocol::{OnConflict, Reply};

use crate::leader::{Leader, Said, at, check, put, update};

const K: Key = 0;

fn with_k_written_at(seconds: u64) -> Leader {
    let mut leader = Leader::new(OnConflict::Wait);
    leader.write(put(K, seconds), seconds);
    leader
}

/// k1, k2 and k3 are deleted at 8, 10 and 7, so max-delete is 10.
fn with_three_deletes() -> Leader {
    let mut leader = Leader::new(OnConflict::Wait);
    for key in 1..=3 {
        leader.write(put(key, key.into()), key.into());
    }
    for (key, seconds) in [(1, 8), (2, 10), (3, 7)] {
        leader.write(Step::Delete { key }, seconds);
    }
    leader
}

#[test]
fn a_put_that_is_younger_than_its_item_is_accepted() {
    let mut leader = with_k_written_at(10);
    assert_eq!(leader.vote(put(K, 11), 11), Said::Yes);
    leader.commit(11);
    assert_eq!(leader.read(K), [11]);
}

#[test]
fn a_put_that_is_older_than_an_answered_write_is_restarted_above_it_and_then_applied() {
    let mut leader = with_k_written_at(10);
    let late = leader.prepare(put(K, 9), 9);
    assert_eq!(leader.reply(late), Some(Reply::TooOld(at(10))));
    leader.write(put(K, 9), 11);
    assert_eq!(leader.read(K), [9]);
}

#[test]
fn a_late_blind_put_goes_before_an_unanswered_one_and_is_discarded_at_commit() {
    let mut leader = with_k_written_at(8);
    let younger = leader.plain(put(K, 10));
    assert_eq!(leader.vote(put(K, 9), 9), Said::Yes);
    // The Put at 10 is durable by now, but it is answered only after the older one has ended.
    assert_eq!(leader.said(younger), Said::Nothing);
    leader.commit(9);
    assert_eq!(leader.said(younger), Said::Yes);
    assert_eq!(leader.read(K), [10]);
}

#[test]
fn a_late_blind_put_is_too_old_for_an_update_even_an_unanswered_one() {
    let mut leader = with_k_written_at(8);
    leader.plain(update(K, 10));
    assert_eq!(leader.vote(put(K, 9), 9), Said::TooOld);
    assert_eq!(leader.read(K), [8, 10]);
}

#[test]
fn a_put_of_a_deleted_item_above_max_delete_is_accepted() {
    assert_eq!(with_three_deletes().vote(put(1, 12), 12), Said::Yes);
}

#[test]
fn a_put_that_is_older_than_the_delete_of_its_item_is_too_old() {
    assert_eq!(with_three_deletes().vote(put(2, 9), 9), Said::TooOld);
}

#[test]
fn a_put_below_the_delete_of_another_item_is_too_old_too_and_costs_one_restart() {
    let mut leader = with_three_deletes();
    let late = leader.prepare(put(3, 9), 9);
    assert_eq!(leader.reply(late), Some(Reply::TooOld(at(10))));
    leader.write(put(3, 9), 11);
    assert_eq!(leader.read(3), [9]);
}

#[test]
fn an_update_waits_for_the_mark_of_an_older_one() {
    let mut leader = Leader::new(OnConflict::Wait);
    assert_eq!(leader.vote(update(K, 9), 9), Said::Yes);
    let younger = leader.prepare(update(K, 11), 11);
    assert_eq!(leader.said(younger), Said::Nothing);
    leader.commit(9);
    assert_eq!(leader.said(younger), Said::Yes);
    leader.commit(11);
    assert_eq!(leader.read(K), [9, 11]);
}

#[test]
fn where_conflicts_cancel_an_update_is_cancelled_by_the_mark_of_an_older_one() {
    let mut leader = Leader::new(OnConflict::Cancel);
    assert_eq!(leader.vote(update(K, 9), 9), Said::Yes);
    assert_eq!(leader.vote(update(K, 11), 11), Said::Conflict);
}

#[test]
fn a_check_does_not_wait_for_another_check() {
    let mut leader = Leader::new(OnConflict::Wait);
    assert_eq!(leader.vote(check(K, None), 9), Said::Yes);
    assert_eq!(leader.vote(check(K, None), 11), Said::Yes);
}
