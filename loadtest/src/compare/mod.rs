//! Times Sextant beside its peers.
//!
//! A machine's speed drifts, so the servers take turns at each piece of work, and a different one
//! goes first in each round. A server is charged the CPU that it uses from the start of a run until
//! it has gone quiet again, so work that it puts off is counted, and does not slow the next server.

#[cfg(feature = "etcd")]
mod etcd;
mod processes;
mod servers;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::command::{Status, print};
use crate::cpu::Meter;
use crate::load::Work;
use crate::load::drive::Load;
use crate::load::workload::Workload;
use crate::report::{Outputs, Report, Summary};
use servers::{Product, Server};

const SETTLE_STEP: Duration = Duration::from_millis(200);
const SETTLE_STEPS: u32 = 25;

#[derive(clap::Args)]
pub struct Compare {
    /// Which servers to start. [default: solo, cluster, and the peers that are installed]
    #[arg(long, value_delimiter = ',')]
    servers: Vec<Product>,
    /// The `sextant` program [default: beside this one, or on the PATH]
    #[arg(long, value_name = "PATH")]
    sextant: Option<PathBuf>,
    /// The `dynoxide` program [default: beside this one, or on the PATH]
    #[arg(long, value_name = "PATH")]
    dynoxide: Option<PathBuf>,
    /// The `etcd` program [default: beside this one, or on the PATH]
    #[arg(long, value_name = "PATH")]
    etcd: Option<PathBuf>,
    /// How often each server does each piece of work
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=100))]
    runs: u32,
    /// The folder for the results. The servers keep their data there meanwhile, so it chooses the disk
    #[arg(long, value_name = "FOLDER", default_value = "comparison")]
    out: PathBuf,
    #[command(flatten)]
    work: Work,
}

impl Compare {
    pub async fn run(self) -> Result<Status> {
        // Leaving by this way drops the servers, which stops them and removes their data.
        let mut terminate =
            tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
        tokio::select! {
            status = self.compare() => status,
            _ = tokio::signal::ctrl_c() => Ok(Status::Failed),
            _ = terminate.recv() => Ok(Status::Failed),
        }
    }

    async fn compare(&self) -> Result<Status> {
        use Workload::*;
        let runs =
            self.work.runs(&[Transfer, Put, Update, Get, WriteTransaction, ReadTransaction])?;
        std::fs::create_dir_all(&self.out)
            .with_context(|| format!("cannot make {}", self.out.display()))?;
        let mut servers = self.start_servers().await?;
        let (load, mut seeds) = (&self.work.load, self.work.seeds());
        let warm_up = Load { seconds: (load.seconds / 4.0).min(1.0), ..load.clone() };
        let mut reports: Vec<Report> = Vec::new();
        for run in &runs {
            let mut able = Vec::new();
            for server in &mut servers {
                if server.prepare(run).await.context(server.label)? {
                    server.drive(run, &warm_up, &mut seeds).await.context(server.label)?;
                    settle(server).await;
                    able.push(server);
                }
            }
            for round in 0..self.runs as usize {
                for place in
                    (round..round + able.len()).map(|turn| turn % able.len()).collect::<Vec<_>>()
                {
                    let server = &mut *able[place];
                    let cpu = Meter::start(server.processes.ids());
                    let mut report =
                        server.drive(run, load, &mut seeds).await.context(server.label)?;
                    settle(server).await;
                    server.processes.check_alive().context(server.label)?;
                    let committed = report.total.committed;
                    let used = cpu.used().filter(|_| committed > 0);
                    report.server_cpu_us =
                        used.map(|used| used.as_micros() as f64 / committed as f64);
                    if round + 1 == self.runs as usize {
                        server.audit(run, &mut report).await.context(server.label)?;
                    }
                    if Status::of(&report) != Status::Passed || report.total.errors > 0 {
                        eprintln!("{report}");
                    }
                    eprintln!(
                        "{} on {}: {:.0} a second",
                        report.workload, report.label, report.total.per_second
                    );
                    reports.push(report);
                }
            }
            self.save(&reports)?;
        }
        ensure!(!reports.is_empty(), "none of these servers can do that work");
        print(&Summary::new(&reports).markdown())?;
        eprintln!("The report is {}.", self.out.join("report.html").display());
        Ok(reports.iter().map(Status::of).fold(Status::Passed, Status::max))
    }

    async fn start_servers(&self) -> Result<Vec<Server>> {
        let find = |product: Product| {
            let given = match product.program() {
                "dynoxide" => &self.dynoxide,
                "etcd" => &self.etcd,
                _ => &self.sextant,
            };
            processes::find(given.as_deref(), product.program())
        };
        let mut products = self.servers.clone();
        if products.is_empty() {
            products = vec![Product::Solo, Product::Cluster];
            for peer in [Product::Dynoxide, Product::Etcd] {
                if peer == Product::Etcd && !cfg!(feature = "etcd") && self.etcd.is_none() {
                    eprintln!("etcd is left out, because this build lacks --features etcd.");
                } else if find(peer).is_none() {
                    eprintln!("{} is left out, because it is not on the PATH.", peer.label());
                } else {
                    products.push(peer);
                }
            }
        }
        let mut started = Vec::new();
        for (place, &product) in products.iter().enumerate() {
            ensure!(!products[..place].contains(&product), "--servers names one server twice");
            let name = product.program();
            let program = find(product)
                .with_context(|| format!("{name} is not on the PATH: give --{name}"))?;
            started
                .push(Server::start(product, &program, &self.out).await.context(product.label())?);
        }
        Ok(started)
    }

    fn save(&self, reports: &[Report]) -> Result<()> {
        let lines = reports
            .iter()
            .map(|report| Ok(serde_json::to_string(report)? + "\n"))
            .collect::<Result<String>>()?;
        crate::write_text(&self.out.join("runs.jsonl"), &lines)?;
        let summary = Summary::new(reports);
        crate::write_text(&self.out.join("table.json"), &serde_json::to_string_pretty(&summary)?)?;
        let file = |name| Some(self.out.join(name));
        Outputs { html: file("report.html"), svg: file("plot.svg"), markdown: file("table.md") }
            .write(&summary)
    }
}

/// Waits until the server uses at most a fifth of a core, or for five seconds.
async fn settle(server: &Server) {
    for _ in 0..SETTLE_STEPS {
        let cpu = Meter::start(server.processes.ids());
        tokio::time::sleep(SETTLE_STEP).await;
        if cpu.used().is_none_or(|used| used <= SETTLE_STEP / 5) {
            break;
        }
    }
}
