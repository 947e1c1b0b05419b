//! Starting from what the disk holds.
//!
//! The log is the truth. For each group it records the vote, the members, which entries it has,
//! which slot of the store is current, and the index at which that slot was last sealed. A store
//! that disagrees has lost something. It is then set aside whole, and the groups that needed it go
//! on with a log but no state until a snapshot arrives. If one of them has no peers, the node
//! refuses to start.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::content::membership_in;
use crate::groups::{Groups, Tombstone};
use crate::journal::{Journal, read_exactly};
use crate::membership::Membership;
use crate::node::Node;
use crate::replica::Replica;
use crate::state::State;
use crate::wire::Position;
use crate::{Fault, GroupId, Slot};

/// Few enough to bound memory even if every entry is large.
const ENTRIES_PER_READ: u64 = 16;

/// What the log keeps for a group besides its entries.
#[derive(Serialize, Deserialize)]
pub(crate) enum Record {
    Held(Saved),
    Removed(Tombstone),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Saved {
    pub term: u64,
    pub vote: u64,
    pub commit: u64,
    pub floor: Position,
    pub last: u64,
    pub epoch: u32,
    pub membership: Membership,
    /// Of the current slot. `None` if there is no state, and only a snapshot can bring one.
    pub generation: Option<u32>,
    pub checkpoint: u64,
    pub whole_at: u64,
}

impl Saved {
    fn slot(&self, group: GroupId) -> Option<Slot> {
        self.generation.map(|generation| Slot { group, generation })
    }

    fn needs_store(&self) -> bool {
        self.generation.is_some() && self.checkpoint > 0
    }
}

pub(crate) fn recover(node: &mut Node) -> Result<Groups, Fault> {
    let (mut groups, mut held) = (Groups::default(), BTreeMap::new());
    for &group in node.roster.groups() {
        let bytes = node.log.borrow().state(group)?.unwrap_or_default();
        match postcard::from_bytes(&bytes) {
            Ok(Record::Held(saved)) if (saved.floor.index..=saved.last).contains(&saved.commit) => {
                held.insert(group, saved);
            }
            Ok(Record::Removed(tombstone)) => drop(groups.tombstones.insert(group, tombstone)),
            _ => return Err(Fault::DamagedLog(format!("group {}'s record is malformed", group.0))),
        }
    }
    let slots = match check_store(&held, node) {
        Err(Fault::DamagedStore(why)) => {
            give_up_store(&why, &mut held, node)?;
            BTreeMap::new()
        }
        other => other?,
    };
    let current: Vec<_> = held.iter().filter_map(|(group, saved)| saved.slot(*group)).collect();
    node.generation = slots.keys().chain(&current).map(|slot| slot.generation).max().unwrap_or(0);
    node.stale_slots.extend(slots.keys().filter(|slot| current.binary_search(slot).is_err()));
    for (group, saved) in held {
        let is_stored = saved.slot(group).is_some_and(|slot| slots.contains_key(&slot));
        groups.insert(revive(group, saved, is_stored, node)?);
    }
    Ok(groups)
}

/// The store's slots, if each that the log relies on is sealed as far as the log says.
fn check_store(held: &BTreeMap<GroupId, Saved>, node: &Node) -> Result<BTreeMap<Slot, u64>, Fault> {
    let slots = node.store.uncached().slots()?;
    for (group, saved) in held {
        let Some(slot) = saved.slot(*group) else { continue };
        let (sealed, group) = (slots.get(&slot).copied().unwrap_or(0), group.0);
        if sealed < saved.checkpoint {
            return Err(Fault::DamagedStore(format!(
                "it holds group {group} up to entry {sealed}, but had been synced up to entry {}",
                saved.checkpoint
            )));
        }
        if sealed > saved.last {
            return Err(Fault::DamagedLog(format!(
                "group {group} ends at entry {}, but the store has seen entry {sealed}",
                saved.last
            )));
        }
    }
    Ok(slots)
}

fn give_up_store(
    why: &str,
    held: &mut BTreeMap<GroupId, Saved>,
    node: &mut Node,
) -> Result<(), Fault> {
    if held.values().any(|saved| saved.needs_store() && saved.membership.voters.len() == 1) {
        return Err(Fault::DamagedStore(format!(
            "{why}. There is no other replica to rebuild it from: restore the data folder from a copy"
        )));
    }
    tracing::error!("the store is damaged, so it is set aside and will be rebuilt: {why}");
    node.store.discard()?;
    for saved in held.values_mut().filter(|saved| saved.needs_store()) {
        saved.generation = None;
    }
    Ok(())
}

/// Reads every entry that the group keeps, which checks them, and applies the committed ones.
pub(crate) fn revive(
    group: GroupId,
    saved: Saved,
    is_stored: bool,
    node: &Node,
) -> Result<Replica, Fault> {
    let slot = saved.slot(group);
    let mut state = slot.map(|slot| State::new(slot, saved.checkpoint, saved.whole_at, is_stored));
    let mut membership = saved.membership;
    let mut journal = Journal::new(group, node.log.clone(), saved.floor);
    journal.hard_state.term = saved.term;
    journal.hard_state.vote = saved.vote;
    journal.hard_state.commit = saved.commit;
    while journal.last() < saved.last {
        let low = journal.last() + 1;
        for entry in
            read_exactly(&node.log, group, low, (low + ENTRIES_PER_READ).min(saved.last + 1))?
        {
            if entry.index <= saved.commit {
                let later = membership_in(&entry.data, entry.index);
                membership =
                    later.filter(|it| it.version() > membership.version()).unwrap_or(membership);
                if let Some(state) = &mut state {
                    state.apply(&entry, node.store.uncached())?;
                }
            }
            journal.append(entry);
        }
        journal.take_unwritten();
        journal.evict(saved.commit);
    }
    Replica::new(group, journal, state, membership, saved.epoch, node)
}
