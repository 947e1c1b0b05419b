//! Who is in a group.
//!
//! A change of membership is a log entry that holds the whole new list, and takes effect when it is
//! applied. Voters only ever change by Raft's joint consensus, so a group of six needs four
//! acknowledgements before, during and after a change.

use raft::RawNode;
use raft::eraftpb::{
    ConfChangeSingle, ConfChangeTransition, ConfChangeType, ConfChangeV2, ConfState,
};
use serde::{Deserialize, Serialize};

use crate::MemberId;
use crate::journal::Journal;

/// A node with one particular data folder. A node that comes back with an empty folder is another
/// voter, so it can never break a promise that it has forgotten.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Voter(pub(crate) u64);

impl std::fmt::Debug for Voter {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}/{:x}", self.member().0, self.incarnation())
    }
}

impl Voter {
    /// The incarnation of a seat that waits for a node to fill it.
    const NOBODY: u32 = 1;

    pub(crate) fn new(member: MemberId, incarnation: u32) -> Voter {
        Voter(member.0 << 32 | u64::from(incarnation))
    }

    pub(crate) fn draw(member: MemberId, random: &mut fastrand::Rng) -> Voter {
        Voter::new(member, random.u32(Voter::NOBODY + 1..))
    }

    pub(crate) fn vacant(member: MemberId) -> Voter {
        Voter::new(member, Voter::NOBODY)
    }

    pub fn member(self) -> MemberId {
        MemberId(self.0 >> 32)
    }

    pub(crate) fn incarnation(self) -> u32 {
        self.0 as u32
    }
}

impl From<u64> for Voter {
    fn from(number: u64) -> Voter {
        Voter(number)
    }
}

impl From<Voter> for u64 {
    fn from(voter: Voter) -> u64 {
        voter.0
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Membership {
    /// How many times the group has been rescued from the loss of its quorum.
    pub epoch: u32,
    /// The entry that set it, or zero for the founders.
    pub index: u64,
    pub voters: Vec<Voter>,
    /// While voters are changing, the old ones. A quorum of each list is then needed.
    pub outgoing: Vec<Voter>,
    pub learners: Vec<Voter>,
    /// Seats that a rescue has yet to fill. The group serves nothing while there are any.
    pub vacancies: Vec<MemberId>,
}

pub(crate) fn quorum_of(voters: usize) -> usize {
    voters / 2 + 1
}

impl Membership {
    pub fn founded_by(voters: Vec<Voter>) -> Membership {
        Membership { voters, ..Membership::default() }
    }

    /// Later memberships have higher versions.
    pub fn version(&self) -> (u32, u64) {
        (self.epoch, self.index)
    }

    /// Everyone, once each.
    pub fn all(&self) -> impl Iterator<Item = Voter> {
        let leaving = self.outgoing.iter().filter(|voter| !self.voters.contains(voter));
        self.voters.iter().chain(leaving).chain(&self.learners).copied()
    }

    pub fn contains(&self, voter: Voter) -> bool {
        self.all().any(|member| member == voter)
    }

    pub fn may_vote(&self, voter: Voter) -> bool {
        self.voters.contains(&voter) || self.outgoing.contains(&voter)
    }

    /// The list of voters, and that of the outgoing ones if there is one.
    pub fn electorates(&self) -> impl Iterator<Item = &[Voter]> {
        [&self.voters[..], &self.outgoing].into_iter().filter(|voters| !voters.is_empty())
    }

    pub fn has_quorum(&self, is_there: impl Fn(Voter) -> bool) -> bool {
        self.electorates().all(|voters| {
            voters.iter().filter(|voter| is_there(**voter)).count() >= quorum_of(voters.len())
        })
    }

    /// Whether Raft would take it.
    pub fn is_sound(&self) -> bool {
        let mut all: Vec<_> = self.all().collect();
        all.sort_unstable();
        !self.voters.is_empty() && all[0].0 != 0 && all.windows(2).all(|pair| pair[0] != pair[1])
    }

    pub fn to_raft(&self) -> ConfState {
        let ids = |voters: &[Voter]| voters.iter().map(|voter| voter.0).collect();
        ConfState {
            voters: ids(&self.voters),
            voters_outgoing: ids(&self.outgoing),
            learners: ids(&self.learners),
            ..ConfState::default()
        }
    }

    /// Takes Raft from whatever it has to this. For a leader, which has seen every membership
    /// before this one, no step on the way has a quorum other than the old or the new.
    pub fn impose_on(&self, raft: &mut RawNode<Journal>) {
        let leave = |raft: &mut RawNode<Journal>| {
            raft.apply_conf_change(&ConfChangeV2::default()).expect("it is joint");
        };
        if !raft.raft.prs().conf().to_conf_state().voters_outgoing.is_empty() {
            leave(raft);
        }
        if !self.outgoing.is_empty() {
            enter_joint(raft, &self.outgoing, &[], false);
            leave(raft);
        }
        enter_joint(raft, &self.voters, &self.learners, true);
        if self.outgoing.is_empty() {
            leave(raft);
        }
    }
}

fn enter_joint(raft: &mut RawNode<Journal>, voters: &[Voter], learners: &[Voter], is_final: bool) {
    let current = raft.raft.prs().conf().to_conf_state();
    // A learner that is about to be promoted must keep its progress.
    let present = current.voters.iter().chain(current.learners.iter().filter(|_| is_final));
    let gone =
        present.map(|id| Voter(*id)).filter(|it| !voters.contains(it) && !learners.contains(it));
    let changes = (voters.iter().map(|voter| (*voter, ConfChangeType::AddNode)))
        .chain(learners.iter().map(|voter| (*voter, ConfChangeType::AddLearnerNode)))
        .chain(gone.map(|voter| (voter, ConfChangeType::RemoveNode)))
        .map(|(voter, change_type)| ConfChangeSingle {
            change_type,
            node_id: voter.0,
            ..Default::default()
        });
    let transition = ConfChangeTransition::Explicit;
    let change = ConfChangeV2 { transition, changes: changes.collect(), ..Default::default() };
    raft.apply_conf_change(&change).expect("a sound membership can be reached from any other");
}
