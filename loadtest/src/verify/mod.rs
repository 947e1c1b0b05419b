//! A checked run: clients record what they asked and saw, every item is read once more at the end,
//! and `sextant-history` judges the record.

mod clients;
mod wire;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sextant_history::{Action, Call, Outcome, Verdict, check_appends, search};

use crate::client::{Cause, Client, Target};
use crate::load::drive::{Script, drive};
use crate::load::items::{Kind, Table};
use crate::load::{Run, Work, tables};
use crate::report::{Report, Verification};

/// A few seconds of search, and a few hundred megabytes, for the worst small history.
const MOST_STATES: usize = 500_000;
const MOST_STORIES: usize = 10;

#[derive(Default, Serialize, Deserialize)]
pub struct Histories {
    /// The moment that the calls' times count from, for finding them in a server's log.
    started_unix_ms: i64,
    table: String,
    appends: Vec<Call>,
    small: Vec<Vec<Call>>,
}

/// Runs the checking clients. If there is a workload `beside` them, it gets a third of the connections.
pub async fn run(
    target: &Arc<Target>,
    work: &Work,
    beside: Option<&Run>,
    save: Option<&Path>,
) -> Result<Report> {
    let table = Arc::new(Table::new(Kind::Lists(crate::nonce()), &work.shape));
    tables::prepare(target, &table).await?;
    let (record, mut seeds) = (Arc::new(Mutex::default()), work.seeds());
    let checkers = work.load.connections - beside.map_or(0, |_| work.load.connections / 3);
    let script = |number| -> Box<dyn Script> {
        match beside {
            Some(run) if number >= checkers => run.script(seeds.u64(..)),
            _ => Box::new(clients::Checker::new(number, &table, &record, seeds.u64(..))),
        }
    };

    let name = beside.map_or("verify".to_owned(), |run| format!("{} and verify", run.name()));
    eprintln!("Recording calls on the table {}.", table.name);
    let (report, start) = drive(target, &work.load, &name, &work.shape, script).await?;

    let histories = std::mem::take(&mut crate::locked(&record).histories);
    let mut histories = Histories {
        started_unix_ms: report.started_unix_ms,
        table: table.name.clone(),
        ..histories
    };
    let mut client = Client::new(target, 0);
    let mut gaps = Vec::new();
    if let Err(error) = histories.read_back(&mut client, &table, start, checkers).await {
        gaps.push(format!(
            "The items could not be read at the end, so a lost write may have been missed: {error}"
        ));
    }
    if let Some(example) = report.examples.get(&Cause::Rejected) {
        gaps.push(format!(
            "The server rejected valid requests, so those went unchecked: {example}"
        ));
    }
    let mut verification = histories.check(gaps);
    let failed = (!verification.passed).then(|| PathBuf::from(format!("{}.json", table.name)));
    if let Some(path) = save.map(Path::to_owned).or(failed) {
        // The stories matter more than the file, so they are still told if it cannot be written.
        match crate::write_text(&path, &serde_json::to_string(&histories)?) {
            Ok(()) => verification.saved = Some(path.display().to_string()),
            Err(error) => eprintln!("warning: {error:#}"),
        }
    }
    // After a failure the table is evidence.
    if verification.passed
        && let Err(failure) =
            client.insist("DeleteTable", &format!(r#"{{"TableName":"{}"}}"#, table.name)).await
    {
        eprintln!("warning: cannot delete the table {}: {failure}", table.name);
    }
    Ok(Report { verification: Some(verification), ..report })
}

pub fn check_file(path: &Path) -> Result<Verification> {
    let histories: Histories = serde_json::from_str(&crate::read_text(path)?)
        .with_context(|| format!("{} is not a history that --verify saved", path.display()))?;
    Ok(histories.check(Vec::new()))
}

impl Histories {
    async fn read_back(
        &mut self,
        client: &mut Client,
        table: &Table,
        start: Instant,
        number: u32,
    ) -> Result<()> {
        for history in std::iter::once(&mut self.appends).chain(&mut self.small) {
            let keys: BTreeSet<_> =
                history.iter().flat_map(|call| &call.actions).map(Action::key).collect();
            let reads: Vec<_> =
                keys.into_iter().map(|key| Action::Read { key, seen: Vec::new() }).collect();
            for mut actions in reads.chunks(table.items_per_transaction()).map(<[_]>::to_vec) {
                let (operation, body) = wire::request(table, &actions, true);
                let start_us = start.elapsed().as_micros() as u64;
                let reply = client.insist(operation, &body.to_string()).await?;
                let end_us = start.elapsed().as_micros() as u64;
                ensure!(reply["Responses"].is_array(), "the reply has no Responses");
                wire::observe(&mut actions, &reply);
                history.push(Call {
                    client: number,
                    start_us,
                    end_us,
                    actions,
                    outcome: Outcome::Committed,
                });
            }
        }
        Ok(())
    }

    fn check(&self, mut undecided: Vec<String>) -> Verification {
        let small =
            self.small.iter().enumerate().map(|(number, calls)| {
                (format!("Small history {number}"), search(calls, MOST_STATES))
            });
        let mut anomalies = Vec::new();
        for (name, verdict) in
            std::iter::once(("The lists".to_owned(), check_appends(&self.appends))).chain(small)
        {
            match verdict {
                Verdict::Serializable => {}
                Verdict::Anomalies(found) => anomalies
                    .extend(found.iter().map(|anomaly| format!("{name}. {}", anomaly.story))),
                Verdict::Undecided(why) => undecided.push(format!("{name}: {why}.")),
            }
            if anomalies.len() >= MOST_STORIES {
                break;
            }
        }
        let writes =
            || self.appends.iter().chain(self.small.iter().flatten()).filter(|call| call.writes());
        if !writes().any(|call| call.outcome == Outcome::Committed) {
            undecided.push("No write succeeded, so there was nothing to check.".to_owned());
        }
        Verification {
            passed: anomalies.is_empty() && undecided.is_empty(),
            append_calls: self.appends.len(),
            mixed_calls: self.small.iter().map(Vec::len).sum(),
            unknown_calls: writes().filter(|call| call.outcome == Outcome::Unknown).count(),
            small_histories: self.small.len(),
            anomalies,
            undecided,
            saved: None,
        }
    }
}
