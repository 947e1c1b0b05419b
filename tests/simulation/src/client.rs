//! One client: it makes calls, retries them as an SDK would, and works out what it was promised.

use std::time::Duration;

use fastrand::Rng;
use sextant_history::Outcome as Promise;
use sextant_item::{KeyRange, PackedItem, Table};
use sextant_protocol::{
    Action, ActionResult, Failure, LedgerKey, Meaning, OnConflict, Operation, Outcome, Page,
    PageRequest, PageSelect, RequestId, Ticket, Transaction,
};

use crate::chance::{Chance, ms};
use crate::config::{Config, Weather};
use crate::sim::{Sim, Verdict};
use crate::tables::unpack;

pub(crate) struct Client<'a> {
    pub sim: &'a Sim,
    pub config: Config,
    pub random: Rng,
    /// A token whose request was cancelled, which a new request may use.
    spare_token: Option<LedgerKey>,
}

/// The results are those of a call that is known to have been done by its last try.
pub(crate) struct Answer {
    pub promise: Promise,
    pub results: Vec<ActionResult>,
}

impl From<Promise> for Answer {
    fn from(promise: Promise) -> Answer {
        Answer { promise, results: Vec::new() }
    }
}

pub(crate) fn unexpected<T>(outcome: &impl std::fmt::Debug) -> Verdict<T> {
    Err(format!("a call was answered with {outcome:?}"))
}

