//! Runs steps as a transaction, and words its cancellation.
//!
//! A write transaction that the catalog speaks against may be the replay of one that committed
//! before its table was changed or deleted. So it is refused only after the ledger has been asked.

use std::sync::Arc;

use sextant_item::{Invalid, ItemKey, PackedItem, Table};
use sextant_protocol::{
    Action, ActionResult, Done, Effect, Operation, Outcome, Ticket, Transaction,
};

use super::call::{Call, unexpected};
use super::capacity::{Meter, Rate};
use super::reply::Reply;
use super::step::{CONDITION_FAILED, CONFLICT, Step, Target, done, has_duplicates};
use super::ticket::ticket;
use crate::error::{ApiError, ApiResult};

pub const MAX_ACTIONS: usize = 100;
const MAX_BYTES: usize = 4 << 20;

/// Why one action cancelled its transaction, or `None` for one that did not.
pub struct Reason<'a> {
    pub code: &'static str,
    pub message: Option<&'a str>,
    pub item: Option<&'a PackedItem>,
}

impl<'a> Reason<'a> {
    pub fn of(result: &'a ActionResult) -> Reason<'a> {
        let (code, message, item) = match result {
            ActionResult::Done(_) => ("None", None, None),
            ActionResult::ConditionFailed { old } => {
                ("ConditionalCheckFailed", Some(CONDITION_FAILED), old.as_ref())
            }
            ActionResult::Invalid(text) => ("ValidationError", Some(text.as_str()), None),
            ActionResult::Conflict => ("TransactionConflict", Some(CONFLICT), None),
        };
        Reason { code, message, item }
    }
}

/// A `TransactionCanceledException` with a reason for each position.
pub fn cancellation<'a>(reasons: impl IntoIterator<Item = Reason<'a>>) -> ApiError {
    let (mut codes, mut list) = (Vec::new(), Reply::fragment());
    list.begin_list();
    for Reason { code, message, item } in reasons {
        codes.push(code);
        list.begin_object().key("Code").string(code);
        if let Some(message) = message {
            list.key("Message").string(message);
        }
        if let Some(item) = item
            && let Err(error) = list.key("Item").packed(item, None)
        {
            return error;
        }
        list.end_object();
    }
    list.end_list();
    let message = format!(
        "Transaction cancelled, please refer cancellation reasons for specific reasons [{}]",
        codes.join(", ")
    );
    ApiError::transaction_canceled(message).with_detail("CancellationReasons", list.into_fragment())
}

/// DynamoDB names only the first action that does not fit its table.
fn misfit(count: usize, place: usize, Invalid(text): Invalid) -> ApiError {
    let mut results = vec![ActionResult::Done(Done::default()); count];
    results[place] = ActionResult::Invalid(text);
    cancellation(results.iter().map(Reason::of))
}

fn check_size(bytes: usize) -> ApiResult<()> {
    if bytes <= MAX_BYTES {
        return Ok(());
    }
    Err(ApiError::validation(format!(
        "Transaction payload size cannot exceed 4MB. Payload Size: {bytes}"
    )))
}

fn payload_bytes(step: &Step<'_>) -> usize {
    let own = match &step.effect {
        Effect::Put(item) => item.size(),
        Effect::Update { key, update } => key.size() + update.constants.size(),
        Effect::Get | Effect::Check | Effect::Delete => step.attributes.size(),
    };
    own + step.condition.as_ref().map_or(0, |condition| condition.constants.size())
}

type Keys = Vec<(Arc<Table>, ItemKey)>;

fn split<'s>(steps: Vec<Step<'s>>, keys: Keys, meter: &Meter) -> (Vec<Action>, Vec<Target<'s>>) {
    steps.into_iter().zip(keys).map(|(step, (table, key))| step.split(table, key, meter)).unzip()
}

