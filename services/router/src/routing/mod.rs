//! Takes an operation to the nodes that can run it, and brings back one outcome.
//!
//! The router rides out elections by itself, but it sends a write again only when that goes through
//! the ledger or provably did not run: a second `ADD` would count twice. It holds nothing that
//! outlives a request.

mod items;
mod pages;
mod shards;
mod tables;
mod transactions;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use sextant_calls::{Caller, Endpoint, Incoming, Setup};
use sextant_protocol::{
    ClientCall, Event, Failure, Halt, Layout, Now, Operation, Outbox, Outcome, PartitionId,
    Refusal, Service,
};

/// More operations than this at once are throttled.
const MAX_OPERATIONS: usize = 4096;

pub struct Router {
    endpoint: Endpoint,
    running: Rc<Cell<usize>>,
}

impl Router {
    pub fn new(setup: Setup, now: Now) -> Router {
        transactions::register_metrics();
        Router { endpoint: Endpoint::new(setup, now), running: Rc::default() }
    }

    fn start(&self, ClientCall { operation, reply }: ClientCall) {
        if self.running.get() >= MAX_OPERATIONS {
            let _ = reply.send(Err(Failure::Throttled));
            return;
        }
        let (caller, running) = (self.endpoint.caller().clone(), Rc::clone(&self.running));
        running.set(running.get() + 1);
        self.endpoint.caller().spawn(async move {
            // A client that hangs up does not stop its operation half way.
            let _ = reply.send(run(&caller, operation).await);
            running.set(running.get() - 1);
        });
    }
}

async fn run(caller: &Caller, operation: Operation) -> Result<Outcome, Failure> {
    Ok(match operation {
        Operation::Single { action, consistent } => {
            Outcome::Single(items::single(caller, action, consistent).await?)
        }
        Operation::Batch { actions, consistent } => {
            Outcome::Batch(items::batch(caller, actions, consistent).await)
        }
        Operation::TransactWrite { ticket, actions } => {
            Outcome::Transaction(transactions::write(caller, ticket, actions).await?)
        }
        Operation::TransactGet { actions } => {
            Outcome::Transaction(transactions::read(caller, actions).await?)
        }
        Operation::Refuse { ticket } => {
            Outcome::Transaction(transactions::refuse(caller, ticket).await?)
        }
        Operation::Page(request) => Outcome::Page(Box::pin(pages::page(caller, request)).await?),
        Operation::Shards { only, request } => {
            Outcome::Shards(shards::read(caller, only, request).await?)
        }
        Operation::Catalog(request) => Outcome::Catalog(tables::catalog(caller, request).await?),
        Operation::Usage(ids) => Outcome::Usage(tables::usage(caller, ids).await?),
        Operation::Ready => {
            let mut partitions =
                caller.layout().partitions().map(|(id, _)| id).chain([PartitionId::CATALOG]);
            if let Some(id) = partitions.find(|&id| caller.leader(id).is_none()) {
                return Err(Failure::NoQuorum(id));
            }
            caller.pick_coordinator().ok_or(Failure::NoCoordinator)?;
            Outcome::Ready
        }
    })
}

impl Service for Router {
    fn handle(&mut self, now: Now, event: Event) -> Result<(), Halt> {
        match self.endpoint.handle(now, event) {
            Some(Incoming::Client(call)) => self.start(*call),
            Some(Incoming::Request { reply_to, .. }) => {
                self.endpoint.caller().reply(reply_to, Err(Refusal::Elsewhere));
            }
            _ => {}
        }
        Ok(())
    }

    fn turn(&mut self, now: Now, outbox: &mut Outbox) -> Result<(), Halt> {
        self.endpoint.turn(now, outbox);
        Ok(())
    }

    fn wake_at(&self) -> Duration {
        self.endpoint.wake_at()
    }

    fn layout(&self) -> Option<&Layout> {
        Some(self.endpoint.caller().layout())
    }

    fn is_drained(&self) -> bool {
        self.running.get() == 0
    }
}
