//! The corners of a partition's rules that random schedules seldom reach.

use sextant_history::{Action as Step, Key};
use sextant_protocol::{Ending, HoldName, OnConflict, PartitionRequest, Reply};

use crate::leader::{Leader, Said, at, check, get, put, update};

const K: Key = 0;

#[test]
fn a_blind_put_that_has_been_read_takes_no_late_one_before_it() {
    let mut leader = Leader::new(OnConflict::Wait);
    leader.plain(put(K, 10));
    leader.plain(get(K));
    assert_eq!(leader.vote(put(K, 9), 9), Said::TooOld);
}

#[test]
fn a_blind_put_waits_for_a_check() {
    let mut leader = Leader::new(OnConflict::Wait);
    assert_eq!(leader.vote(check(K, None), 9), Said::Yes);
    let younger = leader.plain(put(K, 10));
    assert_eq!(leader.said(younger), Said::Nothing);
    // Had the Put run, it would have stamped the item, and this would be too old.
    assert_eq!(leader.vote(check(K, None), 8), Said::Yes);
}

#[test]
fn a_commit_supersedes_the_older_marks_on_its_item() {
    let mut leader = Leader::new(OnConflict::Wait);
    assert_eq!(leader.vote(update(K, 9), 9), Said::Yes);
    leader.prepare(put(K, 11), 11);
    leader.commit(11);
    leader.commit(9);
    assert_eq!(leader.read(K), [11]);
}

#[test]
fn a_release_does_not_take_a_repeat_of_a_lost_hold_for_the_hold() {
    let mut leader = Leader::new(OnConflict::Wait);
    let hold = |leader: &mut Leader| -> HoldName {
        let id = leader.hold(K, 12);
        let Some(Reply::Held { hold, .. }) = leader.reply(id) else { panic!("nothing was held") };
        hold
    };
    let first = hold(&mut leader);
    leader.ask(PartitionRequest::Finish { timestamp: at(12), ending: Ending::Abort });
    // The item changes while it is not held, and then a copy of the request arrives.
    leader.write(put(K, 11), 11);
    hold(&mut leader);
    let release = PartitionRequest::Release { timestamp: at(12), hold: first };
    assert_eq!(leader.ask(release), Reply::Flag(false));
}

#[test]
fn a_read_waits_for_the_sync_of_a_write_to_its_own_item_only() {
    let mut leader = Leader::new(OnConflict::Wait);
    leader.plain(put(K, 10));
    for (key, is_answered) in [(K, false), (K + 1, true)] {
        let reads = [leader.plain(get(key)), leader.hold(key, 12 + u64::from(key))];
        assert_eq!(reads.map(|read| leader.has_answered(read)), [is_answered; 2]);
    }
}

#[test]
fn a_read_waits_for_a_delete_that_found_nothing_but_superseded_a_committed_put() {
    let mut leader = Leader::new(OnConflict::Wait);
    assert_eq!(leader.vote(put(K, 9), 9), Said::Yes);
    leader.plain(Step::Delete { key: K });
    let commit = || PartitionRequest::Finish { timestamp: at(9), ending: Ending::Commit };
    leader.send(commit());
    let read = leader.plain(get(K));
    assert!(!leader.has_answered(read));
    // It would have found the item absent, after a Put that was acknowledged and that stands.
    leader.restart();
    leader.ask(commit());
    assert_eq!(leader.read(K), [9]);
}
