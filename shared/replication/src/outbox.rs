//! The packet that is being filled for each peer.
//!
//! Messages that may wait are kept apart from the rest. If they rode along with every answer, each
//! would draw an answer of its own, and none would ever wait.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use crate::wire::{Message, VERSION, append};
use crate::{GroupId, MemberId};

/// Beyond this, waiting for more saves nothing.
const FULL_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(crate) struct Outbox {
    queues: BTreeMap<MemberId, Queue>,
}

#[derive(Default)]
struct Queue {
    ready: Vec<u8>,
    waiting: Vec<u8>,
    due: Option<Duration>,
}

fn push(packet: &mut Vec<u8>, group: GroupId, message: &Message) {
    if packet.is_empty() {
        packet.reserve(256);
        packet.push(VERSION);
    }
    append(packet, &(group.0, message));
}

impl Outbox {
    /// With the next flush.
    pub fn send(&mut self, to: MemberId, group: GroupId, message: &Message) {
        push(&mut self.queues.entry(to).or_default().ready, group, message);
    }

    /// No later than `due`, and in order with all else that is sent this way.
    pub fn send_by(&mut self, due: Duration, to: MemberId, group: GroupId, message: &Message) {
        let queue = self.queues.entry(to).or_default();
        push(&mut queue.waiting, group, message);
        queue.due = Some(queue.due.map_or(due, |earlier| earlier.min(due)));
    }

    pub fn due(&self) -> Option<Duration> {
        self.queues.values().filter_map(|queue| queue.due).min()
    }

    pub fn flush(&mut self, now: Duration, packets: &mut Vec<(MemberId, Bytes)>) {
        for (to, queue) in &mut self.queues {
            let mut packet = std::mem::take(&mut queue.ready);
            if queue.due.take_if(|due| *due <= now || queue.waiting.len() >= FULL_BYTES).is_some() {
                let answers = std::mem::replace(&mut packet, std::mem::take(&mut queue.waiting));
                packet.extend_from_slice(answers.get(1..).unwrap_or_default());
            }
            if !packet.is_empty() {
                packets.push((*to, packet.into()));
            }
        }
    }
}
