//! Proofs that a leader still leads.
//!
//! A roll call is Raft's ReadIndex: heartbeats that leave after it was asked for, and that a quorum
//! answers. It writes nothing, so it neither queues behind entries nor needs a sync of its own.

use raft::RawNode;

use crate::RollCall;
use crate::journal::Journal;

/// Numbers go on rising from one leadership to the next, so that no late answer counts twice.
pub(crate) struct RollCalls {
    asked: RollCall,
    sent: RollCall,
    answered: RollCall,
    announced: RollCall,
}

impl RollCalls {
    pub fn after(last: RollCall) -> RollCalls {
        RollCalls { asked: last, sent: last, answered: last, announced: last }
    }

    pub fn last(&self) -> RollCall {
        self.asked
    }

    /// All who ask before it is sent share one.
    pub fn ask(&mut self) -> RollCall {
        self.asked = RollCall(self.sent.0 + 1);
        self.asked
    }

    pub fn is_wanted(&self) -> bool {
        self.asked > self.sent
    }

    pub fn in_flight(&self) -> usize {
        (self.sent.0 - self.answered.0) as usize
    }

    /// Sends the one that is wanted. A group of one answers it on the spot.
    pub fn send(&mut self, raft: &mut RawNode<Journal>) -> RollCall {
        self.sent = self.asked;
        if raft.raft.prs().is_singleton() {
            self.answered = self.sent;
        } else {
            raft.read_index(self.sent.0.to_le_bytes().to_vec());
        }
        self.sent
    }

    /// A quorum has answered the ReadIndex that was sent with `context`, which proves as much as
    /// an answer to any earlier one.
    pub fn hear(&mut self, context: &[u8]) {
        if let Ok(number) = context.try_into().map(u64::from_le_bytes) {
            self.answered = self.answered.max(RollCall(number));
        }
    }

    pub fn answered(&self) -> RollCall {
        self.answered
    }

    /// The latest that has been answered, if this has not told of it yet.
    pub fn take_news(&mut self) -> Option<RollCall> {
        let before = std::mem::replace(&mut self.announced, self.answered);
        (before < self.answered).then_some(self.answered)
    }
}
