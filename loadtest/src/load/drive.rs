//! Runs one script on each connection: paces its calls, retries them and counts what happens.
//!
//! A write whose outcome is unknown is sent again only if it carries a token. Without one it could
//! apply twice, and no audit or checker could tell that from a fault of the server's.

use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::JoinSet;

use super::pace::Pace;
use super::tally::Tally;
use crate::client::{Cause, Client, Failure, Target};
use crate::report::Report;
use crate::{append, locked, progress_bar};

const FIRST_BACKOFF_US: u64 = 2_000;
const LONGEST_BACKOFF_US: u64 = 1_000_000;
/// Keeps a closed loop from spinning on a server that is down.
const RECONNECT_PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Load")]
pub struct Load {
    /// How many connections, each with one call at a time
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..=20_000))]
    pub connections: u32,
    /// How long each run lasts
    #[arg(long, default_value_t = 10.0, value_parser = crate::number_within(0.01, 604_800.0))]
    pub seconds: f64,
    /// End each run early, after this many calls
    #[arg(long, conflicts_with = "rate")]
    pub calls: Option<u64>,
    /// Start this many calls a second, and count latency from when each was due [default: closed loop]
    #[arg(long, value_parser = crate::number_within(0.01, 1e7))]
    pub rate: Option<f64>,
    /// With --rate, start calls in groups of this many, so that they overlap even at a low rate
    #[arg(long, default_value_t = 1, requires = "rate", value_parser = clap::value_parser!(u32).range(1..=20_000))]
    pub burst: u32,
    /// How often to retry a call after a conflict, throttling or an error, with jittered backoff
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=1000))]
    pub retries: u32,
}

#[derive(Default)]
pub struct Request {
    operation: &'static str,
    body: String,
    writes: bool,
    least_reply_bytes: usize,
    /// Retry at least this often, whatever the options say.
    pub least_retries: u32,
    /// After a success, send it once more if it has a token. That must change nothing.
    pub replay: bool,
}

impl Request {
    pub fn write(&mut self, operation: &'static str, body: impl Display) {
        self.read(operation, body, 0);
        self.writes = true;
    }

    /// A reply shorter than `least_reply_bytes` lacks items. Its length tells so without parsing it.
    pub fn read(&mut self, operation: &'static str, body: impl Display, least_reply_bytes: usize) {
        self.body.clear();
        append!(self.body, "{body}");
        (self.operation, self.writes, self.least_reply_bytes) =
            (operation, false, least_reply_bytes);
    }

    fn check(&self, reply: &[u8]) -> Result<(), Failure> {
        if reply.len() < self.least_reply_bytes {
            return Err(Failure::new(
                Cause::Incomplete,
                "the reply lacks items that the table should hold",
            ));
        }
        if self.operation == "BatchWriteItem"
            && memchr::memmem::find(reply, b"PutRequest").is_some()
        {
            return Err(Failure::new(Cause::Incomplete, "the batch has unprocessed items"));
        }
        Ok(())
    }
}

/// How a call ended, over all its attempts. Times count from the start of the run.
pub struct Ending<'a> {
    pub start: Duration,
    pub end: Duration,
    pub result: Result<&'a [u8], Cause>,
    /// Whether some attempt got no clear answer.
    pub doubted: bool,
}

pub trait Script: Send {
    fn next(&mut self, request: &mut Request);
    fn ended(&mut self, _: Ending<'_>) {}
}

/// Returns the report, and the instant that times count from.
pub async fn drive(
    target: &Arc<Target>,
    load: &Load,
    name: &str,
    scripts: Vec<Box<dyn Script>>,
) -> Result<(Report, Instant)> {
    let mut clients: Vec<_> =
        (0..scripts.len()).map(|number| Client::new(target, number)).collect();
    for client in &mut clients {
        client.connect().await?;
    }
    let length = Duration::from_secs_f64(load.seconds);
    let pace = Pace::start(load);
    let tally = Arc::new(Mutex::new(Tally::new(scripts.len(), length)));
    let mut connections = JoinSet::new();
    for (number, (client, script)) in clients.into_iter().zip(scripts).enumerate() {
        let (pace, tally, random) =
            (pace.clone(), tally.clone(), fastrand::Rng::with_seed(crate::nonce()));
        connections.spawn(
            Connection { number, client, pace, tally, random, retries: load.retries }.run(script),
        );
    }
    let bar = progress_bar(name, length.as_millis() as u64);
    let mut finished = std::pin::pin!(connections.join_all());
    while tokio::time::timeout(Duration::from_millis(250), &mut finished).await.is_err() {
        bar.set_position(pace.start.elapsed().as_millis() as u64);
        bar.set_message(locked(&tally).so_far());
    }
    let report = locked(&tally).report(pace.start.elapsed());
    Ok((Report { not_started: pace.not_started(), ..report }, pace.start))
}

struct Connection {
    number: usize,
    client: Client,
    pace: Arc<Pace>,
    tally: Arc<Mutex<Tally>>,
    random: fastrand::Rng,
    retries: u32,
}

impl Connection {
    async fn run(mut self, mut script: Box<dyn Script>) {
        let mut request = Request::default();
        while let Some(due) = self.pace.next().await {
            script.next(&mut request);
            let has_token = request.operation == "TransactWriteItems"
                && self.client.add_token(&mut request.body);
            let start = self.pace.start.elapsed();
            let (result, doubted) = self.call(&request, has_token).await;
            let end = self.pace.start.elapsed();
            match result {
                Ok(()) => {
                    let latency = end.saturating_sub(due - self.pace.start);
                    locked(&self.tally).committed(self.number, request.operation, latency, end);
                }
                Err(_) => locked(&self.tally).gave_up(),
            }
            script.ended(Ending {
                start,
                end,
                result: result.map(|()| self.client.reply()),
                doubted,
            });
            if request.replay && has_token && result.is_ok() {
                self.client.begin();
                // Whatever it answers, only a second effect would be wrong, and later reads show that.
                let _ = self.client.send(request.operation, &request.body).await;
            }
        }
    }

    async fn call(&mut self, request: &Request, has_token: bool) -> (Result<(), Cause>, bool) {
        let (mut doubted, mut retries) = (false, 0);
        self.client.begin();
        loop {
            let sent = self.client.send(request.operation, &request.body).await;
            let Err(failure) = sent.and_then(|()| request.check(self.client.reply())) else {
                return (Ok(()), doubted);
            };
            let cause = failure.cause;
            doubted |= cause.leaves_doubt();
            locked(&self.tally).failed(request.operation, failure);
            if matches!(cause, Cause::Unreachable | Cause::Disconnected) {
                tokio::time::sleep(RECONNECT_PAUSE).await;
            }
            let safe = !doubted || has_token || !request.writes;
            let backoff = Duration::from_micros(
                self.random.u64(..LONGEST_BACKOFF_US.min(FIRST_BACKOFF_US << retries.min(20))),
            );
            let in_time = Instant::now() + backoff < self.pace.end;
            if !(safe
                && in_time
                && cause.may_pass()
                && retries < self.retries.max(request.least_retries))
            {
                return (Err(cause), doubted);
            }
            retries += 1;
            tokio::time::sleep(backoff).await;
            if cause == Cause::Conflict {
                // SDKs leave a cancellation to the application, whose retry is a new invocation.
                self.client.begin();
            }
        }
    }
}
