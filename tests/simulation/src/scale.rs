//! What a transaction costs in messages, in clusters of different sizes.
//!
//! There is one client, so no two transactions share a message, and that is the worst case. Clocks
//! and heartbeats cost messages whether or not anyone calls, so those are counted apart.

use std::time::Duration;

use fastrand::Rng;
use sextant_history::{Action as Step, Outcome as Promise};

use crate::chance::ms;
use crate::client::Client;
use crate::config::{Config, Shape, ZONES};
use crate::lists::Lists;
use crate::sim::{Sim, Verdict};
use crate::tables;

/// A whole number of the periods of everything that repeats.
const WINDOW: Duration = ms(3_000);

pub struct Cost {
    /// For a transaction that writes two items, on average.
    pub messages_per_transaction: f64,
    pub idle_messages_per_node_second: f64,
}

pub fn cost(storage_nodes: usize, partitions: u32) -> Verdict<Cost> {
    let nodes_per_zone = storage_nodes / ZONES;
    let shape = Shape::Cluster { nodes_per_zone, partitions, coordinators: 2, routers: 1 };
    let sim = Sim::new(Config { shape, encodes: false, ..Config::default() }, Rng::with_seed(1));
    sim.run(async {
        sim.ready().await?;
        let lists = Lists(tables::create(&sim, tables::definition("lists", 1)).await?);
        sim.sleep(WINDOW).await;
        let start = sim.cluster().messages;
        sim.sleep(WINDOW).await;
        let idle = sim.cluster().messages - start;

        let (mut client, mut transactions, end) = (Client::new(&sim), 0, sim.now() + WINDOW);
        // So that no client uses a token a second time.
        client.config.retry_window = Duration::ZERO;
        // The last one must be finished and completed within the window.
        while sim.now() + WINDOW / 3 < end {
            let steps = [0, 2].map(|key| Step::Append { key: 4 * transactions + key, value: 1 });
            if client.write_together(lists.actions(&steps)).await?.promise != Promise::Committed {
                return Err("a transaction did not commit".into());
            }
            transactions += 1;
        }
        sim.sleep(end - sim.now()).await;
        let busy = sim.cluster().messages - start - idle;
        Ok(Cost {
            messages_per_transaction: (busy - idle) as f64 / f64::from(transactions),
            idle_messages_per_node_second: idle as f64
                / storage_nodes as f64
                / WINDOW.as_secs_f64(),
        })
    })
}
