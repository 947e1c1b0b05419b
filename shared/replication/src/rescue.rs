//! Bringing back a group that has lost its quorum for good.
//!
//! An acknowledged write is on four of six replicas, so any three hold it between them, and the one
//! whose log is furthest ahead holds them all. A rescue is driven from outside, in three steps:
//!
//! 1. Ask every node what it holds, and assess each group.
//! 2. *Freeze* the survivors in a new epoch. Every message names its epoch, so from then on the
//!    lost members cannot reach them, and are too few for a quorum among themselves. If they
//!    return, they are told to delete what they hold.
//! 3. Assess what the frozen ones hold, and *appoint* the best as the only voter.
//!
//! That one then fills the other seats as any leader would, and serves nothing until a quorum of
//! the original size is back. A rescue that is interrupted is simply begun again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::groups::Groups;
use crate::membership::{Membership, quorum_of};
use crate::wire::{MAX_NUMBER, Position};
use crate::{Fault, GroupId, MemberId, Voter};

/// Routers follow the leader with the highest term, so leave the lost members' terms well behind.
const TERM_LEAP: u64 = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    group: GroupId,
    epoch: u32,
    action: Action,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Action {
    Freeze,
    Appoint {
        term: u64,
    },
    /// For a survivor whose log cannot be reconciled with the appointed one's.
    Forget,
}

/// What one node holds of one group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Holding {
    pub(crate) group: GroupId,
    pub(crate) holder: Voter,
    pub(crate) epoch: u32,
    pub(crate) term: u64,
    pub(crate) last: Position,
    pub(crate) has_state: bool,
    pub(crate) is_serving: bool,
    /// The one in force, and then any in entries that are not applied.
    pub(crate) memberships: Vec<Membership>,
}

/// What to tell which nodes. Those that are not named are only asked for their reports.
pub type Orders = BTreeMap<MemberId, Vec<Order>>;

/// A node's answer to some orders, or to none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// False if an order did not fit, as when another rescue has come between.
    has_obeyed: bool,
    holdings: Vec<Holding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Serving,
    /// It will serve without help, once it has elected a leader or filled its seats.
    Healing,
    /// It needs a rescue, which will keep every acknowledged write.
    Rescuable,
    /// A rescue would lose any write that none of the survivors had been sent yet.
    Doubtful,
    /// No survivor has its data.
    Lost,
}

#[derive(Debug)]
pub struct Assessment {
    pub group: GroupId,
    pub condition: Condition,
    /// The best first.
    survivors: Vec<Holding>,
}

impl Holding {
    fn progress(&self) -> (Option<u32>, u64, u64) {
        (self.memberships.first().map(|it| it.epoch), self.last.term, self.last.index)
    }
}

/// Rescues every group that needs it, and returns how each group that some node holds was found.
/// If one is `Doubtful` or `Lost`, it changes nothing unless it `accepts_loss`.
///
/// `ask` hands orders to every node in reach, and returns the reports that came back. Orders may
/// get lost, so the work is done only when a later call finds nothing left to do.
pub async fn attempt(
    accepts_loss: bool,
    ask: impl AsyncFn(Orders) -> Vec<Report>,
) -> Vec<Assessment> {
    let may_rescue = |it: &&Assessment| match it.condition {
        Condition::Rescuable => true,
        Condition::Doubtful => accepts_loss,
        Condition::Serving | Condition::Healing | Condition::Lost => false,
    };
    let found = assess(ask(Orders::new()).await.into_iter().flat_map(|it| it.holdings));
    let needy: Vec<_> = found.iter().filter(may_rescue).collect();
    if needy.is_empty() || !accepts_loss && found.iter().any(|it| it.condition.risks_loss()) {
        return found;
    }
    let epochs: BTreeMap<_, _> = needy.iter().map(|it| (it.group, it.epoch() + 1)).collect();
    let reports = ask(by_node(needy.into_iter().flat_map(Assessment::freeze))).await;
    let holdings = reports.into_iter().filter(|it| it.has_obeyed).flat_map(|it| it.holdings);
    let frozen = assess(holdings.filter(|it| epochs.get(&it.group) == Some(&it.epoch)));
    ask(by_node(frozen.iter().filter(may_rescue).flat_map(Assessment::appoint))).await;
    found
}

fn by_node(orders: impl Iterator<Item = (MemberId, Order)>) -> Orders {
    let mut sorted = Orders::new();
    orders.for_each(|(node, order)| sorted.entry(node).or_default().push(order));
    sorted
}

