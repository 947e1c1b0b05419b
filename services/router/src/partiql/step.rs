//! A statement about one item becomes a [`Step`], and an [`Answer`] that shapes what comes back.

use std::sync::Arc;

use sextant_expression::{self as expression, Condition, Path, Projection, Test};
use sextant_item::{Invalid, Item, PackedItem, Table};
use sextant_protocol::{Done, Effect, Returns};

use super::clause::Clause;
use super::statement::{Returning, Statement, Verb};
use super::{Given, keys, select};
use crate::access::Access;
use crate::api::arn::TableRef;
use crate::api::call::Call;
use crate::api::capacity::{Meter, Rate};
use crate::api::step::{Step, Target};
use crate::error::{ApiError, ApiResult};

pub(super) const DUPLICATE: &str = "Duplicate primary key exists in table";

pub(super) enum Answer {
    Nothing,
    /// Nothing either, and a failed condition means that the item exists.
    Inserted,
    Selected {
        columns: Option<Vec<Path>>,
        filter: Option<Condition>,
    },
    /// All of the old or the new item, or only what was `modified`.
    Returned {
        new: bool,
        modified: Option<Projection>,
    },
}

impl Answer {
    pub fn item(
        &self,
        old: Option<&PackedItem>,
        new: Option<&PackedItem>,
    ) -> ApiResult<Option<Item>> {
        let unpack = |item: Option<&PackedItem>| item.map(PackedItem::unpack).transpose();
        Ok(match self {
            Answer::Nothing | Answer::Inserted => None,
            Answer::Selected { columns, filter } => unpack(old)?
                .filter(|item| filter.as_ref().is_none_or(|filter| filter.holds(item)))
                .map(|item| match columns {
                    Some(columns) => select::row(columns, &item),
                    None => item,
                }),
            Answer::Returned { new: wants_new, modified } => {
                let item = unpack(if *wants_new { new } else { old })?;
                match modified {
                    Some(paths) => {
                        item.map(|item| paths.apply(&item)).filter(|item| !item.is_empty())
                    }
                    None => item,
                }
            }
        })
    }

    pub fn reword(&self, error: ApiError) -> ApiError {
        match self {
            Answer::Inserted if error.kind() == "ConditionalCheckFailedException" => {
                ApiError::duplicate_item(DUPLICATE)
            }
            _ => error,
        }
    }
}

/// Counts the capacity of a step that was no part of a transaction.
pub(super) fn count(
    meter: &mut Meter,
    target: &Target<'_>,
    done: &Done,
    given: &Given,
) -> ApiResult<()> {
    if target.writes {
        return meter.write(target, done, Rate::Plain);
    }
    meter.get(target, done, Rate::of_read(given.consistent));
    Ok(())
}

impl Statement {
    pub fn named(&self) -> TableRef<'static> {
        TableRef::new(self.table.clone())
    }

    pub fn access(&self) -> Access {
        if matches!(self.verb, Verb::Select(_) | Verb::Exists) {
            Access::Read
        } else {
            Access::Write
        }
    }

    pub async fn look_up(&self, call: &mut Call<'_>) -> ApiResult<Arc<Table>> {
        call.table(self.access(), self.named().name()).await
    }

    /// The key that the clause gives, and whether the clause asks for more.
    fn key(&self, table: &Table) -> Result<Option<(Item, bool)>, Invalid> {
        let clause = self.clause.as_ref().filter(|_| self.index.is_none());
        clause.map_or(Ok(None), |clause| keys::one_key(clause, &table.key))
    }

    pub fn reads_one_item(&self, table: &Table) -> Result<bool, Invalid> {
        Ok(self.key(table)?.is_some())
    }

    /// `operation` is named in the refusal of a `SELECT` that could read several items.
    pub fn into_step(
        self,
        table: &Table,
        given: &Given,
        operation: &str,
    ) -> ApiResult<(Step<'static>, Answer)> {
        // Only a SELECT by itself can have a filter.
        let filters = operation == "ExecuteStatement" || !self.is_select();
        let tests = || self.clause.as_ref().map_or(0, |clause| clause.logic.required().count());
        let may_be_one_item = filters || tests() <= table.key.attributes().count();
        let (named, key) = (self.named(), if may_be_one_item { self.key(table)? } else { None });
        let key = key.ok_or_else(|| match self.verb {
            Verb::Select(_) => Invalid(format!("Select statements within {operation} must specify the primary key in the where clause.")),
            Verb::Exists => lone_exists(),
            _ => Invalid::new("Where clause does not contain a mandatory equality on all key attributes"),
        });
        // The tests on the key stay in the condition, where they require that the item exists.
        let condition = self.clause.as_ref().map(Clause::condition);
        let absent = || Test::NotExists(Path::new(&table.key.hash[0].name));
        let mut answer = self.returning.map_or(Answer::Nothing, |Returning { all, new }| {
            let modified = match &self.verb {
                Verb::Update(update) if !all => Some(update.touched()),
                _ => None,
            };
            Answer::Returned { new, modified }
        });
        let (step, condition) = match self.verb {
            Verb::Insert(item) => {
                // A transaction words it as it does for a Put.
                for attribute in
                    table.key.attributes().filter(|_| operation != "ExecuteTransaction")
                {
                    item.get(&attribute.name)
                        .map_or(Ok(()), |value| keys::check_type(attribute, value))?;
                }
                let mut is_new = Condition::default();
                is_new.require(absent());
                answer = Answer::Inserted;
                (Step::put(named, item)?, Some(is_new))
            }
            Verb::Select(select) => {
                let (key, asks_more) = key?;
                keys::check_order(&select.order, &table.key)?;
                answer = Answer::Selected {
                    columns: select.columns,
                    filter: condition.filter(|_| asks_more),
                };
                (Step::keyed(named, key, Effect::Get), None)
            }
            Verb::Exists => {
                let (key, true) = key? else { return Err(lone_exists().into()) };
                (Step::keyed(named, key, Effect::Check), condition)
            }
            Verb::Update(update) => (Step::update(named, key?.0, update), condition),
            Verb::Delete => {
                let (key, asks_more) = key?;
                let condition = condition.filter(|_| asks_more).map(|mut condition| {
                    condition
                        .steps
                        .extend([expression::Step::Test(absent()), expression::Step::Or]);
                    condition
                });
                (Step::keyed(named, key, Effect::Delete), condition)
            }
        };
        let returns = Returns {
            old: matches!(answer, Answer::Returned { new: false, .. }),
            new: matches!(answer, Answer::Returned { new: true, .. }),
            old_on_failure: given.old_on_failure && !matches!(answer, Answer::Inserted),
            sizes: false,
        };
        Ok((Step { condition, returns, ..step }, answer))
    }
}

fn lone_exists() -> Invalid {
    Invalid::new("EXISTS() must contain a single item read with additional condition")
}
