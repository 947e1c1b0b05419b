//! What clients do, and how what they were told is checked. A seed runs one workload.

mod backups;
mod derived;
mod histories;
mod recorded;
mod schema;
mod stream;
mod transfers;
mod witness;

use futures::future::try_join_all;

use crate::chance::Chance;
use crate::client::Client;
use crate::sim::{Sim, Verdict};

pub(crate) async fn run(sim: &Sim) -> Verdict {
    match sim.random().pick(&[0, 0, 1, 1, 1, 1, 1, 2, 3, 3, 4, 4]) {
        0 => histories::appends(sim).await,
        1 => histories::overwrites(sim).await,
        2 => transfers::run(sim).await,
        3 => derived::run(sim).await,
        _ => backups::run(sim).await,
    }
}

/// Has `clients` take `turns` each at the same time. `turn` is told its client's number.
async fn crowd(
    sim: &Sim,
    (clients, turns): (u32, u32),
    turn: impl AsyncFn(&mut Client<'_>, u32) -> Verdict,
) -> Verdict {
    let client = async |number| {
        let mut client = Client::new(sim);
        for _ in 0..turns {
            client.think().await;
            turn(&mut client, number).await?;
        }
        Ok::<(), String>(())
    };
    try_join_all((0..clients).map(client)).await.map(drop)
}
