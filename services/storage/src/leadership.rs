//! One term as the leader of one group, from its first request to its handover.

use std::time::Duration;

use sextant_calls::{Caller, ReplyTo};
use sextant_protocol::{Load, NodeId, PartitionId, PartitionRequest, Refusal};
use sextant_replication::{GroupId, Replicas, RollCall, Round, View};

use crate::Result;
use crate::answers::Answers;
use crate::catalog::Catalog;
use crate::partition::Partition;
use crate::partition::cradle::{self, Range};
use crate::turn::Turn;

/// With this many answers waiting for a quorum, requests are refused.
const MAX_ANSWERS: usize = 32_768;

/// A handover goes ahead after this long, even if that leaves some outcomes unknown.
const WIND_DOWN_LIMIT: Duration = Duration::from_secs(2);

pub(crate) struct Leadership {
    group: GroupId,
    term: u64,
    /// Unlike the term, it also changes when a failed handover brings this node back.
    tenure: u64,
    caller: Caller,
    role: Role,
    answers: Answers,
    settled: Round,
    stage: Stage,
}

enum Role {
    Catalog(Box<Catalog>),
    Partition(Box<Partition>),
    /// A split is filling it.
    Unborn,
}

/// A handover must leave no request with an unknown outcome, so the leader goes quiet first.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Serving,
    /// Some answers wait for other requests, as a blind write's does for an older transaction. Only
    /// requests that would add to those are turned away.
    WindingDown {
        until: Duration,
    },
    /// Every request is turned away, and the last answers wait for their quorum.
    Closed {
        until: Duration,
    },
    HandedOver,
}

impl Leadership {
    pub fn begin(
        replicas: &mut Replicas,
        caller: &Caller,
        group: GroupId,
        term: u64,
        tenure: u64,
    ) -> Result<Option<Leadership>> {
        let Some(log) = replicas.leader(group, term) else { return Ok(None) };
        let role = Role::load(&log.view(), caller, PartitionId(group.0), tenure)?;
        Ok(Some(Leadership {
            group,
            term,
            tenure,
            caller: caller.clone(),
            role,
            answers: Answers::default(),
            settled: Round::default(),
            stage: Stage::Serving,
        }))
    }

