use std::cell::RefCell;
use std::future::pending;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use sextant_protocol::{ClientCall, Event, Halt, NodeId, Now, Operation, Outbox, Service};
use sextant_transport::{Clock, Host};

use crate::node::payload;

type Diary = Rc<RefCell<Vec<String>>>;

/// Passes each call to node 2 and, as node 2, acknowledges what it has synced.
#[derive(Default)]
struct Relay {
    diary: Diary,
    outbox: Outbox,
    unsynced: usize,
    syncing: usize,
    unacknowledged: usize,
    disk_is_full: bool,
}

impl Service for Relay {
    fn handle(&mut self, _: Now, event: Event) -> Result<(), Halt> {
        match event {
            Event::Client(_) => {
                self.unacknowledged += 1;
                self.outbox.push((NodeId(2), payload("write")));
            }
            Event::Message { from: NodeId(1), .. } => self.unsynced += 1,
            Event::Message { .. } => self.unacknowledged -= 1,
            other => self.diary.borrow_mut().push(format!("{other:?}")),
        }
        Ok(())
    }

    fn turn(&mut self, _: Now, outbox: &mut Outbox) -> Result<(), Halt> {
        outbox.append(&mut self.outbox);
        Ok(())
    }

    fn wake_at(&self) -> Duration {
        Duration::MAX
    }

    fn begin_sync(&mut self) -> bool {
        let begins = self.syncing == 0 && self.unsynced > 0;
        if begins {
            self.syncing = std::mem::take(&mut self.unsynced);
        }
        begins
    }

    fn poll_sync(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Halt>> {
        if self.syncing == 0 {
            return Poll::Pending;
        }
        if self.disk_is_full {
            return Poll::Ready(Err("the disk is full".into()));
        }
        self.diary.borrow_mut().push(format!("synced {}", self.syncing));
        self.outbox.resize(std::mem::take(&mut self.syncing), (NodeId(1), payload("done")));
        Poll::Ready(Ok(()))
    }

    fn is_drained(&self) -> bool {
        self.unacknowledged == 0
    }
}

fn host(calls: usize, storage: Relay) -> Host {
    let (sender, receiver) = tokio::sync::mpsc::channel(calls);
    for _ in 0..calls {
        let (reply, _) = futures::channel::oneshot::channel();
        sender.try_send(ClientCall { operation: Operation::Ready, reply }).unwrap();
    }
    let host = Host::new(Clock::start(), NodeId(1), Relay::default());
    host.with_service(NodeId(2), storage).with_calls(receiver)
}

#[tokio::test]
async fn calls_that_are_ready_together_share_one_sync_and_finish_before_the_host_stops() {
    let diary = Diary::default();
    host(500, Relay { diary: diary.clone(), ..Relay::default() }).run(async {}).await.unwrap();
    assert_eq!(*diary.borrow(), ["Up(NodeId(1))", "Drain", "synced 500"]);
}

#[tokio::test]
async fn a_failed_sync_stops_the_host_with_its_cause() {
    let halted = host(1, Relay { disk_is_full: true, ..Relay::default() }).run(pending()).await;
    assert_eq!(halted.unwrap_err().to_string(), "the disk is full");
}
