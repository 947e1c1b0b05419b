//! Many connections that write to one table.
//!
//! A key always takes the same lane, and a lane has one request in flight, so rows with the same
//! key arrive in their order. Each lane's queue is short, so memory does not grow with the input.

use anyhow::{Result, anyhow};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::batch::{Batch, send};
use crate::server::Server;
use crate::{RUNTIME, wait};

const QUEUED_REQUESTS: usize = 4;

pub struct Lanes(Vec<Lane>);

struct Lane {
    batch: Batch,
    orders: mpsc::Sender<Order>,
    task: JoinHandle<Result<()>>,
}

enum Order {
    Send(String),
    Tell(oneshot::Sender<()>),
}

impl Lanes {
    pub fn new(server: &Server, table: &str, count: u16) -> Lanes {
        let lane = |_| {
            let (mut client, (orders, mut queue)) =
                (server.client(), mpsc::channel(QUEUED_REQUESTS));
            let task = RUNTIME.spawn(async move {
                while let Some(order) = queue.recv().await {
                    match order {
                        Order::Send(request) => send(&mut client, request).await?,
                        Order::Tell(listener) => listener.send(()).unwrap_or_default(),
                    }
                }
                Ok(())
            });
            Lane { batch: Batch::new(table), orders, task }
        };
        Lanes((0..count).map(lane).collect())
    }

    pub fn put(&mut self, key: u128, item: &str) -> Result<()> {
        let place = key as usize % self.0.len();
        let lane = &mut self.0[place];
        lane.batch.add(key, item).map_or(Ok(()), |full| lane.order(Order::Send(full)))
    }

    /// Returns once all that was put is written.
    pub fn drain(&mut self) -> Result<()> {
        let mut listeners = Vec::new();
        for lane in &mut self.0 {
            lane.batch.take().map_or(Ok(()), |rest| lane.order(Order::Send(rest)))?;
            let (teller, listener) = oneshot::channel();
            lane.order(Order::Tell(teller))?;
            listeners.push(listener);
        }
        let mut all = self.0.iter_mut().zip(listeners);
        all.try_for_each(|(lane, listener)| listener.blocking_recv().map_err(|_| lane.failure()))
    }
}

impl Lane {
    fn order(&mut self, order: Order) -> Result<()> {
        self.orders.blocking_send(order).map_err(|_| self.failure())
    }

    fn failure(&mut self) -> anyhow::Error {
        match wait(&mut self.task) {
            Ok(Err(cause)) => cause,
            _ => anyhow!("a connection's task ended"),
        }
    }
}
