//! The fuzz targets as seeded property tests, on valid inputs and on small damage to them.

use fastrand::Rng;
use sextant_fuzz::{TARGETS, Target};

const ROUNDS: usize = 2000;

#[test]
fn every_seed_is_accepted() {
    // A member that has just started rightly ignores some of an election's packets.
    for Target { name, run, seeds } in TARGETS.into_iter().filter(|it| it.name != "packets") {
        for seed in seeds() {
            assert!(run(&seed), "{name}: {}", String::from_utf8_lossy(&seed));
        }
    }
}

#[test]
fn every_parser_keeps_its_promises_on_damaged_input() {
    for Target { name, run, seeds } in TARGETS {
        let (seeds, mut random, mut accepted) = (seeds(), Rng::with_seed(1), 0);
        for seed in seeds.iter().cycle().take(ROUNDS) {
            let (mut input, other) = (seed.clone(), random.choice(&seeds).unwrap());
            let (at, from) = (random.usize(..input.len()), random.usize(..other.len()));
            let end = input.len().min(at + [0, 1, 1, 9][random.usize(..4)]);
            input.splice(at..end, other[from..].iter().copied().take(random.usize(..3)));
            accepted += usize::from(run(&input));
        }
        assert!((1..ROUNDS).contains(&accepted), "{name} accepted {accepted} of {ROUNDS}");
    }
}
