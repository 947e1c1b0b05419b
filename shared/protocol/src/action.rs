//! One step on one item, and what came of it. Plain operations, batches and transactions are all
//! lists of these.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sextant_expression::{Condition, Update};
use sextant_item::{Item, ItemKey, PackedItem};

/// Shared, because a sender keeps them in case it has to send them again.
pub type Actions = Vec<Arc<Action>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Action {
    /// It begins with the table's id.
    pub key: ItemKey,
    /// The version of the table that the request was checked against.
    pub table_version: u64,
    pub effect: Effect,
    pub condition: Option<Condition>,
    pub returns: Returns,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Effect {
    /// Answers with the item in [`Done::old`].
    Get,
    /// Only evaluates the condition.
    Check,
    Put(PackedItem),
    /// Starts from `key`, the key attributes alone, when the item is absent.
    Update {
        key: Item,
        update: Update,
    },
    Delete,
}

impl Effect {
    pub fn writes(&self) -> bool {
        !matches!(self, Effect::Get | Effect::Check)
    }
}

/// What the answer must carry. All but `old_on_failure` keep a write from being blind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Returns {
    pub old: bool,
    pub new: bool,
    pub old_on_failure: bool,
    /// The sizes from which consumed capacity is worked out.
    pub sizes: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ActionResult {
    /// The action was fine. It took effect only if all others of its transaction were fine too.
    Done(Done),
    ConditionFailed {
        old: Option<PackedItem>,
    },
    /// The update cannot be applied to the stored item. This is DynamoDB's text for the reason.
    Invalid(String),
    /// Another transaction had the item for too long, or at all under `--on-conflict cancel`.
    Conflict,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Done {
    pub old: Option<PackedItem>,
    pub new: Option<PackedItem>,
    /// Zero for an absent item. Both are filled in only under [`Returns::sizes`].
    pub old_bytes: u32,
    pub new_bytes: u32,
}

impl ActionResult {
    pub fn is_done(&self) -> bool {
        matches!(self, ActionResult::Done(_))
    }
}
