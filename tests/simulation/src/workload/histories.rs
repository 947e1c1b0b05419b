//! Workloads whose every call is recorded, and checked for strict serializability.
//!
//! Appends make long histories that are cheap to check, but never reach the Thomas write rule or
//! max-delete. Overwrites do, in rounds on very few keys, each small enough to be searched.

use sextant_history::{Call, Outcome as Promise, check_appends, search};

use super::recorded::Write::{self, Append, Delete, Put};
use super::recorded::{History, Mix, writes_of};
use crate::chance::Chance;
use crate::faults::under_faults;
use crate::lists::Lists;
use crate::sim::{Sim, Verdict};
use crate::tables;

const MOST_STATES: usize = 2_000_000;
const ROUNDS: u32 = 3;

pub(super) async fn appends(sim: &Sim) -> Verdict {
    let mut random = sim.random();
    let lists = Lists(tables::create(sim, tables::definition("lists", 1)).await?);
    let mix = Mix { writes: &[Append], checks: 0, reads: random.u32(2..=6) };
    let history = History::new(&lists, random.u32(2..=8), mix, &mut random, 0);
    let size = (random.u32(2..=8), random.u32(4..=9));
    under_faults(sim, size.0 * size.1, history.play(sim, size)).await?;

    let finals = history.read_all(sim).await?;
    let calls = history.calls.take();
    serializable(check_appends(&calls))?;
    for (key, seen) in history.glimpses.take() {
        if !finals[&key].starts_with(&seen) {
            return Err(format!("k{key} was read as {seen:?}, but ended as {:?}", finals[&key]));
        }
    }
    // Within one partition key, a page shows no part of a transaction without the rest.
    for page in history.pages.take() {
        for call in &calls {
            let shown = writes_of(call)
                .filter_map(|(key, value)| Some((key / 2, page.get(&key)?.contains(&value))));
            let shown: Vec<_> = shown.collect();
            if shown.iter().any(|&(collection, is)| shown.contains(&(collection, !is))) {
                return Err(format!("the page {page:?} shows only part of this call: {call}"));
            }
        }
    }
    Ok(())
}

pub(super) async fn overwrites(sim: &Sim) -> Verdict {
    let mut random = sim.random();
    let lists = Lists(tables::create(sim, tables::definition("lists", 1)).await?);
    let writes: [&[Write]; 4] =
        [&[Put], &[Put, Put, Delete], &[Put, Put, Delete, Append], &[Put, Delete, Append]];
    let (writes, checks) = (random.pick(&writes), random.pick(&[0, 1, 3]));
    let mix = Mix { writes, checks, reads: random.u32(2..=5) };
    let rounds: Vec<History> = (0..ROUNDS)
        .map(|round| History::new(&lists, random.pick(&[2, 2, 3, 4]), mix, &mut random, round))
        .collect();
    let size = (random.u32(3..=6), 4);
    under_faults(sim, ROUNDS * size.0 * size.1, async {
        for round in &rounds {
            round.play(sim, size).await?;
        }
        Ok(())
    })
    .await?;

    for round in rounds {
        round.read_all(sim).await?;
        let calls = round.calls.take();
        serializable(search(&calls, MOST_STATES))?;
        let may_count =
            |call: &&Call| matches!(call.outcome, Promise::Committed | Promise::Unknown);
        let written: Vec<_> = calls.iter().filter(may_count).flat_map(writes_of).collect();
        for (key, seen) in round.glimpses.take() {
            if seen.iter().any(|&value| !written.contains(&(key, value))) {
                return Err(format!("k{key} was read as {seen:?}, which was never committed"));
            }
        }
    }
    Ok(())
}

fn serializable(verdict: sextant_history::Verdict) -> Verdict {
    if verdict == sextant_history::Verdict::Serializable {
        Ok(())
    } else {
        Err(verdict.to_string())
    }
}
