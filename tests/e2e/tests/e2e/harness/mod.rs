//! Starts servers, hurts them, talks to them, and leaves nothing behind.
//!
//! A test that only needs tables of its own uses [`Server::shared`], most easily through
//! `in_both_shapes!`. One that needs flags or plays faults uses [`Server::start`].

mod http;
mod sandbox;
pub mod sdk;
mod server;

use std::time::{Duration, Instant};

pub use http::{Answer, Connection};
pub use server::{Process, Server, Shape};

/// How long anything may take before it counts as stuck.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Runs each `async fn(&Server)` against the shared solo server and against the shared cluster.
macro_rules! in_both_shapes {
    ($($test:ident),* $(,)?) => {
        in_both_shapes!(@ solo Solo $($test)*);
        in_both_shapes!(@ cluster Cluster $($test)*);
    };
    (@ $module:ident $shape:ident $($test:ident)*) => {
        mod $module {$(
            #[tokio::test]
            async fn $test() {
                let server = crate::harness::Server::shared(crate::harness::Shape::$shape).await;
                super::$test(&server).await;
            }
        )*}
    };
}

/// Asks until `probe` gives something, and fails the test if it never does.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let asking = async {
        loop {
            match probe().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    };
    let found = tokio::time::timeout(PATIENCE, asking).await;
    found.unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}

/// Prints the time since `start`, and holds it to `limit` if `E2E_TIMED` is set.
#[track_caller]
pub fn took(what: &str, start: Instant, limit: Duration) {
    let elapsed = start.elapsed();
    println!("{what}: {elapsed:.3?} (limit {limit:?})");
    if std::env::var_os("E2E_TIMED").is_some() {
        assert!(elapsed <= limit, "{what} took {elapsed:?}, more than {limit:?}");
    }
}
