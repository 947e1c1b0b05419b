//! One step on one item, on its way from a request to an [`Action`].
//!
//! A [`Step`] has passed every check that needs no table. Checking it against its table gives its
//! key, and it then splits into the action that is sent and the [`Target`] that the reply is
//! written from. Plain operations, batches, transactions and PartiQL all go this way.

use std::sync::Arc;

use sextant_expression::{Change, Condition, Term, Update};
use sextant_item::{IndexScope, Invalid, Item, ItemKey, MAX_ITEM_BYTES, PackedItem, Table, json};
use sextant_protocol::{Action, ActionResult, Done, Effect, Operation, Outcome, Returns};

use super::arn::TableRef;
use super::call::{Call, unexpected};
use super::capacity::Meter;
use crate::access::Access;
use crate::error::{ApiError, ApiResult};

pub const CONDITION_FAILED: &str = "The conditional request failed";
pub const CONFLICT: &str = "Transaction is ongoing for the item";

pub struct Step<'a> {
    pub table: TableRef<'a>,
    /// The whole item of a Put, or else the key.
    pub attributes: Item,
    pub effect: Effect,
    pub condition: Option<Condition>,
    pub returns: Returns,
}

/// The item that an action was sent to.
pub struct Target<'a> {
    pub named: TableRef<'a>,
    pub table: Arc<Table>,
    /// The key attributes, and for a Put all others too.
    pub attributes: Item,
    pub writes: bool,
}

impl<'a> Step<'a> {
    /// A Get, a Check or a Delete.
    pub fn keyed(table: TableRef<'a>, key: Item, effect: Effect) -> Step<'a> {
        Step { table, attributes: key, effect, condition: None, returns: Returns::default() }
    }

    pub fn put(table: TableRef<'a>, item: Item) -> ApiResult<Step<'a>> {
        if item.size() > MAX_ITEM_BYTES {
            return Err(Invalid::too_large().into());
        }
        let effect = Effect::Put(item.pack());
        Ok(Step::keyed(table, item, effect))
    }

    pub fn update(table: TableRef<'a>, key: Item, update: Update) -> Step<'a> {
        Step::keyed(table, key.clone(), Effect::Update { key, update })
    }

    pub fn access(&self) -> Access {
        if self.effect.writes() { Access::Write } else { Access::Read }
    }

    /// Checks the step against its table.
    pub fn key(&self, table: &Table) -> Result<ItemKey, Invalid> {
        match &self.effect {
            Effect::Put(_) => {
                let key = table.key_of_item(&self.attributes)?;
                table.check_index_keys(&self.attributes).map(|()| key)
            }
            Effect::Update { update, .. } => {
                let key = table.key_of(&self.attributes)?;
                update.check_key(&table.key)?;
                check_assigned_index_keys(update, table).map(|()| key)
            }
            Effect::Get | Effect::Check | Effect::Delete => table.key_of(&self.attributes),
        }
    }

    pub fn split(self, table: Arc<Table>, key: ItemKey, meter: &Meter) -> (Action, Target<'a>) {
        let Step { table: named, attributes, effect, condition, returns } = self;
        let returns = meter.widen(returns, &table, &effect);
        let (table_version, writes) = (table.version, effect.writes());
        let action = Action { key, table_version, effect, condition, returns };
        (action, Target { named, table, attributes, writes })
    }
}

/// A constant that no index can take is refused even if the condition would fail. The partition
/// checks the values that are computed.
fn check_assigned_index_keys(update: &Update, table: &Table) -> Result<(), Invalid> {
    let indexed = |name: &str| table.indexes.iter().any(|index| index.key.has(name));
    let assigned = update.actions.iter().filter_map(|(path, change)| {
        let Change::Set(terms) = change else { return None };
        let [Term::Constant(constant)] = terms[..] else { return None };
        let value = update
            .constants
            .get(constant)
            .filter(|_| path.rest.is_empty() && indexed(&path.attribute))?;
        Some((path.attribute.as_str(), value.clone()))
    });
    table.check_updated_index_keys(&assigned.collect(), |_| true)
}

impl Target<'_> {
    /// The partition key, if the step wrote to a table with local indexes.
    pub fn item_collection(&self) -> Option<Item> {
        let Table { indexes, key, .. } = &*self.table;
        let local = indexes.iter().any(|index| index.scope == IndexScope::Local);
        let name = key.hash.first().filter(|_| local && self.writes)?.name.as_str();
        Some([(name, self.attributes.get(name)?.clone())].into_iter().collect())
    }
}

impl Call<'_> {
    /// Refuses the whole request if the caller may not take one of its steps.
    pub fn authorize_all<'s>(
        &self,
        steps: impl IntoIterator<Item = &'s Step<'s>>,
    ) -> ApiResult<()> {
        steps.into_iter().try_for_each(|step| self.authorize(step.access(), step.table.name()))
    }

    /// Runs a step by itself. `consistent` matters only to a Get.
    pub async fn run_step<'s>(
        &mut self,
        step: Step<'s>,
        consistent: bool,
        meter: &Meter,
    ) -> ApiResult<(Target<'s>, Done)> {
        let table = self.table(step.access(), step.table.name()).await?;
        let key = step.key(&table)?;
        let (action, target) = step.split(table, key, meter);
        match self.run(Operation::Single { action, consistent }).await? {
            Outcome::Single(result) => Ok((target, done(result)?)),
            _ => Err(unexpected()),
        }
    }
}

pub fn has_duplicates<'k>(keys: impl Iterator<Item = &'k ItemKey>) -> bool {
    let mut keys: Vec<&ItemKey> = keys.collect();
    keys.sort_unstable();
    keys.windows(2).any(|pair| pair[0] == pair[1])
}

/// The result of an action that was no part of a cancelled transaction.
pub fn done(result: ActionResult) -> ApiResult<Done> {
    match result {
        ActionResult::Done(done) => Ok(done),
        ActionResult::ConditionFailed { old } => Err(condition_failed(old.as_ref())?),
        ActionResult::Invalid(reason) => Err(ApiError::validation(reason)),
        ActionResult::Conflict => Err(ApiError::transaction_conflict(CONFLICT)),
    }
}

fn condition_failed(old: Option<&PackedItem>) -> ApiResult<ApiError> {
    let error = ApiError::condition_failed(CONDITION_FAILED);
    let Some(old) = old else { return Ok(error) };
    let mut item = Vec::new();
    json::write_packed(&mut item, old)?;
    Ok(error.with_detail("Item", item))
}
