//! Starting from what the disk holds.
//!
//! The log is the truth. For each group it records the vote, which entries it has, which slot of
//! the store is current, and the index at which that slot was last sealed. A store that disagrees
//! has lost something. It is then set aside whole, and the groups that needed it go on with a log
//! but no state until a snapshot arrives. If one of them has no peers, the node refuses to start.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::journal::{Journal, SharedLog, read_exactly};
use crate::node::Node;
use crate::replica::Replica;
use crate::state::State;
use crate::wire::Position;
use crate::{Fault, Group, GroupId, Slot};

/// Few enough to bound memory even if every entry is large.
const ENTRIES_PER_READ: u64 = 16;

/// What the log keeps for a group besides its entries.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Saved {
    pub term: u64,
    pub vote: u64,
    pub commit: u64,
    pub floor: Position,
    pub last: u64,
    pub generation: u32,
    /// The state was lost, and only a snapshot can bring it back.
    pub is_hollow: bool,
    pub checkpoint: u64,
    pub whole_at: u64,
}

impl Saved {
    fn load(log: &SharedLog, group: GroupId) -> Result<Saved, Fault> {
        let Some(bytes) = log.borrow().state(group)? else { return Ok(Saved::default()) };
        let saved = postcard::from_bytes::<Saved>(&bytes).ok();
        saved
            .filter(|saved| (saved.floor.index..=saved.last).contains(&saved.commit))
            .ok_or_else(|| Fault::DamagedLog(format!("group {}'s record is malformed", group.0)))
    }

    fn needs_store(&self) -> bool {
        !self.is_hollow && self.checkpoint > 0
    }
}

pub(crate) fn recover(
    groups: Vec<Group>,
    log: &SharedLog,
    node: &mut Node,
) -> Result<BTreeMap<GroupId, Replica>, Fault> {
    let load = |group: Group| Ok((Saved::load(log, group.id)?, group));
    let mut groups = groups.into_iter().map(load).collect::<Result<Vec<_>, Fault>>()?;
    let slots = match check_store(&groups, node) {
        Err(Fault::DamagedStore(why)) => {
            give_up_store(&why, &mut groups, node)?;
            BTreeMap::new()
        }
        other => other?,
    };
    let mut replicas = BTreeMap::new();
    for (saved, group) in groups {
        let slot = Slot { group: group.id, generation: saved.generation };
        let mut state = (!saved.is_hollow)
            .then(|| State::new(slot, saved.checkpoint, saved.whole_at, slots.contains_key(&slot)));
        let journal = replay(&saved, group.id, state.as_mut(), log, node)?;
        let others = slots.keys().filter(|other| other.group == group.id);
        let others = others.filter(|other| saved.is_hollow || **other != slot);
        node.stale_slots.extend(others.clone());
        let generation = others.map(|other| other.generation).fold(saved.generation, u32::max);
        replicas.insert(group.id, Replica::new(group, journal, state, generation, node)?);
    }
    Ok(replicas)
}

/// The store's slots, if each that the log relies on is sealed as far as the log says.
fn check_store(groups: &[(Saved, Group)], node: &Node) -> Result<BTreeMap<Slot, u64>, Fault> {
    let slots = node.store.slots()?;
    for (saved, group) in groups.iter().filter(|(saved, _)| !saved.is_hollow) {
        let slot = Slot { group: group.id, generation: saved.generation };
        let (sealed, group) = (slots.get(&slot).copied().unwrap_or(0), group.id.0);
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

fn give_up_store(why: &str, groups: &mut [(Saved, Group)], node: &mut Node) -> Result<(), Fault> {
    if groups.iter().any(|(saved, group)| saved.needs_store() && group.members.len() == 1) {
        return Err(Fault::DamagedStore(format!(
            "{why}. There is no other replica to rebuild it from: restore the data folder from a copy"
        )));
    }
    tracing::error!("the store is damaged, so it is set aside and will be rebuilt: {why}");
    node.store.discard()?;
    for (saved, _) in groups {
        saved.is_hollow |= saved.needs_store();
    }
    Ok(())
}

/// Reads every entry that the group keeps, which checks them, and applies the committed ones.
fn replay(
    saved: &Saved,
    group: GroupId,
    mut state: Option<&mut State>,
    log: &SharedLog,
    node: &Node,
) -> Result<Journal, Fault> {
    let mut journal = Journal::new(group, log.clone(), saved.floor);
    journal.hard_state.term = saved.term;
    journal.hard_state.vote = saved.vote;
    journal.hard_state.commit = saved.commit;
    while journal.last() < saved.last {
        let low = journal.last() + 1;
        for entry in read_exactly(log, group, low, (low + ENTRIES_PER_READ).min(saved.last + 1))? {
            if let Some(state) = state.as_mut().filter(|_| entry.index <= saved.commit) {
                state.apply(&entry, &*node.store)?;
            }
            journal.append(entry);
        }
        journal.take_unwritten();
        journal.evict(saved.commit);
    }
    Ok(journal)
}
