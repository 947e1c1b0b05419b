//! A request for items, in the terms that the rules speak of.

use std::sync::Arc;
use std::time::Duration;

use sextant_calls::ReplyTo;
use sextant_item::ItemKey;
use sextant_protocol::{
    Action, Actions, Effect, Failure, LedgerKey, LocalKind, OnConflict, Timestamp,
};

use super::Partition;
use super::lanes::Access;

pub(super) struct Operation {
    pub kind: Kind,
    /// A local operation gets its own on arrival.
    pub timestamp: Timestamp,
    pub steps: Vec<Step>,
    pub to: ReplyTo,
    pub arrived: Duration,
    pub deadline: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Local(LocalKind),
    Prepare(LedgerKey),
    Hold,
}

pub(super) struct Step {
    pub action: Arc<Action>,
    pub access: Access,
    /// A younger blind write to the item had been applied when this one arrived.
    pub superseded: bool,
    /// Its table can be restored to a point in time, so its timestamp should tell the time.
    pub is_timed: bool,
}

impl Step {
    pub fn key(&self) -> &ItemKey {
        &self.action.key
    }
}

impl Operation {
    pub fn writes(&self) -> bool {
        self.steps.iter().any(|step| step.access.writes())
    }

    pub fn is_blind_single(&self) -> bool {
        matches!(self.kind, Kind::Local(_)) && self.blind_keys().next().is_some()
    }

    pub fn is_plain_read(&self) -> bool {
        self.kind == Kind::Local(LocalKind::Plain) && !self.writes()
    }

    /// Unlike a transaction of checks, which leaves a mark or a record in the ledger.
    pub fn only_reads(&self) -> bool {
        self.is_plain_read()
            || matches!(self.kind, Kind::Hold | Kind::Local(LocalKind::ReadTransaction))
    }

    pub fn blind_keys(&self) -> impl Iterator<Item = &ItemKey> {
        self.steps.iter().filter(|step| step.access == Access::Blind).map(Step::key)
    }
}

impl Partition {
    /// Checks each action's table, and judges once and for all whether its write is blind.
    pub(super) fn steps(&self, kind: Kind, actions: Actions) -> Result<Vec<Step>, Failure> {
        let cancels = self.on_conflict == OnConflict::Cancel;
        let may_be_blind = match kind {
            Kind::Prepare(_) => !cancels,
            Kind::Local(LocalKind::Plain) => !cancels && actions.len() == 1,
            Kind::Local(_) | Kind::Hold => false,
        };
        let step = |action: Arc<Action>| {
            let table = self.tables.current(action.key.table(), action.table_version)?;
            let returns = action.returns;
            let needs_old =
                action.condition.is_some() || returns.old || returns.new || returns.sizes;
            let access = match action.effect {
                Effect::Check if cancels => Access::SoleCheck,
                Effect::Get | Effect::Check => Access::Read,
                Effect::Put(_) | Effect::Delete
                    if may_be_blind && !needs_old && !self.tables.keeps_history(table) =>
                {
                    Access::Blind
                }
                _ => Access::Write,
            };
            Ok(Step { action, access, superseded: false, is_timed: table.recovery.is_some() })
        };
        actions.into_iter().map(step).collect()
    }
}
