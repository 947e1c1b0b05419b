//! What a transaction costs in messages, in clusters of different sizes.
//!
//! Transactions that follow each other closely share packets, and the more so the fewer nodes there
//! are. One that is alone shares none, which is the worst case at any size. Clocks and heartbeats
//! cost messages whether or not anyone calls, so those are counted apart.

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
    /// Messages for a transaction that writes two items, on average.
    pub alone: f64,
    pub back_to_back: f64,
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

        let (mut client, mut key) = (Client::new(&sim), 0);
        // So that no token is used a second time.
        client.config.retry_window = Duration::ZERO;
        let mut measure = async |pause| {
            let (end, mut transactions) = (sim.now() + WINDOW, 0);
            let start = sim.cluster().messages;
            // The last one must be finished and completed within the window.
            while sim.now() + WINDOW / 3 < end {
                let steps = [key, key + 2].map(|key| Step::Append { key, value: 1 });
                let answer = client.write_together(lists.actions(&steps)).await?;
                if answer.promise != Promise::Committed {
                    return Err("a transaction did not commit".to_owned());
                }
                (key, transactions) = (key + 4, transactions + 1);
                sim.sleep(pause).await;
            }
            sim.sleep(end - sim.now()).await;
            let messages = sim.cluster().messages - start - idle;
            Ok(messages as f64 / f64::from(transactions))
        };
        Ok(Cost {
            alone: measure(ms(130)).await?,
            back_to_back: measure(Duration::ZERO).await?,
            idle_messages_per_node_second: idle as f64
                / storage_nodes as f64
                / WINDOW.as_secs_f64(),
        })
    })
}
