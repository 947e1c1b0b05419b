//! A healthy cluster with two items in different partitions, on which a script holds messages back
//! to force the interleaving that it is about.

use std::cell::Cell;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use futures::future::poll_fn;
use sextant_history::{Action as Step, Key};
use sextant_protocol::{
    ActionResult, LedgerKey, Meaning, Message, Operation, Outcome, PartitionId, PartitionRequest,
    Request, RequestId, Ticket, Transaction,
};
use sextant_simulation::{
    Config, Fate, Lists, Meddling, Pid, Role, Sim, create, definition, ms, us,
};

use crate::leader::get;

pub const LEDGER_RETENTION: Duration = ms(20_000);

pub struct Stage<'a> {
    pub sim: &'a Sim,
    pub lists: Lists,
    pub x: Key,
    pub y: Key,
    pub routers: [Pid; 2],
    tickets: Cell<u8>,
}

/// A call that has been sent.
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

pub fn play(script: impl AsyncFnOnce(&Stage<'_>)) {
    // Everything is quick, so that a few calls fit within the skew that clocks are allowed.
    let mut config = Config { latency: us(20), disk_latency: us(20), ..Config::default() };
    (config.settings.lazy_delay, config.settings.spare_delay) = (us(100), us(100));
    config.policy.ledger_retention = LEDGER_RETENTION;
    let sim = Sim::new(config, Rng::with_seed(1));
    let verdict = sim.run(async {
        sim.ready().await?;
        // Leaders move to their preferred nodes.
        sim.sleep(ms(2_000)).await;
        let lists = Lists(create(&sim, definition("lists", 1)).await?);
        let routers = sim.cluster().all(Role::routes).try_into().unwrap();
        let mut stage = Stage { sim: &sim, lists, x: 0, y: 0, routers, tickets: Cell::new(0) };
        stage.y = (1..).find(|&key| stage.partition(key) != stage.partition(0)).unwrap();
        script(&stage).await;
        Ok(())
    });
    verdict.unwrap();
}

impl Stage<'_> {
    pub fn partition(&self, key: Key) -> PartitionId {
        self.sim.cluster().layout.partition_of(self.lists.key(key).hash())
    }

    /// Holds back the requests to partitions that `wanted` picks.
    pub fn hold(
        &self,
        wanted: impl Fn(PartitionId, &PartitionRequest) -> bool + 'static,
    ) -> Meddling {
        self.sim.cluster().meddle(move |_, _, message| match message {
            Message::Request { request: Request::Partition(id, it), .. } if wanted(*id, it) => {
                Fate::Hold
            }
            _ => Fate::Pass,
        })
    }

    /// A script whose hold caught nothing did not force what it meant to.
    pub fn release(&self, hold: Meddling) {
        assert_ne!(self.sim.cluster().stop_meddling(hold), 0, "no message was held");
    }

    /// Sends a call and gives it ample time, after which it must still be waiting.
    pub async fn stuck<'a, T>(&self, call: impl Future<Output = T> + 'a) -> Pending<'a, T> {
        let mut call: Pending<T> = Box::pin(call);
        assert!(self.sim.within(ms(50), &mut call).await.is_none(), "the call did not wait");
        call
    }

    /// Sends a call, and does not wait at all.
    pub async fn begin<'a, T>(&self, call: impl Future<Output = T> + 'a) -> Pending<'a, T> {
        let mut call: Pending<T> = Box::pin(call);
        assert!(poll_fn(|context| Poll::Ready(call.as_mut().poll(context))).await.is_pending());
        call
    }

    pub async fn single(&self, router: usize, step: Step, consistent: bool) -> Vec<u64> {
        let operation = Operation::Single { action: self.lists.action(&[step]), consistent };
        match self.sim.call_through(self.routers[router], operation).await {
            Ok(Outcome::Single(result)) => Lists::seen(&result).unwrap(),
            other => panic!("a plain operation gave {other:?}"),
        }
    }

    pub async fn read(&self, key: Key) -> Vec<u64> {
        self.single(0, get(key), true).await
    }

    pub async fn read_together(&self, keys: [Key; 2]) -> Vec<Vec<u64>> {
        let operation = Operation::TransactGet { actions: self.lists.actions(&keys.map(get)) };
        match self.sim.call_through(self.routers[0], operation).await {
            Ok(Outcome::Transaction(Transaction::Committed(results))) => {
                results.iter().filter_map(Lists::seen).collect()
            }
            other => panic!("a read transaction gave {other:?}"),
        }
    }

    /// The `ticket`th transaction of the script.
    pub fn transaction(&self, ticket: u8, steps: &[Step]) -> Operation {
        let id = [ticket; 16];
        let ticket = Ticket { key: LedgerKey(id), request: RequestId(id), meaning: Meaning(id) };
        Operation::TransactWrite { ticket, actions: self.lists.actions(steps) }
    }

    /// Returns whether it committed. The only other end that is allowed is a failed condition.
    pub async fn transact(&self, router: usize, steps: Vec<Step>) -> bool {
        self.tickets.update(|count| count + 1);
        let operation = self.transaction(self.tickets.get(), &steps);
        match self.sim.call_through(self.routers[router], operation).await {
            Ok(Outcome::Transaction(Transaction::Committed(_))) => true,
            Ok(Outcome::Transaction(Transaction::Cancelled(reasons)))
                if !reasons.contains(&ActionResult::Conflict) =>
            {
                false
            }
            other => panic!("a write transaction gave {other:?}"),
        }
    }
}
