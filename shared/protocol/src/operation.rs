//! What a router does for a client, once the request has been parsed and checked.

use futures::channel::oneshot;
use serde::{Deserialize, Serialize};
use sextant_item::TableId;

use crate::{
    Action, ActionResult, CatalogReply, CatalogRequest, Page, PageRequest, PartitionId, ShardReply,
    ShardRequest, Ticket, Usage,
};

/// No two actions of one operation may name the same item.
#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    /// Answered by [`Outcome::Single`]. `consistent` matters only to a Get.
    Single { action: Action, consistent: bool },
    /// Independent actions without conditions, all Gets or all writes. Answered by
    /// [`Outcome::Batch`].
    Batch { actions: Vec<Action>, consistent: bool },
    /// Answered by [`Outcome::Transaction`].
    TransactWrite { ticket: Ticket, actions: Vec<Action> },
    /// Answered by [`Outcome::Transaction`].
    TransactGet { actions: Vec<Action> },
    /// Asks the ledger before a write transaction is refused for what the catalog says, such as a
    /// missing table: an earlier try may have committed. Answered by [`Outcome::Transaction`],
    /// where `Cancelled` means that the refusal stands.
    Refuse { ticket: Ticket },
    /// Answered by [`Outcome::Page`].
    Page(PageRequest),
    /// Reads one partition's shard of a stream, or else every partition's. Answered by
    /// [`Outcome::Shards`], which leaves out a partition that does not exist.
    Shards { only: Option<PartitionId>, request: ShardRequest },
    /// Answered by [`Outcome::Catalog`].
    Catalog(CatalogRequest),
    /// Sums tables or indexes over all partitions. Answered by [`Outcome::Usage`].
    Usage(Vec<TableId>),
    /// Answered at once: by [`Outcome::Ready`] if every partition has a leader in reach.
    Ready,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Single(ActionResult),
    Batch(Vec<Result<ActionResult, Failure>>),
    Transaction(Transaction),
    Page(Page),
    Shards(Vec<(PartitionId, ShardReply)>),
    Catalog(CatalogReply),
    Usage(Vec<Usage>),
    Ready,
}

/// How a transaction ended. Results are by position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Transaction {
    Committed(Vec<ActionResult>),
    /// An earlier try with the same token and meaning committed.
    Replayed,
    /// The token was used for a request with another meaning.
    Mismatch,
    /// It was not applied and never will be.
    Cancelled(Vec<ActionResult>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Failure {
    /// Nothing was applied. Read the table from the catalog again, and start over.
    #[error("the table was changed or deleted")]
    StaleTable(TableId),
    /// Nothing was applied, and nothing will be.
    #[error("the server is overloaded")]
    Throttled,
    /// A write may still take effect.
    #[error("partition {} has no quorum of replicas in reach", .0.0)]
    NoQuorum(PartitionId),
    /// Nothing was applied. It reaches a client only if no newer layout came in time.
    #[error("a partition is being split, and its new range is not known yet")]
    Moved,
    /// A write may still take effect.
    #[error("no coordinator is in reach")]
    NoCoordinator,
    /// A write may have taken effect, or may still.
    #[error("the outcome of the request is unknown")]
    Unknown,
}

/// An operation on its way from the HTTP server to the router's state machine.
#[derive(Debug)]
pub struct ClientCall {
    pub operation: Operation,
    pub reply: oneshot::Sender<Result<Outcome, Failure>>,
}
