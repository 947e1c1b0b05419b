//! Replicated, ordered maps of bytes: Raft groups over one shared log and one store per node.
//!
//! [`Replicas`] holds all the groups of one node. It is a state machine: packets, the time and
//! staged writes go in, and packets and notices come out. It owns no thread, clock or socket, and
//! reaches the disk only through [`Log`] and [`Store`], so one seed replays a whole cluster.
//!
//! A log entry is a batch of puts and deletes, so applying one twice is harmless. Much follows
//! from that: the store may hold any mixture of states from its last checkpoint onwards, and a
//! snapshot may be scanned while writes go on, because replaying the log makes either whole.
//!
//! The host's loop is: [`Replicas::receive`] what has arrived, stage writes through
//! [`Replicas::leader`], [`Replicas::turn`], send the output, and [`Replicas::begin_sync`]. Then sleep
//! until [`Replicas::wake_at`], or until [`Replicas::poll_sync`] is ready.

mod cached_store;
mod checkpoint;
mod content;
mod disk;
mod fault;
mod groups;
mod journal;
mod leadership;
mod membership;
mod metrics;
mod node;
mod outbox;
mod placement;
mod recovery;
mod replica;
mod replicas;
pub mod rescue;
mod roll_calls;
mod roster;
mod rows;
mod settings;
mod state;
mod testimony;
mod view;
mod wire;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use disk::{Change, Cursor, Disk, Entry, Job, Log, Slot, Store, Writing};
pub use fault::Fault;
pub use leadership::{Leader, Urgency};
pub use membership::Voter;
pub use replicas::Replicas;
pub use rows::Rows;
pub use settings::Settings;
pub use view::View;
pub use wire::count_messages;

/// A Raft group. Each has a key space of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupId(pub u32);

/// A node, as a member of groups. A member's id fits in 32 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MemberId(pub u64);

/// Names a barrier. A group's rounds start at 1 and settle in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Round(pub u64);

/// Names a proof that a leader still leads. A group's start at 1 and are answered in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RollCall(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub id: GroupId,
    /// The nodes where it is wanted, in order of preference as leader.
    pub members: Vec<MemberId>,
    /// Its first voters. A cluster's first groups have none here, as they are not known yet.
    pub founders: Vec<Voter>,
}

/// What a turn asks of its host. A turn only adds to it.
#[derive(Debug, Default)]
pub struct Output {
    /// At most one for each peer in a turn. They may be lost, repeated or reordered.
    pub packets: Vec<(MemberId, Bytes)>,
    pub notices: Vec<Notice>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// This node leads, and has applied all that earlier leaders committed.
    Leading { group: GroupId, term: u64 },
    /// Staged writes are gone, and the rounds and roll calls that are still open never end. Writes
    /// that were already proposed may yet be committed.
    Deposed { group: GroupId },
    /// This round and all lower ones have settled.
    Settled { group: GroupId, round: Round },
    /// A quorum has answered this roll call, and with it all lower ones.
    Confirmed { group: GroupId, roll_call: RollCall },
    /// Another member should lead. Take no more requests, let the rounds settle, and call
    /// [`Replicas::hand_over`].
    HandOverWanted { group: GroupId },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub group: GroupId,
    pub term: u64,
    pub leads: bool,
    pub committed: u64,
    pub applied: u64,
    /// The replica waits for a snapshot, is taking one in, or is not yet whole after one.
    pub receiving_snapshot: bool,
    pub voters: Vec<Voter>,
    /// While voters are changing, the old ones.
    pub outgoing: Vec<Voter>,
    pub learners: Vec<Voter>,
    /// Whether this replica is among the voters.
    pub votes: bool,
    /// How often, since the node started, it was thrown away for differing from sound ones.
    pub scrub_failures: u32,
    /// The voters are exactly the wanted nodes as they now are, as far as this node knows.
    pub is_placed: bool,
}
