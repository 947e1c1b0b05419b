//! Rule 2: when an operation may run. Until then it keeps its place on all of its items.

use sextant_protocol::{LocalKind, Refusal, Reply, Timestamp};

use super::admit::reasons;
use super::lanes::Access;
use super::operation::{Kind, Operation, Step};
use super::{Partition, items};
use crate::turn::Turn;
use crate::{Result, metrics};

impl Partition {
    pub(super) fn may_run(&self, operation: &Operation) -> bool {
        !operation.steps.iter().any(|step| self.is_blocked(step, operation.timestamp))
    }

    fn is_blocked(&self, step: &Step, timestamp: Timestamp) -> bool {
        self.lanes.get(step.key()).is_some_and(|lane| {
            // A blind write may run past the marks of writers, but not past a check or a hold.
            let passes = |rival: Access| step.access == Access::Blind && rival.writes();
            lane.rivals(step.access).any(|(_, rival)| !passes(rival))
                || lane.has_older_waiter(timestamp, step.access)
        })
    }

    pub(super) fn enqueue(&mut self, operation: Operation) {
        for step in &operation.steps {
            self.lanes.wait(step.key(), operation.timestamp, step.access);
        }
        self.waiters.insert(operation.timestamp, operation);
    }

    pub(super) fn withdraw(&mut self, timestamp: Timestamp) -> Option<Operation> {
        let operation = self.waiters.remove(&timestamp)?;
        for step in &operation.steps {
            self.lanes.leave(step.key(), timestamp);
        }
        Some(operation)
    }

    /// Runs the waiters whose turn has come, oldest first. While the log is congested they stay
    /// woken, for a later turn.
    pub(super) fn advance(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        while !turn.log.is_congested()
            && let Some(timestamp) = self.lanes.oldest_woken()
        {
            if self.waiters.get(&timestamp).is_some_and(|waiter| self.may_run(waiter))
                && let Some(operation) = self.withdraw(timestamp)
            {
                metrics::WAITING.observe((turn.caller.now() - operation.arrived).as_secs_f64());
                let stored = items::read_all(&turn.log.view(), &operation.steps)?;
                self.run(turn, operation, stored)?;
            }
        }
        Ok(())
    }

    /// Drops the waiters and holds whose time is up.
    pub(super) fn expire(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let now = turn.caller.now();
        let late = self.waiters.values().filter(|waiter| waiter.deadline <= now);
        // The youngest go first, so that each still finds what it was waiting for.
        for timestamp in late.rev().map(|waiter| waiter.timestamp).collect::<Vec<_>>() {
            match self.withdraw(timestamp) {
                Some(operation) if self.may_run(&operation) => {
                    turn.refuse(operation.to, Refusal::Overloaded);
                }
                Some(operation) => self.cancel(turn, operation)?,
                None => {}
            }
        }
        let late = self.holds.iter().filter(|(_, hold)| hold.expires <= now);
        for timestamp in late.map(|(&timestamp, _)| timestamp).collect::<Vec<_>>() {
            self.drop_hold(timestamp);
        }
        Ok(())
    }

    /// Answers an operation that has not run, and never will, with the items that stopped it.
    pub(super) fn cancel(&mut self, turn: &mut Turn<'_>, operation: Operation) -> Result<()> {
        let blocked = operation.steps.iter().map(|step| self.is_blocked(step, operation.timestamp));
        let results = reasons(blocked);
        match operation.kind {
            Kind::Local(LocalKind::WriteTransaction { .. } | LocalKind::ReadTransaction) => {
                let (_, reply) = self.conclude(turn, operation.kind, results)?;
                turn.answer(operation.to, reply);
            }
            _ => turn.bounce(operation.to, Reply::Results(results)),
        }
        Ok(())
    }
}
