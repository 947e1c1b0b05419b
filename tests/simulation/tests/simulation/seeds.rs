//! Random seeds. An unoptimised one takes twenty times as long, so only the first few run here.

use std::cell::RefCell;
use std::rc::Rc;

use sextant_simulation::{Report, run_seed};

#[test]
fn the_first_seeds_keep_every_promise() {
    for seed in 0..60 {
        if let Err(failure) = run_seed(seed, None, &mut Report::default()) {
            panic!("{failure}");
        }
    }
}

#[test]
fn a_batch_that_reached_nothing_says_so() {
    assert!(Report::default().unreached().contains(&"failed syncs"));
}

fn trace(seed: u64) -> Vec<String> {
    let lines = Rc::new(RefCell::new(Vec::new()));
    let sink = lines.clone();
    let trace =
        Box::new(move |line: std::fmt::Arguments<'_>| sink.borrow_mut().push(line.to_string()));
    run_seed(seed, Some(trace), &mut Report::default()).unwrap();
    lines.take()
}

#[test]
fn one_seed_run_twice_gives_the_same_trace() {
    let mut previous = Vec::new();
    for seed in 0..4 {
        let (first, second) = (trace(seed), trace(seed));
        assert_eq!(first.iter().zip(&second).find(|(one, other)| one != other), None);
        assert_eq!(first.len(), second.len());
        assert!(first != previous, "seed {seed} has the same trace as the one before");
        previous = first;
    }
}
