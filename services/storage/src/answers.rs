//! Answers that have been given, and wait for a quorum before they leave.

use std::collections::VecDeque;

use sextant_calls::{Caller, ReplyTo};
use sextant_protocol::{Refusal, Reply};
use sextant_replication::{RollCall, Round};

#[derive(Default)]
pub(crate) struct Answers {
    pub after_round: Queue<Round>,
    pub after_roll_call: Queue<RollCall>,
}

impl Answers {
    pub fn len(&self) -> usize {
        self.after_round.0.len() + self.after_roll_call.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The term is over, and no quorum will come.
    pub fn abandon(self, caller: &Caller) {
        for to in self.after_round.addressees().chain(self.after_roll_call.addressees()) {
            caller.reply(to, Err(Refusal::Lost));
        }
    }
}

/// In the order of what they wait for.
#[derive(Default)]
pub(crate) struct Queue<T>(VecDeque<(T, ReplyTo, Reply)>);

impl<T: Ord> Queue<T> {
    pub fn push(&mut self, awaited: T, to: ReplyTo, reply: Reply) {
        self.0.push_back((awaited, to, reply));
    }

    pub fn send_through(&mut self, caller: &Caller, reached: T) {
        while let Some((_, to, reply)) = self.0.pop_front_if(|answer| answer.0 <= reached) {
            caller.reply(to, Ok(reply));
        }
    }

    fn addressees(self) -> impl Iterator<Item = ReplyTo> {
        self.0.into_iter().map(|(_, to, _)| to)
    }
}
