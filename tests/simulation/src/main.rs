//! Runs a range of seeds, and says what they reached.

use std::io::Write;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};

use clap::Parser;
use sextant_simulation::{Cost, Report, Trace, cost, replay_command, run_seed};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Fewer seeds than this may miss a rare path by chance.
const SEEDS_THAT_REACH_ALL: u64 = 300;

static SEED: AtomicU64 = AtomicU64::new(0);

/// Runs whole Sextant clusters under faults, each on one thread from one seed.
#[derive(Parser)]
struct Options {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 1_000)]
    seeds: u64,
    /// Print everything that happens
    #[arg(long)]
    trace: bool,
    /// Go on after a seed has failed
    #[arg(long)]
    keep_going: bool,
    /// Run no seeds, but count the messages of clusters of up to 60 nodes and 600 partitions
    #[arg(long)]
    scale: bool,
}

/// In a small cluster even a lone transaction's messages share packets, so the largest is held
/// against the one of half its size.
fn scale() -> Result<(), String> {
    println!("nodes  partitions  a transaction alone  back to back  idle, a node and second");
    let mut costs = Vec::new();
    for nodes in [6, 15, 30, 60] {
        let (partitions, cost) = (10 * nodes, cost(nodes as usize, 10 * nodes)?);
        let Cost { alone, back_to_back, idle_messages_per_node_second: idle } = cost;
        println!("{nodes:5}  {partitions:10}  {alone:19.1}  {back_to_back:12.1}  {idle:23.1}");
        costs.push(alone.max(back_to_back));
    }
    match costs[3] <= 1.1 * costs[2] {
        true => Ok(()),
        false => Err("twice the nodes cost a transaction over a tenth more messages".into()),
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    if options.scale {
        let failure = scale().inspect_err(|why| eprintln!("{why}")).err();
        return failure.map_or(ExitCode::SUCCESS, |_| ExitCode::FAILURE);
    }
    // An optimised build aborts on a panic, so nothing else would get to name the seed.
    let usual_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        usual_hook(panic);
        let seed = SEED.load(Ordering::Relaxed);
        eprintln!("seed {seed} failed: a panic\nReplay it with: {}", replay_command(seed));
        std::process::exit(1);
    }));

    let (mut report, mut failures) = (Report::default(), 0);
    for seed in options.from..options.from.saturating_add(options.seeds) {
        SEED.store(seed, Ordering::Relaxed);
        let print: Trace = Box::new(|line| drop(writeln!(std::io::stdout(), "{line}")));
        if let Err(failure) = run_seed(seed, options.trace.then_some(print), &mut report) {
            eprintln!("{failure}");
            failures += 1;
            if !options.keep_going {
                return ExitCode::FAILURE;
            }
        }
    }
    println!("{report}{} passed, {failures} failed", options.seeds - failures);
    let unreached = report.unreached();
    if options.seeds >= SEEDS_THAT_REACH_ALL && !unreached.is_empty() {
        eprintln!("never reached: {}", unreached.join(", "));
        return ExitCode::FAILURE;
    }
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
