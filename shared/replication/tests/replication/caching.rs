//! The cache of rows in front of the store, on a lone node.

use bytes::Bytes;
use sextant_replication::{Settings, Urgency, View};

use crate::cluster::{Cluster, Contents, GROUP, contents, scan};

fn solo(write_behind_bytes: usize, log_bytes: usize, seed: u64) -> Cluster {
    let settings =
        Settings { write_behind_bytes, log_bytes, chunk_bytes: 2000, ..Settings::default() };
    let mut cluster = Cluster::new(1, 1, settings, seed);
    cluster.run_until("a leader", 100, |cluster| cluster.leaders(GROUP) == [0]);
    cluster
}

/// All the rows are in the store, and none is in memory.
fn restarted_with(rows: usize, write_behind_bytes: usize) -> Cluster {
    let mut cluster = solo(1, 50_000, 1);
    (0..rows).for_each(|n| cluster.write(0, &format!("{n:04}"), "value"));
    cluster.run(1000);
    cluster.crash(0);
    cluster.settings.write_behind_bytes = write_behind_bytes;
    cluster.start(0).unwrap();
    cluster.run(100);
    cluster
}

/// How often `read` went to the store.
fn store_reads(cluster: &Cluster, read: impl FnOnce(View)) -> usize {
    let node = &cluster.nodes[0];
    let before = node.disk.0.borrow().store_reads;
    read(node.replicas.as_ref().unwrap().applied(GROUP).unwrap());
    node.disk.0.borrow().store_reads - before
}

#[test]
fn reads_agree_with_a_plain_map_whatever_the_cache_holds_and_however_late_the_store_is() {
    let (mut from_cache, mut from_store) = (0, 0);
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut cluster = solo([1500, 20_000, 200_000][seed as usize % 3], 10_000, seed);
        let mut model = Contents::new();
        let key = |random: &mut fastrand::Rng| -> Vec<u8> {
            let parts = [&[0][..], &[1], &[2; 30], &[0xFF; 7]];
            (0..random.u8(..5)).flat_map(|_| random.choice(parts).unwrap().to_vec()).collect()
        };
        for _ in 0..1200 {
            cluster.nodes[0].disk.0.borrow_mut().is_store_stalled = random.u8(..3) == 0;
            let mut leader = cluster.leader(0, GROUP).unwrap();
            if !leader.is_congested() && random.bool() {
                let (key, value) = (key(&mut random), vec![random.u8(..); random.usize(..200)]);
                if random.u8(..4) == 0 {
                    model.remove(&key);
                    leader.delete(key.into());
                } else {
                    model.insert(key.clone(), value.clone().into());
                    leader.put(key.into(), value.into());
                }
                leader.barrier(Urgency::Now);
            }
            let disk = cluster.nodes[0].disk.clone();
            let (leader, before) = (cluster.leader(0, GROUP).unwrap(), disk.0.borrow().store_reads);
            let (start, end) = (key(&mut random), key(&mut random));
            let (forward, limit) = (random.bool(), random.usize(1..50));
            let mut expected: Vec<(Vec<u8>, Bytes)> = model
                .clone()
                .into_iter()
                .filter(|(key, _)| (&start..&end).contains(&key))
                .collect();
            if !forward {
                expected.reverse();
            }
            expected.truncate(limit);
            assert_eq!(scan(leader.view(), &start, &end, forward, limit), expected, "seed {seed}");
            if disk.0.borrow().rows_written > 0 && expected.len() > 16 {
                let is_cached = disk.0.borrow().store_reads == before;
                *(if is_cached { &mut from_cache } else { &mut from_store }) += 1;
            }
            assert_eq!(leader.view().get(&end).unwrap().as_ref(), model.get(&end), "seed {seed}");
            cluster.step();
        }
    }
    assert!(from_cache > 100 && from_store > 100, "{from_cache} and {from_store}");
}

#[test]
fn what_a_scan_has_passed_is_read_from_the_store_no_more_even_after_a_checkpoint() {
    let mut cluster = restarted_with(100, 200_000);
    assert_eq!(store_reads(&cluster, |view| assert_eq!(contents(view).len(), 100)), 1);
    let checkpoints = cluster.nodes[0].disk.0.borrow().seals;
    (0..40).for_each(|n| cluster.write(0, &format!("{:04}", 3 * n), &"new".repeat(800)));
    cluster.run_until("a checkpoint", 1000, |it| it.nodes[0].disk.0.borrow().seals > checkpoints);
    let reads = store_reads(&cluster, |view| {
        assert_eq!(scan(view, b"", b"1", false, usize::MAX).len(), 106);
        assert_eq!(view.get(b"0001").unwrap().unwrap(), "value");
        assert_eq!(view.get(b"absent").unwrap(), None);
    });
    assert_eq!(reads, 0);
}

#[test]
fn a_pass_over_more_than_fits_is_not_kept_and_leaves_a_busy_row_alone() {
    let cluster = restarted_with(600, 16_000);
    let busy = |view: View| assert!(view.get(b"0300").unwrap().is_some());
    assert_eq!(store_reads(&cluster, busy), 1);
    for _ in 0..2 {
        let mut reads = 0;
        for page in 0..60 {
            let start = format!("{page:03}0");
            reads += store_reads(&cluster, |view| {
                assert_eq!(scan(view, start.as_bytes(), b"1", true, 10).len(), 10)
            });
            assert_eq!(store_reads(&cluster, busy), 0);
        }
        assert!(reads >= 50, "{reads}");
    }
}

#[test]
fn empty_ranges_are_remembered_but_not_without_bound() {
    let cluster = restarted_with(1, 16_000);
    let look = |n: usize| {
        let (start, end) = (format!("x{n:04}a"), format!("x{n:04}b"));
        store_reads(&cluster, |view| {
            assert_eq!(scan(view, start.as_bytes(), end.as_bytes(), true, 1), [])
        })
    };
    assert_eq!([look(0), look(0)], [1, 0]);
    (1..1000).for_each(|n| assert_eq!(look(n), 1));
    assert_eq!(look(0), 1);
}
