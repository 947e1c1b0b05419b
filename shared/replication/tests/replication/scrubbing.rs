//! Silent rot, and the snapshots that pass it on.

use std::time::Duration;

use sextant_replication::Settings;

use crate::cluster::{Cluster, GROUP, tiny};

/// Each fills a piece, so every key lies at the border of two.
const KEYS: usize = 20;

/// Time for several passes.
const PASSES_MS: u64 = 60_000;

fn key(number: usize) -> String {
    format!("key {number:02}")
}

/// Six nodes that have the keys in their stores. Node 0 leads, and no pass has begun.
fn filled() -> Cluster {
    let (scrub_pause, scrub_rest) = (Duration::from_millis(300), Duration::from_secs(5));
    let mut cluster = Cluster::of_six(Settings { scrub_pause, scrub_rest, ..tiny() });
    (0..KEYS).for_each(|number| cluster.write(0, &key(number), &"v".repeat(300)));
    (0..40).for_each(|_| cluster.write(0, "z", &"v".repeat(300)));
    cluster.run(300);
    cluster
}

fn is_rotten(cluster: &Cluster, n: usize) -> bool {
    cluster.applied(n, GROUP).is_some_and(|contents| contents.len() != KEYS + 1)
}

fn rotten(cluster: &Cluster) -> Vec<usize> {
    (0..6).filter(|n| is_rotten(cluster, *n)).collect()
}

/// The nodes lose their stores, and get snapshots from the leader.
fn copy_to(cluster: &mut Cluster, nodes: &[usize]) {
    for &n in nodes {
        cluster.crash(n);
        cluster.nodes[n].disk.lose_store();
        cluster.start(n).unwrap();
    }
    let have_states = |it: &Cluster| nodes.iter().all(|n| it.applied(*n, GROUP).is_some());
    cluster.run_until("the snapshots", 2_000, have_states);
    cluster.run(5);
}

fn rebuilds(cluster: &mut Cluster, n: usize) -> u32 {
    cluster.replicas(n).status()[0].scrub_failures
}

fn restart_all(cluster: &mut Cluster) {
    (0..6).for_each(|n| cluster.crash(n));
    (0..6).for_each(|n| cluster.start(n).unwrap());
}

#[test]
fn rot_that_a_leader_has_passed_on_is_mended_and_no_sound_replica_is_thrown_away() {
    for copies in [&[][..], &[1], &[1, 2], &[4, 5], &[1, 2, 3], &[3, 4, 5]] {
        for restarts in [false, true] {
            let mut cluster = filled();
            cluster.nodes[0].disk.lose_row(&key(KEYS - 1));
            copy_to(&mut cluster, copies);
            let spread = [&[0], copies].concat();
            assert_eq!(rotten(&cluster), spread);
            if restarts {
                restart_all(&mut cluster);
            }
            for _ in 0..PASSES_MS / 10 {
                cluster.run(10);
                let states = (0..6).filter(|n| cluster.replicas(*n).applied(GROUP).is_some());
                assert!(states.count() >= 4, "{copies:?}");
            }
            assert_eq!(cluster.converge(GROUP).len(), KEYS + 1, "{copies:?}");
            let rebuilt: Vec<_> = (0..6).filter(|n| rebuilds(&mut cluster, *n) > 0).collect();
            assert_eq!(rebuilt, spread);
        }
    }
}

#[test]
fn one_witness_does_not_prevail_over_another_however_many_copies_it_has() {
    let mut cluster = filled();
    cluster.nodes[0].disk.lose_row(&key(KEYS - 1));
    copy_to(&mut cluster, &[1, 2]);
    copy_to(&mut cluster, &[3, 4]);
    cluster.run(PASSES_MS);
    assert_eq!(rotten(&cluster), [0, 1, 2, 3, 4]);
    assert_eq!(rebuilds(&mut cluster, 5), 0);
}

#[test]
fn copies_that_a_pass_has_confirmed_are_witnesses_even_after_a_restart() {
    let mut cluster = filled();
    for pair in [[1, 2], [3, 4], [4, 5]] {
        copy_to(&mut cluster, &pair);
    }
    cluster.run(PASSES_MS);
    restart_all(&mut cluster);
    cluster.nodes[0].disk.lose_row(&key(0));
    cluster.run(PASSES_MS);
    assert_eq!(cluster.converge(GROUP).len(), KEYS + 1);
    assert_eq!(rebuilds(&mut cluster, 0), 1);
}

#[test]
fn four_live_replicas_heal_and_serve_and_their_rot_is_mended_when_the_others_return() {
    let mut cluster = filled();
    cluster.nodes[0].disk.lose_row(&key(KEYS - 1));
    [4, 5].into_iter().for_each(|n| cluster.crash(n));
    copy_to(&mut cluster, &[1]);
    cluster.run(PASSES_MS);
    assert_eq!(rotten(&cluster), [0, 1]);
    (0..100).for_each(|_| cluster.write(0, "z", &"w".repeat(300)));
    [4, 5].into_iter().for_each(|n| cluster.start(n).unwrap());
    cluster.run(1_000);
    assert_eq!(rotten(&cluster), [0, 1, 4, 5]);
    cluster.run(PASSES_MS);
    assert_eq!(cluster.converge(GROUP).len(), KEYS + 1);
}
