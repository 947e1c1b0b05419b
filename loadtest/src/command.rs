//! The command line.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::client::{SigningFlags, Target};
use crate::compare::Compare;
use crate::load::workload::Workload;
use crate::load::{Work, pace};
use crate::report::{Outputs, Report, Summary};
use crate::verify;

/// The exit status. Of several, the greatest is returned. 2 is a wrong command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Passed = 0,
    /// The run could not be made, nothing committed, or a history could not be decided.
    Failed = 1,
    /// An audit or a history shows that the server broke a promise.
    Anomaly = 3,
}

impl Status {
    pub(crate) fn of(report: &Report) -> Self {
        let verified = report.verification.as_ref().map_or(Self::Passed, Self::of_verification);
        let audited = if report.audit.as_ref().is_some_and(|audit| !audit.passed) {
            Self::Anomaly
        } else {
            Self::Passed
        };
        verified.max(audited).max(if report.total.committed == 0 {
            Self::Failed
        } else {
            Self::Passed
        })
    }

    fn of_verification(verification: &crate::report::Verification) -> Self {
        match (verification.passed, verification.anomalies.is_empty()) {
            (true, _) => Self::Passed,
            (false, true) => Self::Failed,
            (false, false) => Self::Anomaly,
        }
    }
}

/// Load tests and history checks for any DynamoDB endpoint.
///
/// It works only in tables that it made itself, whose names start with `sextant-loadtest-`.
/// It exits with 3 if an audit or a history shows a broken promise, and with 1 if it could not tell.
#[derive(clap::Parser)]
#[command(name = "sextant-loadtest", version, args_conflicts_with_subcommands = true)]
pub struct Command {
    #[command(subcommand)]
    other: Option<Other>,
    /// How many threads make the load
    #[arg(long, global = true, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: u16,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    work: Work,
    #[command(flatten)]
    outputs: Outputs,
    /// Record what clients see, and check that it is strictly serializable. A --workload runs beside them
    #[arg(long, help_heading = "Checking")]
    verify: bool,
    /// Save the history here, even if it passes [default: a failing one, in the current folder]
    #[arg(long, value_name = "FILE", requires = "verify", help_heading = "Checking")]
    history: Option<PathBuf>,
    /// Print one JSON object for each run, on a line of its own
    #[arg(long)]
    json: bool,
    /// What to call the server in reports [default: its address]
    #[arg(long)]
    label: Option<String>,
}

#[derive(clap::Subcommand)]
enum Other {
    /// Start Sextant and its peers, give each the same work in turn, and write a table and a report
    Compare(Box<Compare>),
    /// Check a saved history again
    Check { file: PathBuf },
    /// Set runs that were saved with --json side by side
    Report {
        #[arg(required = true)]
        files: Vec<PathBuf>,
        #[command(flatten)]
        outputs: Outputs,
    },
}

#[derive(clap::Args)]
#[command(next_help_heading = "Server")]
struct Server {
    /// Where to send requests. Connections are spread over several routers of one database
    #[arg(
        long,
        value_name = "URL",
        value_delimiter = ',',
        default_value = "http://127.0.0.1:8000"
    )]
    endpoint: Vec<String>,
    #[command(flatten)]
    signing: SigningFlags,
    /// Send no ClientRequestToken and no amz-sdk-invocation-id
    #[arg(long)]
    no_tokens: bool,
    /// How many seconds to wait for an answer
    #[arg(long, default_value_t = 10.0, value_parser = crate::number_within(0.001, 3600.0))]
    timeout: f64,
}

impl Server {
    fn target(self) -> Result<Arc<Target>> {
        let timeout = Duration::from_secs_f64(self.timeout);
        self.signing.target(&self.endpoint, !self.no_tokens, timeout).map(Arc::new)
    }
}

impl Command {
    pub fn run(mut self) -> Result<Status> {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        if self.threads > 1 {
            runtime = tokio::runtime::Builder::new_multi_thread();
            runtime.worker_threads(self.threads.into());
        }
        let runtime = runtime.enable_all().build()?;
        match self.other.take() {
            None => runtime.block_on(self.load()),
            Some(Other::Compare(compare)) => runtime.block_on(compare.run()),
            Some(Other::Check { file }) => {
                let verification = verify::check_file(&file)?;
                print(&verification.to_string())?;
                Ok(Status::of_verification(&verification))
            }
            Some(Other::Report { files, outputs }) => report(&files, &outputs),
        }
    }

    async fn load(self) -> Result<Status> {
        let (target, mut seeds) = (self.server.target()?, self.work.seeds());
        tokio::spawn(pace::watch_for_interrupts());
        let mut reports = Vec::new();
        let mut show = |mut report: Report| {
            report.label = self.label.clone().unwrap_or(report.label);
            let gap = if reports.is_empty() { "" } else { "\n" };
            print(&if self.json {
                serde_json::to_string(&report)? + "\n"
            } else {
                format!("{gap}{report}")
            })?;
            reports.push(report);
            // After every run, so that a wrong path shows early and a sweep that is cut short leaves its page.
            self.outputs.write(&Summary::new(&reports))
        };
        let runs = self.work.runs(if self.verify { &[] } else { &[Workload::Transfer] })?;
        ensure!(
            self.history.is_none() || runs.len() <= 1,
            "--history takes the history of one run, not of a sweep"
        );
        let history = self.history.as_deref();
        if runs.is_empty() {
            show(verify::run(&target, &self.work, None, history).await?)?;
        }
        for run in runs.into_iter().take_while(|_| !pace::is_interrupted()) {
            run.prepare(&target).await?;
            let report = match self.verify {
                true => verify::run(&target, &self.work, Some(&run), history).await?,
                false => run.drive(&target, &self.work.load, &mut seeds).await?,
            };
            // The figures of a run are worth having even if the server is gone by its end.
            let audit = run.audit(&target, &report).await;
            show(Report { audit: audit.as_ref().ok().cloned().flatten(), ..report })?;
            audit?;
        }
        Ok(reports.iter().map(Status::of).fold(Status::Passed, Status::max))
    }
}

fn report(files: &[PathBuf], outputs: &Outputs) -> Result<Status> {
    let mut reports = Vec::new();
    for file in files {
        let before = reports.len();
        for report in serde_json::Deserializer::from_str(&crate::read_text(file)?).into_iter() {
            reports.push(
                report
                    .with_context(|| format!("{} is not the output of --json", file.display()))?,
            );
        }
        if reports.len() == before {
            bail!("{} holds no runs", file.display());
        }
    }
    let summary = Summary::new(&reports);
    outputs.write(&summary)?;
    print(&summary.markdown())?;
    Ok(Status::Passed)
}

/// Unlike `print!`, this does not panic when the reader has gone.
pub(crate) fn print(text: &str) -> Result<()> {
    std::io::stdout().write_all(text.as_bytes()).context("cannot print")
}