    /// None once the term is over, although the notice of that has yet to come.
    fn act<'a>(&'a mut self, replicas: &'a mut Replicas) -> Option<(&'a mut Role, Turn<'a>)> {
        let log = replicas.leader(self.group, self.term)?;
        Some((&mut self.role, Turn { log, caller: &self.caller, answers: &mut self.answers }))
    }

    pub fn serve(
        &mut self,
        replicas: &mut Replicas,
        request: PartitionRequest,
        last_hash: Option<u32>,
        to: ReplyTo,
        deadline: Duration,
    ) -> Result<()> {
        let (id, tenure) = (PartitionId(self.group.0), self.tenure);
        let winding_down = self.stage != Stage::Serving;
        let refusal = if !self.is_serving() {
            Refusal::Elsewhere
        } else if self.answers.len() >= MAX_ANSWERS {
            Refusal::Overloaded
        } else {
            match (self.act(replicas), request) {
                (Some((Role::Catalog(catalog), mut turn)), PartitionRequest::Catalog(request)) => {
                    return catalog.serve(&mut turn, request, to, deadline, winding_down);
                }
                (Some((role, mut turn)), PartitionRequest::Fill(fill)) => {
                    if cradle::fill(&mut turn, id, &fill, to)? {
                        *role = Role::load(&turn.log.view(), turn.caller, id, tenure)?;
                    }
                    return Ok(());
                }
                // Only the catalog, which is waiting for that very change, may be out of date.
                (Some((Role::Partition(partition), _)), request)
                    if last_hash != Some(partition.last_hash())
                        && !matches!(request, PartitionRequest::Split(_)) =>
                {
                    Refusal::Moved
                }
                (Some((Role::Partition(partition), mut turn)), request) => {
                    return partition.serve(&mut turn, request, to, deadline, winding_down);
                }
                _ => Refusal::Elsewhere,
            }
        };
        self.caller.reply(to, Err(refusal));
        Ok(())
    }

    /// The link to `peer` broke.
    pub fn forsake(&mut self, replicas: &mut Replicas, peer: NodeId) -> Result<()> {
        match self.act(replicas) {
            Some((Role::Partition(partition), mut turn)) => partition.forsake(&mut turn, peer),
            _ => Ok(()),
        }
    }

    /// Takes on a caller with a newer layout.
    pub fn reroute(&mut self, replicas: &mut Replicas, caller: &Caller) {
        self.caller = caller.clone();
        if let Some((Role::Partition(partition), mut turn)) = self.act(replicas) {
            partition.reroute(&mut turn);
        }
    }

    /// Stages what is left to stage before the batch is proposed.
    pub fn work(&mut self, replicas: &mut Replicas, chores: bool) -> Result<()> {
        let chores = chores && self.is_serving();
        match self.act(replicas) {
            Some((Role::Catalog(catalog), mut turn)) => catalog.work(&mut turn, chores),
            Some((Role::Partition(partition), mut turn)) => partition.work(&mut turn, chores),
            _ => Ok(()),
        }
    }

    pub fn settle(&mut self, round: Round) {
        self.settled = round;
        self.answers.after_round.send_through(&self.caller, round);
    }

    pub fn confirm(&mut self, roll_call: RollCall) {
        self.answers.after_roll_call.send_through(&self.caller, roll_call);
    }

    /// Sends the answers that were waiting for more than a quorum, and moves a handover on.
    pub fn answer(&mut self, replicas: &mut Replicas) {
        if let Role::Partition(partition) = &mut self.role {
            partition.answer_blind_writes(&self.caller, self.settled);
            partition.deliver(&self.caller, self.settled);
        }
        let now = self.caller.now();
        if let Stage::WindingDown { until } = self.stage
            && (now >= until || !self.role.owes_answers())
        {
            self.role.abandon(&self.caller);
            self.stage = Stage::Closed { until };
        }
        if let Stage::Closed { until } = self.stage
            && (now >= until || self.answers.is_empty())
        {
            replicas.hand_over(self.group);
            self.stage = Stage::HandedOver;
        }
    }

    pub fn wind_down(&mut self) {
        if self.stage == Stage::Serving {
            self.stage = Stage::WindingDown { until: self.caller.now() + WIND_DOWN_LIMIT };
        }
    }

    pub fn end(mut self) {
        self.role.abandon(&self.caller);
        self.answers.abandon(&self.caller);
    }

    pub fn term(&self) -> u64 {
        self.term
    }

    pub fn is_serving(&self) -> bool {
        matches!(self.stage, Stage::Serving | Stage::WindingDown { .. })
    }

    pub fn is_quiet(&self) -> bool {
        self.answers.is_empty() && !self.role.owes_answers()
    }

    /// Marks, committed transactions that are not complete, and the load.
    pub fn backlog(&self) -> (u64, u64, Load) {
        match &self.role {
            Role::Catalog(_) | Role::Unborn => Default::default(),
            Role::Partition(partition) => partition.backlog(),
        }
    }

    pub fn oldest_mark(&self) -> Option<Duration> {
        match &self.role {
            Role::Catalog(_) | Role::Unborn => None,
            Role::Partition(partition) => partition.oldest_mark(),
        }
    }
}

impl Role {
    fn load(view: &View<'_>, caller: &Caller, id: PartitionId, tenure: u64) -> Result<Role> {
        if id == PartitionId::CATALOG {
            return Ok(Role::Catalog(Box::new(Catalog::load(view, caller)?)));
        }
        Ok(match Range::load(view, caller, id)? {
            Range::Filling { .. } => Role::Unborn,
            Range::Owned { hashes, .. } => {
                Role::Partition(Box::new(Partition::load(view, caller, id, hashes, tenure)?))
            }
        })
    }

    /// Whether a request has run that could not safely be sent again, and is still unanswered.
    fn owes_answers(&self) -> bool {
        match self {
            Role::Catalog(catalog) => catalog.owes_answers(),
            Role::Partition(partition) => partition.owes_answers(),
            Role::Unborn => false,
        }
    }

    fn abandon(&mut self, caller: &Caller) {
        match self {
            Role::Catalog(catalog) => catalog.abandon(caller),
            Role::Partition(partition) => partition.abandon(caller),
            Role::Unborn => {}
        }
    }
}
