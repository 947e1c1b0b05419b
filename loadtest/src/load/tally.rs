//! Counts attempts and latencies while a run goes on.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;

use crate::client::{Cause, Failure};
use crate::report::{Figures, Report};

pub struct Tally {
    length: Duration,
    all: Counts,
    operations: BTreeMap<&'static str, Counts>,
    by_connection: Vec<u64>,
    by_second: Vec<u64>,
    gave_up: u64,
    examples: BTreeMap<Cause, String>,
}

struct Counts {
    latency_us: Histogram<u64>,
    failures: BTreeMap<Cause, u64>,
    last_success: Duration,
    longest_gap: Duration,
}

impl Default for Counts {
    fn default() -> Self {
        let latency_us = Histogram::new(3).expect("three digits are within its range");
        Self {
            latency_us,
            failures: BTreeMap::new(),
            last_success: Duration::ZERO,
            longest_gap: Duration::ZERO,
        }
    }
}

impl Tally {
    pub fn new(connections: usize, length: Duration) -> Self {
        Self {
            length,
            all: Counts::default(),
            operations: BTreeMap::new(),
            by_connection: vec![0; connections],
            by_second: vec![0; length.as_secs_f64().ceil() as usize],
            gave_up: 0,
            examples: BTreeMap::new(),
        }
    }

    pub fn committed(
        &mut self,
        connection: usize,
        operation: &'static str,
        latency: Duration,
        at: Duration,
    ) {
        self.by_connection[connection] += 1;
        let second = (at.as_secs() as usize).min(self.by_second.len() - 1);
        self.by_second[second] += 1;
        for counts in [&mut self.all, self.operations.entry(operation).or_default()] {
            counts.latency_us.record(latency.as_micros() as u64).expect("it grows as needed");
            counts.longest_gap = counts.longest_gap.max(at.saturating_sub(counts.last_success));
            counts.last_success = counts.last_success.max(at);
        }
    }

    pub fn failed(&mut self, operation: &'static str, failure: Failure) {
        for counts in [&mut self.all, self.operations.entry(operation).or_default()] {
            *counts.failures.entry(failure.cause).or_default() += 1;
        }
        self.examples.entry(failure.cause).or_insert(failure.message);
    }

    pub fn gave_up(&mut self) {
        self.gave_up += 1;
    }

    pub fn so_far(&self) -> String {
        format!(
            "{} committed, {} failed",
            self.all.latency_us.len(),
            self.all.failures.values().sum::<u64>()
        )
    }

    /// `elapsed` runs until the last call ended, so it is a little over the planned length.
    pub fn report(&self, elapsed: Duration) -> Report {
        let figures = |counts: &Counts| counts.figures(elapsed, self.length.min(elapsed));
        Report {
            seconds: rounded(elapsed.as_secs_f64()),
            total: figures(&self.all),
            operations: self
                .operations
                .iter()
                .map(|(&name, counts)| (name.to_owned(), figures(counts)))
                .collect(),
            gave_up: self.gave_up,
            least_by_a_connection: self.by_connection.iter().copied().min().unwrap_or(0),
            most_by_a_connection: self.by_connection.iter().copied().max().unwrap_or(0),
            committed_by_second: self
                .by_second
                .iter()
                .copied()
                .take(elapsed.as_secs() as usize + 1)
                .collect(),
            examples: self.examples.clone(),
            ..Report::default()
        }
    }
}

impl Counts {
    fn figures(&self, elapsed: Duration, length: Duration) -> Figures {
        let committed = self.latency_us.len();
        let failed: u64 = self.failures.values().sum();
        let count = |cause| self.failures.get(&cause).copied().unwrap_or(0);
        let (conflicts, conditions) = (count(Cause::Conflict), count(Cause::Condition));
        let share = |count: u64| count as f64 / (committed + failed).max(1) as f64;
        let percentile = |quantile| self.latency_us.value_at_quantile(quantile) as f64 / 1e3;
        let longest_gap = self.longest_gap.max(length.saturating_sub(self.last_success));
        Figures {
            attempts: committed + failed,
            committed,
            cancelled_by_conflict: conflicts,
            cancelled_by_condition: conditions,
            errors: failed - conflicts - conditions,
            failures: self.failures.clone(),
            conflict_rate: share(conflicts),
            abort_rate: share(failed),
            per_second: rounded(committed as f64 / elapsed.as_secs_f64()),
            p50_ms: percentile(0.5),
            p90_ms: percentile(0.9),
            p99_ms: percentile(0.99),
            p999_ms: percentile(0.999),
            max_ms: percentile(1.0),
            longest_gap_ms: longest_gap.as_micros() as f64 / 1e3,
        }
    }
}

fn rounded(number: f64) -> f64 {
    (number * 1e3).round() / 1e3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_starved_connection_and_a_stall_at_the_end_both_show() {
        let ms = Duration::from_millis;
        let mut tally = Tally::new(2, ms(2000));
        for at in [100, 200, 300] {
            tally.committed(0, "PutItem", ms(1), ms(at));
        }
        tally.failed("GetItem", Failure::new(Cause::Conflict, ""));
        let report = tally.report(ms(2000));
        assert_eq!((report.least_by_a_connection, report.most_by_a_connection), (0, 3));
        assert_eq!(
            (report.total.longest_gap_ms, report.total.per_second, report.total.p50_ms),
            (1700.0, 1.5, 1.0)
        );
        assert_eq!(
            (report.total.conflict_rate, report.operations["GetItem"].conflict_rate),
            (0.25, 1.0)
        );
        assert_eq!(report.committed_by_second, [3, 0]);
    }
}
