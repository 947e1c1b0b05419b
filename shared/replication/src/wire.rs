//! What members send each other.
//!
//! A packet is a version byte and then any number of postcard messages, each for one group. Raft's
//! own messages are protobuf types, but its parser never sees bytes from the network: they are
//! copied field by field, and only the kinds that a peer has reason to send can be expressed.

use bytes::Bytes;
use raft::eraftpb::{self, MessageType};
use serde::{Deserialize, Serialize, Serializer};
use smallvec::SmallVec;

use crate::{GroupId, MemberId, rows};

pub(crate) const VERSION: u8 = 1;

/// No honest term or index comes near this, and below it Raft's additions cannot overflow.
pub(crate) const MAX_NUMBER: u64 = 1 << 62;

const KINDS: [MessageType; 9] = [
    MessageType::MsgAppend,
    MessageType::MsgAppendResponse,
    MessageType::MsgHeartbeat,
    MessageType::MsgHeartbeatResponse,
    MessageType::MsgRequestPreVote,
    MessageType::MsgRequestPreVoteResponse,
    MessageType::MsgRequestVote,
    MessageType::MsgRequestVoteResponse,
    MessageType::MsgTimeoutNow,
];

/// Bytes that are written in one copy and read in none.
#[derive(Clone, Copy, Deserialize)]
pub(crate) struct Blob<'a>(pub &'a [u8]);

impl Serialize for Blob<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

pub(crate) fn append(buffer: &mut Vec<u8>, value: &impl Serialize) {
    postcard::to_io(value, buffer).expect("writing to memory cannot fail");
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Message<'a> {
    #[serde(borrow)]
    Raft(RaftMessage<'a>),
    /// From a follower that has a log but no state to apply it to.
    WantSnapshot,
    Chunk(Chunk<'a>),
    Receipt(TransferId, Receipt),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RaftMessage<'a> {
    kind: u8,
    term: u64,
    log_term: u64,
    index: u64,
    commit: u64,
    commit_term: u64,
    /// The hint, if this is a refusal.
    reject: Option<u64>,
    /// Whether the sender could take over as leader.
    pub is_willing: bool,
    #[serde(borrow)]
    context: Blob<'a>,
    /// The term and data of the entries that follow `index`.
    entries: Vec<(u64, Blob<'a>)>,
}

/// Orders all the snapshots that a group ever sends to one member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TransferId {
    pub term: u64,
    pub serial: u64,
}

/// An entry's place in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub index: u64,
    pub term: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Chunk<'a> {
    pub transfer: TransferId,
    /// What the sender had applied when the scan began.
    pub start: Position,
    pub number: u64,
    #[serde(borrow)]
    pub rows: Blob<'a>,
    /// In the last chunk, what the sender had applied when the scan ended.
    pub whole_at: Option<u64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Receipt {
    /// The chunk of this number is in the store.
    Stored(u64),
    /// The receiver can go on from the snapshot's start.
    Done,
    Refused,
}

/// Raft keeps zero for "nobody".
pub(crate) fn raft_id(member: MemberId) -> u64 {
    member.0.wrapping_add(1)
}

pub(crate) fn member_id(raft_id: u64) -> MemberId {
    MemberId(raft_id.wrapping_sub(1))
}

impl<'a> RaftMessage<'a> {
    pub fn new(message: &'a eraftpb::Message, is_willing: bool) -> RaftMessage<'a> {
        let kind = KINDS.iter().position(|kind| *kind == message.get_msg_type());
        RaftMessage {
            kind: kind.expect("followers forward nothing, and snapshots go their own way") as u8,
            term: message.term,
            log_term: message.log_term,
            index: message.index,
            commit: message.commit,
            commit_term: message.commit_term,
            reject: message.reject.then_some(message.reject_hint),
            is_willing,
            context: Blob(&message.context),
            entries: message.entries.iter().map(|entry| (entry.term, Blob(&entry.data))).collect(),
        }
    }

    /// `None` if no member could have sent this. Its bytes must lie within `packet`.
    pub fn parse(&self, from: MemberId, packet: &Bytes) -> Option<eraftpb::Message> {
        let kind = *KINDS.get(usize::from(self.kind))?;
        if !(1..MAX_NUMBER).contains(&self.term) || self.index >= MAX_NUMBER {
            return None;
        }
        if kind == MessageType::MsgAppend {
            let terms = self.entries.iter().map(|(term, _)| *term);
            let terms = [self.log_term.max(1)].into_iter().chain(terms).chain([self.term]);
            let is_sound = (self.index == 0) == (self.log_term == 0)
                && terms.is_sorted()
                && self.entries.iter().all(|(_, data)| rows::is_well_formed(data.0));
            if !is_sound {
                return None;
            }
        }
        let entries = self.entries.iter().zip(self.index + 1..).map(|((term, data), index)| {
            let data = packet.slice_ref(data.0);
            eraftpb::Entry { term: *term, index, data, ..Default::default() }
        });
        Some(eraftpb::Message {
            msg_type: kind,
            from: raft_id(from),
            term: self.term,
            log_term: self.log_term,
            index: self.index,
            commit: self.commit,
            commit_term: self.commit_term,
            reject: self.reject.is_some(),
            reject_hint: self.reject.unwrap_or(0),
            context: packet.slice_ref(self.context.0),
            entries: entries.collect(),
            ..Default::default()
        })
    }
}

/// The messages of a packet, or `None` if any part of it is malformed.
pub(crate) fn unpack(packet: &[u8]) -> Option<SmallVec<[(GroupId, Message<'_>); 4]>> {
    let mut rest = packet.strip_prefix(&[VERSION])?;
    let mut messages = SmallVec::new();
    while !rest.is_empty() {
        let ((group, message), after) = postcard::take_from_bytes(rest).ok()?;
        messages.push((GroupId(group), message));
        rest = after;
    }
    Some(messages)
}