impl Call<'_> {
    /// Answers with the items that were written, which are none for a replay.
    pub async fn transact_write<'s>(
        &mut self,
        steps: Vec<Step<'s>>,
        token: Option<&str>,
        meter: &mut Meter,
    ) -> ApiResult<Vec<Target<'s>>> {
        let ticket = ticket(&self.request, token, &steps);
        self.transact_write_with(steps, ticket, meter, |results| {
            cancellation(results.iter().map(Reason::of))
        })
        .await
    }

    /// The same, where `cancelled` words the results of a transaction that the partitions refused.
    pub async fn transact_write_with<'s>(
        &mut self,
        steps: Vec<Step<'s>>,
        ticket: Ticket,
        meter: &mut Meter,
        cancelled: impl FnOnce(&[ActionResult]) -> ApiError,
    ) -> ApiResult<Vec<Target<'s>>> {
        check_size(steps.iter().map(payload_bytes).sum())?;
        self.authorize_all(&steps)?;
        let keys = match self.keys(&steps, true).await {
            Ok(keys) => keys,
            Err(refusal) => {
                self.refuse_unless_replayed(ticket, refusal).await?;
                steps.iter().for_each(|step| meter.replay(&step.table, &step.attributes));
                return Ok(Vec::new());
            }
        };
        let (actions, targets) = split(steps, keys, meter);
        match self.run_transaction(Operation::TransactWrite { ticket, actions }).await? {
            Transaction::Committed(results) => {
                for (target, result) in targets.iter().zip(results) {
                    meter.write(target, &done(result)?, Rate::TransactWrite)?;
                }
                Ok(targets)
            }
            Transaction::Cancelled(results) => Err(cancelled(&results)),
            _ => {
                targets.iter().for_each(|target| meter.replay(&target.named, &target.attributes));
                Ok(Vec::new())
            }
        }
    }

    /// Succeeds if an earlier try of the write transaction committed.
    pub async fn refuse_unless_replayed(
        &mut self,
        ticket: Ticket,
        refusal: ApiError,
    ) -> ApiResult<()> {
        if !refusal.blames_request() {
            return Err(refusal);
        }
        self.confirm_tables().await?;
        match self.run_transaction(Operation::Refuse { ticket }).await? {
            Transaction::Replayed => Ok(()),
            _ => Err(refusal),
        }
    }

    /// Answers with the items by position.
    pub async fn transact_get(
        &mut self,
        steps: Vec<Step<'_>>,
        meter: &mut Meter,
    ) -> ApiResult<Vec<Option<PackedItem>>> {
        self.authorize_all(&steps)?;
        let keys = self.keys(&steps, false).await?;
        let (actions, targets) = split(steps, keys, meter);
        let results = match self.run_transaction(Operation::TransactGet { actions }).await? {
            Transaction::Committed(results) => results,
            Transaction::Cancelled(results) => {
                return Err(cancellation(results.iter().map(Reason::of)));
            }
            _ => return Err(unexpected()),
        };
        let mut items = Vec::with_capacity(results.len());
        for (target, result) in targets.iter().zip(results) {
            let done = done(result)?;
            meter.get(target, &done, Rate::TransactRead);
            items.push(done.old);
        }
        check_size(items.iter().flatten().map(PackedItem::size).sum()).map(|()| items)
    }

    /// A mismatch of the token is an error here, and so is never answered.
    async fn run_transaction(&mut self, operation: Operation) -> ApiResult<Transaction> {
        match self.run(operation).await? {
            Outcome::Transaction(Transaction::Mismatch) => Err(ApiError::idempotent_mismatch(
                "Specified idempotent token was used with different request parameters within the \
                 idempotency window",
            )),
            Outcome::Transaction(transaction) => Ok(transaction),
            _ => Err(unexpected()),
        }
    }

    async fn keys(&mut self, steps: &[Step<'_>], writing: bool) -> ApiResult<Keys> {
        let mut tables = Vec::with_capacity(steps.len());
        for step in steps {
            tables.push(self.table(step.access(), step.table.name()).await?);
        }
        let mut keys = Vec::with_capacity(steps.len());
        for (place, (step, table)) in steps.iter().zip(tables).enumerate() {
            match step.key(&table) {
                Ok(key) => keys.push((table, key)),
                // An empty key value makes a write malformed, where other faults cancel it.
                Err(invalid) if writing && invalid.0.contains("cannot contain an empty") => {
                    return Err(invalid.into());
                }
                Err(invalid) => return Err(misfit(steps.len(), place, invalid)),
            }
        }
        if has_duplicates(keys.iter().map(|(_, key)| key)) {
            return Err(ApiError::validation(
                "Transaction request cannot include multiple operations on one item",
            ));
        }
        Ok(keys)
    }
}
