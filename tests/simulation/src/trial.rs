//! One seed's run, from an empty cluster to the last check.

use fastrand::Rng;

use crate::cluster::Trace;
use crate::config::Config;
use crate::report::Report;
use crate::sim::{Sim, Verdict};
use crate::{audit, faults, workload};

pub fn replay_command(seed: u64) -> String {
    format!("cargo run --release -p sextant-simulation -- --from {seed} --seeds 1 --trace")
}

/// A service that panics is a failure too. It ends the thread, so this speaks as it is dropped.
struct Witness(u64);

impl Drop for Witness {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {} panicked\nReplay it with: {}", self.0, replay_command(self.0));
        }
    }
}

/// Adds the run to `report`. A failure says what went wrong and how to see it again.
pub fn run_seed(seed: u64, trace: Option<Trace>, report: &mut Report) -> Verdict {
    let _witness = Witness(seed);
    let mut random = Rng::with_seed(seed);
    let config = Config::draw(&mut random);
    let sim = Sim::new(config.clone(), random);
    sim.cluster().trace = trace;
    sim.cluster().note(format_args!("{config:?}"));
    faults::misset_clocks(&sim);
    let verdict = sim.run(async {
        sim.ready().await?;
        workload::run(&sim).await?;
        audit::conclude(&sim).await
    });
    report.add(&sim.cluster());
    verdict.map_err(|why| {
        format!("seed {seed} failed: {why}\nReplay it with: {}", replay_command(seed))
    })
}
