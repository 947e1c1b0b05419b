use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

/// Calls that really did run one at a time, with blurred times and some answers lost.
fn serial_history(random: &mut Rng, length: u64) -> Vec<Call> {
    let mut items: BTreeMap<Key, Vec<Value>> = BTreeMap::new();
    let next = |number: u64| {
        let outcome =
            [Committed, Committed, Committed, Committed, Unknown, Refused][random.usize(..6)];
        let applies = outcome == Committed || (outcome == Unknown && random.bool());
        let mut actions = Vec::new();
        for key in (0..3).map(|key| key + 3 * (number / 40) as Key) {
            let item = items.entry(key).or_default();
            actions.extend((random.u8(..3) == 0).then(|| read(key, item)));
            if random.u8(..3) == 0 {
                actions.push(append(key, number));
                item.extend(applies.then_some(number));
            }
        }
        let at = 100 + 10 * number;
        let start = at - random.u64(..40);
        call(
            start,
            if outcome == Unknown { start } else { at + random.u64(..40) },
            outcome,
            &actions,
        )
    };
    (0..length).map(next).collect()
}

fn disturb(random: &mut Rng, history: &mut [Call]) {
    let call = &mut history[random.usize(..history.len())];
    let seen = call.actions.iter_mut().find_map(|action| match action {
        Action::Read { seen, .. } => Some(seen),
        _ => None,
    });
    match (random.u8(..5), seen) {
        (0, Some(seen)) => drop(seen.pop()),
        (1, Some(seen)) => random.shuffle(seen),
        (2, Some(seen)) => seen.push(random.u64(..8)),
        (3, _) => call.outcome = [Committed, Unknown, Refused][random.usize(..3)],
        _ => {
            call.start_us = random.u64(60..200);
            call.end_us = call.start_us + random.u64(..40);
        }
    }
}

#[test]
fn the_two_checkers_agree_on_random_histories() {
    let mut kinds = Vec::new();
    for seed in 0..5000 {
        let mut random = Rng::with_seed(seed);
        let mut history = serial_history(&mut random, 8);
        assert_eq!(check_appends(&history), Verdict::Serializable, "seed {seed}");
        disturb(&mut random, &mut history);
        let kind = found(check_appends(&history));
        assert_eq!(
            kind.is_some(),
            found(search(&history, 100_000)).is_some(),
            "seed {seed}: {history:#?}"
        );
        kinds.push(kind);
    }
    let anomalies = [
        Kind::Lost,
        Kind::Doubled,
        Kind::Torn,
        Kind::AbortedButVisible,
        Kind::Unwritten,
        Kind::Cycle,
    ];
    assert!(kinds.contains(&None) && anomalies.iter().all(|&kind| kinds.contains(&Some(kind))));
}

#[test]
fn one_stale_read_is_found_among_two_hundred_thousand_calls() {
    let mut history = serial_history(&mut Rng::with_seed(1), 200_000);
    let key = Key::MAX;
    history.extend([ok(500, 501, &[append(key, 1)]), ok(1_900_000, 1_900_001, &[read(key, &[1])])]);
    assert_eq!(check_appends(&history), Verdict::Serializable);
    history.push(ok(1_000_000, 1_000_001, &[read(key, &[])]));
    let Verdict::Anomalies(anomalies) = check_appends(&history) else { panic!("it was missed") };
    let mut calls = anomalies[0].calls.clone();
    calls.sort();
    assert_eq!(calls, [200_000, 200_002]);
}