impl Condition {
    pub fn risks_loss(self) -> bool {
        matches!(self, Condition::Doubtful | Condition::Lost)
    }
}

/// Judges each group that some node holds.
fn assess(holdings: impl IntoIterator<Item = Holding>) -> Vec<Assessment> {
    let mut groups: BTreeMap<GroupId, Vec<Holding>> = BTreeMap::new();
    for holding in holdings.into_iter().filter(|holding| !holding.memberships.is_empty()) {
        groups.entry(holding.group).or_default().push(holding);
    }
    let assess = |(group, mut survivors): (GroupId, Vec<Holding>)| {
        survivors.sort_by_key(|it| std::cmp::Reverse((it.has_state, it.progress(), it.holder)));
        Assessment { group, condition: condition(&survivors), survivors }
    };
    groups.into_iter().map(assess).collect()
}

fn condition(survivors: &[Holding]) -> Condition {
    let (best, membership) = (&survivors[0], &survivors[0].memberships[0]);
    let is_working =
        |voter| survivors.iter().any(|it| it.holder == voter && it.epoch == membership.epoch);
    let is_known = |voter: &&Voter| survivors.iter().any(|it| it.holder == **voter);
    // So few are unknown that every quorum has a survivor in it.
    let is_covered = |membership: &Membership| {
        let mut lists = membership.electorates();
        lists.any(|all| all.len() - all.iter().filter(is_known).count() < quorum_of(all.len()))
    };
    // A change is only proposed once the one before it is in force, so older ones no longer count.
    let latest = &best.memberships[best.memberships.len().saturating_sub(2)..];
    // A survivor that was taken in again may know of later members, though its log is still empty.
    let is_outdone = |other: &Holding| {
        other.progress() > best.progress()
            || latest.iter().all(|it| it.version() < other.memberships[0].version())
    };
    if !best.has_state {
        Condition::Lost
    } else if membership.has_quorum(is_working)
        && survivors.iter().all(|it| it.epoch <= membership.epoch)
    {
        if survivors.iter().any(|it| it.is_serving) {
            Condition::Serving
        } else {
            Condition::Healing
        }
    } else if latest.iter().all(is_covered) && !survivors.iter().any(is_outdone) {
        Condition::Rescuable
    } else {
        Condition::Doubtful
    }
}

impl Assessment {
    /// The nodes that hold a replica.
    pub fn survivors(&self) -> impl Iterator<Item = MemberId> {
        self.survivors.iter().map(|survivor| survivor.holder.member())
    }

    fn epoch(&self) -> u32 {
        self.survivors.iter().map(|survivor| survivor.epoch).max().unwrap_or(0)
    }

    fn freeze(&self) -> Vec<(MemberId, Order)> {
        let order = Order { group: self.group, epoch: self.epoch() + 1, action: Action::Freeze };
        self.survivors().map(|node| (node, order.clone())).collect()
    }

    /// For an assessment of the reports of survivors that have obeyed `freeze`.
    fn appoint(&self) -> Vec<(MemberId, Order)> {
        let (group, epoch, best) = (self.group, self.epoch(), &self.survivors[0]);
        let term = self.survivors.iter().map(|it| it.term).max().unwrap_or(0) + TERM_LEAP;
        let is_at_odds =
            |it: &&Holding| it.progress() > best.progress() || it.progress().0 < best.progress().0;
        let forgotten = self.survivors.iter().filter(is_at_odds).map(|it| (it, Action::Forget));
        let orders = forgotten.chain([(best, Action::Appoint { term })]);
        orders.map(|(to, action)| (to.holder.member(), Order { group, epoch, action })).collect()
    }
}

/// Carries out orders, and says whether all of them fitted.
pub(crate) fn obey(orders: Vec<Order>, groups: &mut Groups) -> bool {
    let mut has_obeyed = true;
    for Order { group, epoch, action } in orders {
        match (groups.get_mut(group), action) {
            (Some(replica), Action::Freeze) => has_obeyed &= replica.freeze(epoch),
            (Some(replica), Action::Appoint { term }) if replica.is_frozen_in(epoch) => {
                replica.appoint(term.min(MAX_NUMBER / 2));
            }
            (Some(replica), Action::Forget) if replica.is_frozen_in(epoch) => replica.doom(0),
            _ => has_obeyed = false,
        }
    }
    has_obeyed
}

pub(crate) fn report(has_obeyed: bool, groups: &Groups) -> Result<Report, Fault> {
    let holdings = groups.iter().map(|replica| replica.holding()).collect::<Result<_, _>>()?;
    Ok(Report { has_obeyed, holdings })
}
