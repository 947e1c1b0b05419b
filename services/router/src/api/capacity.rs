//! Consumed capacity and item collection metrics, worked out by DynamoDB's rules.
//!
//! Nothing is charged or limited by these figures. They are for applications that log them or size
//! their work by them. A write's figure depends on the old item, so asking for it keeps the write
//! from being blind.

use std::collections::BTreeMap;

use sextant_item::{Index, IndexScope, Item, PackedItem, Table};
use sextant_protocol::{Done, Effect, Returns};

use super::arn::TableRef;
use super::constraints::{Choices, Constraints};
use super::reply::Reply;
use super::step::Target;
use crate::error::ApiResult;

const READ_UNIT_BYTES: usize = 4096;
const WRITE_UNIT_BYTES: usize = 1024;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Detail {
    #[default]
    None,
    Total,
    Indexes,
}

const DETAILS: Choices<Detail> =
    &[("INDEXES", Detail::Indexes), ("TOTAL", Detail::Total), ("NONE", Detail::None)];

/// The kind of operation, which sets the price of a unit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rate {
    EventualRead,
    /// A consistent read, or a write.
    Plain,
    TransactRead,
    TransactWrite,
}

impl Rate {
    pub fn of_read(consistent: bool) -> Rate {
        if consistent { Rate::Plain } else { Rate::EventualRead }
    }

    fn units(self, bytes: usize, unit_bytes: usize) -> f64 {
        let factor = match self {
            Rate::EventualRead => 0.5,
            Rate::Plain => 1.0,
            Rate::TransactRead | Rate::TransactWrite => 2.0,
        };
        factor * bytes.div_ceil(unit_bytes).max(1) as f64
    }
}

/// Adds up what a request consumed, if it asked to be told.
#[derive(Default)]
pub struct Meter {
    detail: Detail,
    accounts: Vec<Account>,
}

struct Account {
    table: String,
    rate: Rate,
    own: f64,
    local: BTreeMap<String, f64>,
    global: BTreeMap<String, f64>,
}

impl Account {
    fn add(&mut self, index: Option<&Index>, units: f64) {
        *match index {
            None => &mut self.own,
            Some(Index { name, scope: IndexScope::Local, .. }) => {
                self.local.entry(name.clone()).or_default()
            }
            Some(Index { name, scope: IndexScope::Global, .. }) => {
                self.global.entry(name.clone()).or_default()
            }
        } += units;
    }

    fn write_units(&self, reply: &mut Reply, units: f64) {
        reply.key("CapacityUnits").plain(units);
        match self.rate {
            Rate::TransactRead => reply.key("ReadCapacityUnits").plain(units),
            Rate::TransactWrite => reply.key("WriteCapacityUnits").plain(units),
            Rate::EventualRead | Rate::Plain => reply,
        };
    }

    fn write(&self, reply: &mut Reply, detail: Detail) {
        reply.begin_object().key("TableName").string(&self.table);
        self.write_units(
            reply,
            self.own + self.local.values().chain(self.global.values()).sum::<f64>(),
        );
        if detail == Detail::Indexes {
            let part = |reply: &mut Reply, name: &str, units: f64| {
                self.write_units(reply.key(name).begin_object(), units);
                reply.end_object();
            };
            part(reply, "Table", self.own);
            for (name, indexes) in
                [("LocalSecondaryIndexes", &self.local), ("GlobalSecondaryIndexes", &self.global)]
            {
                if !indexes.is_empty() {
                    reply.key(name).begin_object();
                    indexes.iter().for_each(|(index, &units)| part(reply, index, units));
                    reply.end_object();
                }
            }
        }
        reply.end_object();
    }
}

impl Meter {
    pub fn new(checks: &mut Constraints, return_consumed_capacity: Option<&str>) -> Meter {
        let detail = checks.choice("returnConsumedCapacity", return_consumed_capacity, DETAILS);
        Meter { detail: detail.unwrap_or_default(), accounts: Vec::new() }
    }

    /// Adds to `returns` what [`Meter::write`] will need.
    pub fn widen(&self, mut returns: Returns, table: &Table, effect: &Effect) -> Returns {
        if self.detail != Detail::None && *effect != Effect::Get {
            let indexed = effect.writes() && !table.indexes.is_empty();
            returns.sizes = true;
            returns.old |= indexed;
            returns.new |= indexed;
        }
        returns
    }

    fn account(&mut self, table: &str, rate: Rate) -> Option<&mut Account> {
        if self.detail == Detail::None {
            return None;
        }
        if !self.accounts.iter().any(|account| account.table == table) {
            let (local, global) = Default::default();
            self.accounts.push(Account { table: table.to_owned(), rate, own: 0.0, local, global });
        }
        self.accounts.iter_mut().find(|account| account.table == table)
    }