impl<'a> Client<'a> {
    pub fn new(sim: &'a Sim) -> Client<'a> {
        Client { sim, config: sim.config(), random: sim.random(), spare_token: None }
    }

    pub async fn think(&mut self) {
        let lull = self.sim.cluster().lull();
        let _ = lull.await;
        let longest = self.config.pace() * self.random.pick(&[0, 1, 1, 4]) / 2;
        self.sim
            .sleep(self.random.between(Duration::from_micros(1), longest.max(ms(1) / 10)))
            .await;
    }

    /// What a failure promises. In fair weather there must be none.
    pub async fn failed(&mut self, failure: Failure) -> Verdict<Promise> {
        if matches!(failure, Failure::StaleTable(_)) {
            self.sim.count("calls refused for a stale table");
            return Ok(Promise::Refused);
        }
        if self.config.weather != Weather::Stormy {
            return Err(format!("a call failed while nothing was wrong: {failure}"));
        }
        self.sim.sleep(self.random.between(ms(1), ms(100))).await;
        Ok(if failure == Failure::Throttled { Promise::Refused } else { Promise::Unknown })
    }

    fn judge(&self, results: Vec<ActionResult>) -> Verdict<Answer> {
        let any = |test: fn(&ActionResult) -> bool| results.iter().any(test);
        let may_conflict = self.config.weather == Weather::Stormy
            || self.config.policy.on_conflict == OnConflict::Cancel;
        if any(|it| matches!(it, ActionResult::Invalid(_)))
            || !may_conflict && any(|it| *it == ActionResult::Conflict)
        {
            unexpected(&results)
        } else if any(|it| matches!(it, ActionResult::ConditionFailed { .. })) {
            Ok(Promise::ConditionFailed.into())
        } else if any(|it| *it == ActionResult::Conflict) {
            Ok(Promise::Refused.into())
        } else {
            Ok(Answer { promise: Promise::Committed, results })
        }
    }

    fn judge_transaction(&self, transaction: Transaction) -> Verdict<Answer> {
        let all_done = |results: &[ActionResult]| results.iter().all(ActionResult::is_done);
        match transaction {
            Transaction::Committed(results) if all_done(&results) => self.judge(results),
            Transaction::Cancelled(reasons) if !all_done(&reasons) => self.judge(reasons),
            Transaction::Replayed => Ok(Promise::Committed.into()),
            other => unexpected(&other),
        }
    }

    pub async fn single(&mut self, action: Action, consistent: bool) -> Verdict<Answer> {
        match self.sim.call(Operation::Single { action, consistent }).await {
            Ok(Outcome::Single(result)) => self.judge(vec![result]),
            Ok(other) => unexpected(&other),
            Err(failure) => Ok(self.failed(failure).await?.into()),
        }
    }

    pub async fn batch(&mut self, actions: Vec<Action>, consistent: bool) -> Verdict<Vec<Answer>> {
        let count = actions.len();
        let results = match self.sim.call(Operation::Batch { actions, consistent }).await {
            Ok(Outcome::Batch(results)) if results.len() == count => results,
            Ok(other) => return unexpected(&other),
            Err(failure) => vec![Err(failure); count],
        };
        let cancels = self.config.policy.on_conflict == OnConflict::Cancel;
        let mut answers = Vec::new();
        for result in results {
            answers.push(match result {
                Ok(result) => self.judge(vec![result])?,
                // This is how a batch reports a conflict.
                Err(Failure::Throttled) if cancels => Promise::Refused.into(),
                Err(failure) => self.failed(failure).await?.into(),
            });
        }
        Ok(answers)
    }

    pub async fn read_together(&mut self, actions: Vec<Action>) -> Verdict<Answer> {
        match self.sim.call(Operation::TransactGet { actions }).await {
            Ok(Outcome::Transaction(transaction)) => self.judge_transaction(transaction),
            Ok(other) => unexpected(&other),
            Err(failure) => Ok(self.failed(failure).await?.into()),
        }
    }

    /// Tries again with the same ticket for as long as that is safe. An impatient client does so
    /// while its earlier try is still running.
    pub async fn write_together(&mut self, actions: Vec<Action>) -> Verdict<Answer> {
        let spare_token = self.spare_token.take().filter(|_| self.random.bool());
        let mut id = || self.random.u128(..).to_be_bytes();
        let key = spare_token.unwrap_or(LedgerKey(id()));
        let ticket = Ticket { key, request: RequestId(id()), meaning: Meaning(id()) };
        let last_try = self.sim.now() + self.config.retry_window;
        let mut may_have_run = false;
        loop {
            let impatient = self.config.weather == Weather::Stormy && self.random.one_in(6);
            let call = self.sim.call(Operation::TransactWrite { ticket, actions: actions.clone() });
            let outcome = match impatient {
                true => self.sim.within(self.random.between(ms(0), self.config.pace()), call).await,
                false => Some(call.await),
            };
            match outcome {
                Some(Ok(Outcome::Transaction(transaction))) => {
                    if transaction == Transaction::Replayed && may_have_run {
                        self.sim.count("retries answered from the ledger");
                    }
                    let answer = self.judge_transaction(transaction)?;
                    if answer.promise != Promise::Committed {
                        self.spare_token = Some(key);
                    } else if self.sim.now() < last_try && self.random.one_in(10) {
                        self.use_token_again(ticket, actions).await?;
                    }
                    return Ok(answer);
                }
                Some(Ok(other)) => return unexpected(&other),
                Some(Err(failure)) => {
                    let promise = self.failed(failure).await?;
                    if promise == Promise::Refused && !may_have_run {
                        return Ok(promise.into());
                    } else if matches!(failure, Failure::StaleTable(_)) {
                        return Ok(Promise::Unknown.into());
                    }
                }
                None => {}
            }
            may_have_run = true;
            if self.sim.now() >= last_try {
                return Ok(Promise::Unknown.into());
            }
            self.sim.count("retries with the same token");
        }
    }

    async fn use_token_again(&mut self, mut ticket: Ticket, actions: Vec<Action>) -> Verdict {
        ticket.request = RequestId(self.random.u128(..).to_be_bytes());
        let mut expected = Transaction::Replayed;
        if self.random.bool() {
            (ticket.meaning, expected) = (Meaning([0; 16]), Transaction::Mismatch);
        }
        match self.sim.call(Operation::TransactWrite { ticket, actions }).await {
            Ok(Outcome::Transaction(transaction)) if transaction == expected => Ok(()),
            Ok(other) => Err(format!("a used token gave {other:?} instead of {expected:?}")),
            Err(failure) => self.failed(failure).await.map(drop),
        }
    }

    /// Reads one page of `range`, and takes what it covered out of the range. None if the call fails.
    pub async fn page(
        &mut self,
        table: &Table,
        range: &mut KeyRange,
        (forward, consistent): (bool, bool),
    ) -> Verdict<Option<Vec<PackedItem>>> {
        let max_items = self.random.pick(&[1, 2, 3, 100]);
        let request = PageRequest {
            table: table.id,
            table_version: table.version,
            range: range.clone(),
            forward,
            consistent,
            max_items,
            max_bytes: self.random.pick(&[100, 1 << 20]),
            filter: None,
            select: PageSelect::Stored,
        };
        let Page { items, last, .. } = match self.sim.call(Operation::Page(request)).await {
            Ok(Outcome::Page(page)) => page,
            Ok(other) => return unexpected(&other),
            Err(failure) => return self.failed(failure).await.map(|_| None),
        };
        if items.len() > max_items as usize || last.is_some() && last.as_ref() != items.last() {
            return Err(format!(
                "a page of at most {max_items} had {items:?} and ended at {last:?}"
            ));
        }
        let index = table.indexes.iter().find(|index| index.id == range.table());
        for item in items.iter().map(unpack) {
            let key = match index {
                Some(index) => table.index_key(index, &item),
                None => table.key_of_item(&item).ok(),
            };
            let Some(key) = key.filter(|key| range.contains(key.as_bytes())) else {
                return Err(format!("a page had {item:?} twice, out of order or out of its range"));
            };
            *range = if forward { range.after(&key) } else { range.before(&key) };
        }
        if last.is_none() {
            range.end = range.start.clone();
        }
        self.sim.count("pages read");
        Ok(Some(items))
    }

    /// All the items of a range, by consistent pages.
    pub async fn scan(&mut self, table: &Table, mut range: KeyRange) -> Verdict<Vec<PackedItem>> {
        let (mut items, manner) = (Vec::new(), (self.random.bool(), true));
        while !range.is_empty() {
            items.extend(self.page(table, &mut range, manner).await?.unwrap_or_default());
        }
        Ok(items)
    }
}
