//! Requests and replies between services, without I/O.
//!
//! A service is a state machine, but "send these, wait for all, then send that" reads best as an
//! `async` function. An [`Endpoint`] gives a service both: it runs such functions on its own
//! single-threaded executor, wakes them only by the events and the time that the host hands in, and
//! collects what they send. So the same events always give the same messages.
//!
//! It also keeps what every process must know of the others: who is in reach, who leads which
//! partition, and what their clocks say.

mod caller;
mod clock;
mod directory;
mod endpoint;
mod job;
mod leader;
mod split;

pub use caller::{Caller, ReplyTo};
pub use endpoint::{Endpoint, Incoming, LINGER};
pub use job::Job;
pub use leader::{GRACE, failure};
pub use split::{Part, split};

use sextant_protocol::{Layout, NodeId, Policy};

/// What a service is started with.
#[derive(Clone, Debug)]
pub struct Setup {
    pub me: NodeId,
    pub layout: Layout,
    pub policy: Policy,
    /// Must differ at every start: the ids of timestamps and calls are drawn from it.
    pub seed: u64,
}
