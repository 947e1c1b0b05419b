//! Groups runs for comparison. Runs of the same work make a row, each label is a series, and the
//! repeats of a row in a series give a median and a spread.

use serde::Serialize;

use super::{Report, percent, short};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread {
    pub median: f64,
    pub least: f64,
    pub most: f64,
}

impl Spread {
    fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<f64> = values.collect();
        values.sort_by(f64::total_cmp);
        let (&least, &most) = (values.first()?, values.last()?);
        Some(Self {
            median: f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2]),
            least,
            most,
        })
    }
}

#[derive(Serialize)]
pub struct Row {
    pub workload: String,
    /// The settings in which this row differs from others.
    pub setting: String,
    pub label: String,
    pub runs: usize,
    pub per_second: Option<Spread>,
    /// The median rate over that of the last series, on the same work.
    pub ratio: Option<f64>,
    pub conflict_rate: Option<Spread>,
    pub p50_ms: Option<Spread>,
    pub p99_ms: Option<Spread>,
    pub server_cpu_us: Option<Spread>,
    pub loadtest_cores: Option<Spread>,
    pub least_by_a_connection: u64,
    pub most_by_a_connection: u64,
    pub errors: u64,
}

#[derive(Serialize)]
pub struct Summary {
    /// The settings that all runs share.
    pub shared: String,
    pub labels: Vec<String>,
    pub rows: Vec<Row>,
}

impl Summary {
    pub fn new(reports: &[Report]) -> Self {
        let slots: Vec<_> = reports.iter().map(Report::setting_slots).collect();
        let words = |report: &Report, shared: bool| {
            let mine = report.setting_slots().into_iter().enumerate();
            let chosen = mine.filter(|(place, words)| {
                !words.is_empty() && slots.iter().all(|other| other[*place] == *words) == shared
            });
            chosen.map(|(_, words)| words).collect::<Vec<_>>().join(", ")
        };
        let keyed: Vec<_> =
            reports.iter().map(|report| ((report.title(), words(report, false)), report)).collect();
        let labels = distinct(reports.iter().map(|report| report.label.clone()));
        let titles = distinct(reports.iter().map(Report::title));
        let mut works = distinct(keyed.iter().map(|(work, _)| work));
        works.sort_by_key(|(title, _)| titles.iter().position(|other| other == title));
        let mut rows = Vec::new();
        for work in works {
            let repeats = |label: &String| -> Vec<&Report> {
                keyed
                    .iter()
                    .filter(|(other, report)| other == work && report.label == *label)
                    .map(|(_, report)| *report)
                    .collect()
            };
            let baseline =
                labels.last().filter(|_| labels.len() > 1).map(repeats).unwrap_or_default();
            let baseline = Spread::of(baseline.iter().map(|report| report.total.per_second))
                .filter(|rate| rate.median > 0.0);
            rows.extend(
                labels
                    .iter()
                    .map(repeats)
                    .filter(|runs| !runs.is_empty())
                    .map(|runs| Row::new(work, &runs, baseline)),
            );
        }
        Self {
            shared: reports.first().map(|report| words(report, true)).unwrap_or_default(),
            labels,
            rows,
        }
    }

    /// The heading and then the rows, without the columns that have nothing in them.
    pub fn table(&self) -> Vec<Vec<String>> {
        let ratio = format!("Against {}", self.labels.last().map_or("", String::as_str));
        fn median(spread: Option<Spread>, show: fn(f64) -> String) -> String {
            spread.map(|spread| show(spread.median)).unwrap_or_default()
        }
        type Cell = fn(&Row) -> String;
        let columns: [(&str, Cell); 13] = [
            ("Workload", |row| row.workload.clone()),
            ("Setting", |row| row.setting.clone()),
            ("Server", |row| row.label.clone()),
            ("Commits a second", |row| median(row.per_second, short)),
            ("Spread", |row| {
                let spread = row.per_second.filter(|_| row.runs > 1);
                spread
                    .map(|rate| format!("{} to {}", short(rate.least), short(rate.most)))
                    .unwrap_or_default()
            }),
            (&ratio, |row| row.ratio.map(|ratio| format!("{ratio:.2}×")).unwrap_or_default()),
            ("Cancelled by conflict", |row| median(row.conflict_rate, percent)),
            ("Errors", |row| short(row.errors as f64)),
            ("p50 ms", |row| median(row.p50_ms, short)),
            ("p99 ms", |row| median(row.p99_ms, short)),
            ("Commits by one connection", |row| {
                format!("{} to {}", row.least_by_a_connection, row.most_by_a_connection)
            }),
            ("Server CPU, µs a commit", |row| median(row.server_cpu_us, short)),
            ("Load test cores", |row| median(row.loadtest_cores, short)),
        ];
        let used: Vec<_> = columns
            .iter()
            .filter(|(_, cell)| self.rows.iter().any(|row| !cell(row).is_empty()))
            .collect();
        let heading = used.iter().map(|(name, _)| name.to_string()).collect();
        std::iter::once(heading)
            .chain(self.rows.iter().map(|row| used.iter().map(|(_, cell)| cell(row)).collect()))
            .collect()
    }
}

impl Row {
    fn new(
        (workload, setting): &(String, String),
        runs: &[&Report],
        baseline: Option<Spread>,
    ) -> Self {
        let spread = |figure: fn(&Report) -> Option<f64>| {
            Spread::of(runs.iter().filter_map(|report| figure(report)))
        };
        let per_second = spread(|report| Some(report.total.per_second));
        Self {
            workload: workload.clone(),
            setting: setting.clone(),
            label: runs[0].label.clone(),
            runs: runs.len(),
            per_second,
            ratio: per_second.zip(baseline).map(|(mine, baseline)| mine.median / baseline.median),
            conflict_rate: spread(|report| Some(report.total.conflict_rate)),
            p50_ms: spread(|report| (report.total.committed > 0).then_some(report.total.p50_ms)),
            p99_ms: spread(|report| (report.total.committed > 0).then_some(report.total.p99_ms)),
            server_cpu_us: spread(|report| report.server_cpu_us),
            loadtest_cores: spread(|report| report.loadtest_cores),
            least_by_a_connection: runs
                .iter()
                .map(|report| report.least_by_a_connection)
                .min()
                .unwrap_or(0),
            most_by_a_connection: runs
                .iter()
                .map(|report| report.most_by_a_connection)
                .max()
                .unwrap_or(0),
            errors: runs.iter().map(|report| report.total.errors).sum(),
        }
    }
}

/// Each value once, in the order of first appearance.
fn distinct<T: PartialEq>(values: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = Vec::new();
    for value in values {
        if !seen.contains(&value) {
            seen.push(value);
        }
    }
    seen
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Figures;

    #[test]
    fn repeats_give_a_median_and_unlike_runs_stay_apart() {
        let run = |label: &str, hot_items, per_second| {
            let total = Figures { per_second, ..Figures::default() };
            Report { label: label.into(), hot_items, total, ..Report::default() }
        };
        let runs = [
            run("a", 1, 90.0),
            run("b", 1, 10.0),
            run("a", 1, 20.0),
            run("a", 5, 7.0),
            run("a", 1, 30.0),
        ];
        let rows = Summary::new(&runs).rows;
        let found: Vec<_> =
            rows.iter().map(|row| (&*row.setting, &*row.label, row.ratio)).collect();
        assert_eq!(
            found,
            [("1 hot", "a", Some(3.0)), ("1 hot", "b", Some(1.0)), ("5 hot", "a", None)]
        );
        assert_eq!(rows[0].per_second, Some(Spread { median: 30.0, least: 20.0, most: 90.0 }));
    }
}
