//! The handle through which clients, faults and scripts act on a cluster.
//!
//! They are `async` functions. Time stands still while one of them runs, and moves on only when
//! all of them wait.

use std::cell::{RefCell, RefMut};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use fastrand::Rng;
use futures::future::{Either, select};
use sextant_calls::GRACE;
use sextant_protocol::{Failure, Operation, Outcome};

use crate::chance::{Chance, ms};
use crate::cluster::{Cluster, Pid, Role};
use crate::config::Config;

/// No run comes near this. One that does has a process that spins or never settles.
const MAX_STEPS: u64 = 5_000_000;

/// How long a cluster without faults is given to reach any state that it owes.
const PATIENCE: Duration = ms(60_000);

/// A broken promise, in words.
pub type Verdict<T = ()> = Result<T, String>;

pub struct Sim(RefCell<Cluster>);

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Sim {
    pub fn new(config: Config, random: Rng) -> Sim {
        Sim(RefCell::new(Cluster::new(config, random)))
    }

    /// Must not be kept across a wait.
    pub fn cluster(&self) -> RefMut<'_, Cluster> {
        self.0.borrow_mut()
    }

    pub fn config(&self) -> Config {
        self.cluster().config.clone()
    }

    pub fn now(&self) -> Duration {
        self.cluster().now
    }

    /// A source of chance for one task.
    pub fn random(&self) -> Rng {
        self.cluster().random.fork()
    }

    pub fn count(&self, what: &'static str) {
        self.cluster().count(what, 1);
    }

    /// Runs the cluster until `story` ends, or a process breaks a promise.
    pub fn run<T>(&self, story: impl Future<Output = Verdict<T>>) -> Verdict<T> {
        let flag = Arc::new(Flag(AtomicBool::new(true)));
        let (waker, mut story) = (Waker::from(flag.clone()), pin!(story));
        for _ in 0..MAX_STEPS {
            while flag.0.load(Ordering::Relaxed) {
                flag.0.store(false, Ordering::Relaxed);
                if let Poll::Ready(end) = story.as_mut().poll(&mut Context::from_waker(&waker)) {
                    return end;
                }
            }
            let mut cluster = self.cluster();
            cluster.step();
            if let Some(violation) = cluster.violation.take() {
                return Err(violation);
            }
        }
        Err(format!("the run had not ended after {MAX_STEPS} steps, at {:?}", self.now()))
    }

    pub async fn sleep(&self, time: Duration) {
        let alarm = self.cluster().alarm(time);
        alarm.await.expect("the agenda drops nothing");
    }

    /// None if `task` has not ended within `time`.
    pub async fn within<T>(&self, time: Duration, task: impl Future<Output = T>) -> Option<T> {
        match select(pin!(task), pin!(self.sleep(time))).await {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        }
    }

    /// Repeats `check` until it passes, and gives its last complaint if it never does.
    pub async fn eventually<T>(&self, mut check: impl AsyncFnMut() -> Verdict<T>) -> Verdict<T> {
        let (deadline, mut pause) = (self.now() + PATIENCE, ms(20));
        loop {
            match check().await {
                Err(_) if self.now() < deadline => self.sleep(pause).await,
                verdict => return verdict.map_err(|why| format!("after {PATIENCE:?}, {why}")),
            }
            pause = ms(200).min(2 * pause);
        }
    }

    /// Calls through a router that takes calls, if there is one.
    pub async fn call(&self, operation: Operation) -> Result<Outcome, Failure> {
        let router = {
            let mut cluster = self.cluster();
            let mut routers = cluster.all(Role::routes);
            if routers.iter().any(|&router| cluster.takes_calls(router)) {
                routers.retain(|&router| cluster.takes_calls(router));
            }
            cluster.random.pick(&routers)
        };
        self.call_through(router, operation).await
    }

    /// The outcome is unknown if the router dies or takes too long.
    pub async fn call_through(
        &self,
        router: Pid,
        operation: Operation,
    ) -> Result<Outcome, Failure> {
        let patience = self.cluster().config.policy.request_timeout + 4 * GRACE;
        let reply = self.cluster().submit(router, operation);
        let outcome = self.within(patience, reply).await.and_then(Result::ok);
        self.cluster().note(format_args!("{router:?} -> {outcome:?}"));
        outcome.unwrap_or(Err(Failure::Unknown))
    }

    /// Waits until every router can reach a coordinator and the leader of every partition.
    pub async fn ready(&self) -> Verdict {
        let routers = self.cluster().all(Role::routes);
        self.eventually(async || {
            for &router in &routers {
                let outcome = self.call_through(router, Operation::Ready).await;
                outcome.map_err(|failure| format!("{router:?} is not ready: {failure}"))?;
            }
            Ok(())
        })
        .await
    }
}
