//! A small service that keeps asking storage nodes for their status.

use std::collections::BTreeMap;
use std::time::Duration;

use sextant_protocol::{
    CallId, Event, Halt, Message, NodeId, NodeStatus, Now, Outbox, Reply, Request, Service,
};
use tokio::sync::watch;

/// The latest answer of each node that is in reach.
pub type Statuses = BTreeMap<NodeId, NodeStatus>;

pub struct Survey {
    nodes: Vec<NodeId>,
    interval: Duration,
    next_round: Duration,
    statuses: watch::Sender<Statuses>,
}

impl Survey {
    pub fn new(nodes: Vec<NodeId>, interval: Duration) -> (Survey, watch::Receiver<Statuses>) {
        let (statuses, receiver) = watch::channel(Statuses::new());
        (Survey { nodes, interval, next_round: Duration::ZERO, statuses }, receiver)
    }
}

impl Service for Survey {
    fn handle(&mut self, now: Now, event: Event) -> Result<(), Halt> {
        match event {
            Event::Up(_) => self.next_round = now.elapsed,
            Event::Down(node) => self.statuses.send_modify(|all| drop(all.remove(&node))),
            Event::Message {
                from,
                message: Message::Reply { reply: Ok(Reply::Status(it)), .. },
            } => {
                self.statuses.send_modify(|all| drop(all.insert(from, it)));
            }
            _ => {}
        }
        Ok(())
    }

    fn turn(&mut self, now: Now, outbox: &mut Outbox) -> Result<(), Halt> {
        if now.elapsed >= self.next_round {
            self.next_round = now.elapsed + self.interval;
            let (id, budget) = (CallId(0), self.interval);
            let question =
                Message::Request { id, budget, last_hash: None, request: Request::Status };
            outbox.extend(self.nodes.iter().map(|&node| (node, question.clone())));
        }
        Ok(())
    }

    fn wake_at(&self) -> Duration {
        self.next_round
    }

    fn is_drained(&self) -> bool {
        true
    }
}
