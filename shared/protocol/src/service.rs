//! The shape of a service: events and time in, messages out, and no I/O of its own. The binary and
//! the simulation drive the same code through this trait.

use std::task::{Context, Poll};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{ClientCall, Layout, Message, NodeId};

/// The time, as the host reads it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// Since the process started. It never jumps, and all timeouts rest on it.
    pub elapsed: Duration,
    /// The raw wall clock, in microseconds since 1970. It may be wrong, and may jump.
    pub wall_micros: u64,
}

#[derive(Debug)]
pub enum Event {
    Message {
        from: NodeId,
        message: Message,
    },
    /// A link can carry messages. It delivers them in order and at most once.
    Up(NodeId),
    /// A link broke. What was sent on it may or may not have arrived, and nothing is sent until it
    /// is up again.
    Down(NodeId),
    /// For routers only.
    Client(Box<ClientCall>),
    /// The process is to stop: take no new work, and hand over or finish the rest.
    Drain,
}

/// Messages to send. One addressed to the sender itself comes back as an event.
pub type Outbox = Vec<(NodeId, Message)>;

/// The machine failed the service, which must stop without another word.
pub type Halt = Box<dyn std::error::Error + Send + Sync>;

/// A host repeats: `handle` all events that are ready, `turn`, send the outbox, and `begin_sync`.
/// Then it sleeps until the next event, `wake_at`, or the end of the sync.
pub trait Service {
    fn handle(&mut self, now: Now, event: Event) -> Result<(), Halt>;

    /// Does all that the events and the time allow.
    fn turn(&mut self, now: Now, outbox: &mut Outbox) -> Result<(), Halt>;

    /// When the next turn is due if no event comes, on the scale of [`Now::elapsed`].
    fn wake_at(&self) -> Duration;

    /// The newest layout that it knows. The host keeps links to its nodes.
    fn layout(&self) -> Option<&Layout> {
        None
    }

    /// Starts to make the log durable if that is needed and not under way, and says whether it did.
    fn begin_sync(&mut self) -> bool {
        false
    }

    /// Ready when a sync has ended, after which a turn is due.
    fn poll_sync(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Halt>> {
        Poll::Pending
    }

    /// Whether, after [`Event::Drain`], stopping would fail no request.
    fn is_drained(&self) -> bool;
}

/// What a transaction does when another has its item.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnConflict {
    #[default]
    Wait,
    Cancel,
}

/// What all services of a cluster must agree on. Only the simulation varies the figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    pub on_conflict: OnConflict,
    /// No attempt starts, and nothing stays queued, this long after a request arrived.
    pub request_timeout: Duration,
    /// The age at which a mark's coordinator is asked about it.
    pub recovery_after: Duration,
    /// How long a ledger record outlives its last change.
    pub ledger_retention: Duration,
    /// How often a process asks the others for their clocks and the partitions that they lead.
    pub ping_interval: Duration,
    /// How long a stream keeps a change. It is also a day of point-in-time recovery.
    pub history_retention: Duration,
    /// With this much waiting for other partitions' index entries, a partition refuses writes to
    /// tables that have global indexes.
    pub outbox_bytes: usize,
    /// The items that one round of chores may backfill, expire or trim.
    pub chore_keys: usize,
    /// A storage node that is out of reach for this long has its replicas rebuilt on others.
    pub replace_after: Duration,
    /// A partition splits by itself when it holds this much, or is asked for this many items.
    pub split_bytes: u64,
    pub split_items_per_second: u64,
}

impl Default for Policy {
    fn default() -> Policy {
        Policy {
            on_conflict: OnConflict::Wait,
            request_timeout: Duration::from_secs(5),
            recovery_after: Duration::from_secs(1),
            ledger_retention: Duration::from_secs(600),
            ping_interval: Duration::from_millis(500),
            history_retention: Duration::from_secs(24 * 60 * 60),
            outbox_bytes: 4 << 20,
            chore_keys: 500,
            replace_after: Duration::from_secs(300),
            split_bytes: 1 << 30,
            split_items_per_second: 50_000,
        }
    }
}
