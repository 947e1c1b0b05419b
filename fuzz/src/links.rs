//! What one process receives from another.

use std::time::Duration;

use bytes::Bytes;
use sextant_replication::{
    Change, Disk, Entry, Fault, Group, GroupId, Log, MemberId, Output, Replicas, Settings, Writing,
};
use sextant_transport::{decode, encode};

/// The body of a frame. A message that is decoded survives being sent on.
pub fn frames(input: &[u8]) -> bool {
    let _ = decode(&mut &input[..]);
    let frame = [&(input.len() as u32).to_le_bytes(), input].concat();
    let Ok(Some(message)) = decode(&mut &frame[..]) else { return false };
    let mut again = Vec::new();
    encode(&message, &mut again).unwrap();
    assert_eq!(decode(&mut &again[..]).unwrap(), Some(message));
    true
}

/// A log that claims to be durable, as a group of several members requires, and starts empty.
struct BlankLog;

impl Log for BlankLog {
    fn state(&self, _: GroupId) -> Result<Option<Vec<u8>>, Fault> {
        Ok(None)
    }

    fn read(&self, _: GroupId, _: u64, _: u64) -> Result<Vec<Entry>, Fault> {
        Ok(Vec::new())
    }

    fn write(&mut self, _: Vec<Change>) -> Writing {
        Box::pin(async { Ok(()) })
    }
}

/// A new member of a group of three, in touch with the others.
pub(crate) fn member(me: u64) -> Replicas {
    let members: Vec<MemberId> = (0..3).map(MemberId).collect();
    let disk = Disk { log: Box::new(BlankLog), ..Disk::in_memory() };
    let groups = vec![Group { id: GroupId(0), members: members.clone(), founders: Vec::new() }];
    let mut replicas =
        Replicas::open(MemberId(me), groups, Settings::default(), disk, 0, Duration::ZERO).unwrap();
    members.into_iter().filter(|peer| peer.0 != me).for_each(|peer| replicas.link_up(peer));
    replicas
}

pub(crate) fn turn(
    replicas: &mut Replicas,
    now: Duration,
) -> Result<Vec<(MemberId, Bytes)>, Fault> {
    let mut output = Output::default();
    replicas.turn(now, &mut output)?;
    replicas.sync()?;
    replicas.turn(now, &mut output).map(|()| output.packets)
}

/// A replication packet, which is accepted if the member that gets it answers otherwise than it
/// would without it.
pub fn packets(input: &[u8]) -> bool {
    let reaction = |packet: &[u8]| {
        let mut replicas = member(1);
        replicas.receive(MemberId(0), Bytes::copy_from_slice(packet)).ok()?;
        turn(&mut replicas, Duration::ZERO).ok()
    };
    reaction(input) != reaction(&[])
}