    /// Counts one read of an item or of a page. `table` is as the request gave it.
    pub fn read(&mut self, table: &str, index: Option<&Index>, bytes: usize, rate: Rate) {
        if let Some(account) = self.account(table, rate) {
            account.add(index, rate.units(bytes, READ_UNIT_BYTES));
        }
    }

    /// Counts a Get.
    pub fn get(&mut self, target: &Target<'_>, done: &Done, rate: Rate) {
        self.read(target.named.given(), None, done.old.as_ref().map_or(0, PackedItem::size), rate);
    }

    /// Counts an action of a replayed transaction, which DynamoDB charges as a read.
    pub fn replay(&mut self, table: &TableRef<'_>, attributes: &Item) {
        self.read(table.given(), None, attributes.size(), Rate::TransactRead);
    }

    /// Counts a write or a check.
    pub fn write(&mut self, target: &Target<'_>, done: &Done, rate: Rate) -> ApiResult<()> {
        let Some(account) = self.account(target.named.given(), rate) else { return Ok(()) };
        account
            .add(None, rate.units(done.old_bytes.max(done.new_bytes) as usize, WRITE_UNIT_BYTES));
        let table = &target.table;
        if !target.writes || table.indexes.is_empty() {
            return Ok(());
        }
        let unpack = |item: &Option<PackedItem>| item.as_ref().map(PackedItem::unpack).transpose();
        let (old, new) = (unpack(&done.old)?, unpack(&done.new)?);
        for index in &table.indexes {
            let entry = |item: &Option<Item>| {
                let item = item.as_ref()?;
                Some((table.index_key(index, item)?, table.index_entry(index, item)))
            };
            // An entry that moves is deleted and put. One that stays is written only if it changes.
            let sizes = match (entry(&old), entry(&new)) {
                (old, new) if old == new => [None, None],
                (Some(old), Some(new)) if old.0 == new.0 => {
                    [Some(old.1.size().max(new.1.size())), None]
                }
                (old, new) => [old, new].map(|entry| entry.map(|(_, entry)| entry.size())),
            };
            for bytes in sizes.into_iter().flatten() {
                account.add(Some(index), Rate::Plain.units(bytes, WRITE_UNIT_BYTES));
            }
        }
        Ok(())
    }

    /// For an operation on one table.
    pub fn report_one(&self, reply: &mut Reply) {
        if let Some(account) = self.accounts.first() {
            account.write(reply.key("ConsumedCapacity"), self.detail);
        }
    }

    pub fn report_each(&self, reply: &mut Reply) {
        if !self.accounts.is_empty() {
            reply.key("ConsumedCapacity").begin_list();
            self.accounts.iter().for_each(|account| account.write(reply, self.detail));
            reply.end_list();
        }
    }
}

/// Whether the request asked for item collection metrics.
#[derive(Clone, Copy)]
pub struct Collections(bool);

impl Collections {
    pub fn new(checks: &mut Constraints, member: Option<&str>) -> Collections {
        let choices = &[("SIZE", true), ("NONE", false)];
        Collections(checks.choice("returnItemCollectionMetrics", member, choices) == Some(true))
    }

    pub fn report_one(self, reply: &mut Reply, target: &Target<'_>) {
        if self.0
            && let Some(key) = target.item_collection()
        {
            write_collection(reply.key("ItemCollectionMetrics"), &key);
        }
    }

    pub fn report_each<'t>(
        self,
        reply: &mut Reply,
        targets: impl IntoIterator<Item = &'t Target<'t>>,
    ) {
        let mut tables = BTreeMap::<&str, Vec<Item>>::new();
        for target in targets.into_iter().take_while(|_| self.0) {
            if let Some(key) = target.item_collection() {
                let keys = tables.entry(target.named.given()).or_default();
                if !keys.contains(&key) {
                    keys.push(key);
                }
            }
        }
        if !tables.is_empty() {
            reply.key("ItemCollectionMetrics").begin_object();
            for (table, keys) in tables {
                reply.key(table).begin_list();
                keys.iter().for_each(|key| write_collection(reply, key));
                reply.end_list();
            }
            reply.end_object();
        }
    }
}

/// The estimate tells how near a collection is to DynamoDB's limit of 10 GB. Sextant has no such
/// limit and does not measure collections, so it gives the range that is farthest from it.
fn write_collection(reply: &mut Reply, key: &Item) {
    reply.begin_object().key("ItemCollectionKey").item(key);
    reply.key("SizeEstimateRangeGB").plain([0.0, 1.0]).end_object();
}
