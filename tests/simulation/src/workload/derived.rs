//! Writes to a table with indexes, a stream and a time to live, while its definition changes and a
//! second table is deleted.
//!
//! Afterwards every index must equal what its table implies, the stream must rebuild the table, and
//! deleting the table must leave nothing of it behind.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use fastrand::Rng;
use futures::future::try_join4;
use sextant_history::Outcome as Promise;
use sextant_item::{Item, KeyRange, PackedItem, Table, Value};
use sextant_protocol::{Action, Effect};

use super::schema::{self, Alteration, DOOMED, THINGS};
use super::stream::{Consumer, Write};
use super::{crowd, witness};
use crate::audit;
use crate::chance::{Chance, ms};
use crate::client::Client;
use crate::cluster::EPOCH_MICROS;
use crate::faults::under_faults;
use crate::sim::{Sim, Verdict};
use crate::tables::{self, action, as_number, condition, key_number, number, unpack};

/// These items are written once, before any index is added, so only a backfill can index them.
const STILL_KEYS: std::ops::Range<u32> = 100..105;

/// Expiry times, in seconds from now. The first is past and the last to come by any clock of a run.
const LONG_AGO: i64 = -7_200;
const EXPIRIES: [i64; 7] = [LONG_AGO, LONG_AGO, 0, 0, 1, 1_800, 100_000];

struct Shop {
    /// As clients last read them from the catalog.
    things: RefCell<Table>,
    doomed: RefCell<Option<Table>>,
    keys: u32,
    /// Each write puts its position here into the item's attribute `w`.
    writes: RefCell<Vec<Write>>,
    /// Whether the table is known to have a stream.
    is_streaming: Cell<bool>,
}

pub(super) fn true_seconds(sim: &Sim) -> i64 {
    (EPOCH_MICROS + sim.now().as_micros() as u64) as i64 / 1_000_000
}

pub(super) async fn run(sim: &Sim) -> Verdict {
    let mut client = Client::new(sim);
    let things = tables::create(sim, schema::draw(THINGS, 1, &mut client.random)).await?;
    let doomed = tables::create(sim, schema::draw(DOOMED, 2, &mut client.random)).await?;
    let mut consumer = Consumer::new(sim, &things);
    let shop = Shop {
        is_streaming: Cell::new(things.keeps_history()),
        things: RefCell::new(things),
        doomed: RefCell::new(Some(doomed)),
        keys: client.random.u32(2..=8),
        writes: RefCell::default(),
    };
    let still = STILL_KEYS.map(|key| {
        let attributes = ["g", "h", "l"].map(|name| (name, number(key % 3)));
        action(&shop.things.borrow(), key, tables::put(key, attributes))
    });
    client.batch(still.collect(), true).await?;

    let size = (client.random.u32(2..=5), client.random.u32(5..=9));
    let writers = crowd(sim, size, async |client, _| shop.write(client).await);
    let reader = async {
        for _ in 0..4 {
            sim.sleep(ms(150)).await;
            let table = shop.things.borrow().clone();
            consumer.read_on(&table).await?;
        }
        Ok(())
    };
    let load = async {
        try_join4(writers, shop.alter(&mut client), reader, witness::run(sim)).await.map(drop)
    };
    under_faults(sim, size.0 * size.1, load).await?;

    let mut client = Client::new(sim);
    sim.eventually(async || match shop.disagreement(&mut client, &mut consumer).await {
        Ok(Some(disagreement)) => Err(disagreement),
        verdict => Ok(verdict),
    })
    .await??;
    consumer.check_writes(&shop.writes.borrow())?;
    schema::delete(&mut client, THINGS).await?;
    schema::delete(&mut client, DOOMED).await?;
    sim.eventually(async || audit::holds_no_table(&sim.cluster())).await
}

impl Shop {
    fn some_write(&self, table: &Table, key: u32, sim: &Sim, random: &mut Rng) -> Action {
        let serial = number(self.writes.borrow().len());
        let expiry = number(true_seconds(sim) + random.pick(&EXPIRIES));
        match random.u32(..8) {
            0 => action(table, key, Effect::Delete),
            1..4 => {
                let far = number(true_seconds(sim) + random.pick(&[1_800, 100_000]));
                let extend = tables::update(key, "SET expires = :0, w = :1", vec![far, serial]);
                let condition = condition("attribute_exists(p)", Vec::new());
                Action { condition, ..action(table, key, extend) }
            }
            4 => {
                let values = vec![number(random.u32(..4)), serial];
                action(table, key, tables::update(key, "SET g = :0, w = :1 REMOVE l", values))
            }
            _ => {
                let indexed = ["g", "h", "l"].map(|name| (name, number(random.u32(..4))));
                let optional = indexed.into_iter().chain([("expires", expiry)]);
                let attributes: Vec<(_, Value)> = optional.filter(|_| !random.one_in(5)).collect();
                action(table, key, tables::put(key, attributes.into_iter().chain([("w", serial)])))
            }
        }
    }

    async fn write(&self, client: &mut Client<'_>) -> Verdict {
        // Items expire by the second, so the load has to last for a few of those.
        client.sim.sleep(client.random.between(ms(0), ms(250))).await;
        let (sim, things, doomed) =
            (client.sim, self.things.borrow().clone(), self.doomed.borrow().clone());
        let mut keys: Vec<u32> = (0..self.keys).collect();
        client.random.shuffle(&mut keys);
        keys.truncate(client.random.usize(1..=2));
        let mut actions: Vec<Action> = keys
            .iter()
            .map(|&key| self.some_write(&things, key, sim, &mut client.random))
            .collect();
        let marked = keys.iter().zip(&actions).filter(|(_, it)| it.effect != Effect::Delete);
        let keys = marked.map(|(&key, _)| key).collect();
        if let Some(doomed) = doomed.filter(|_| client.random.one_in(3)) {
            actions.push(self.some_write(&doomed, client.random.u32(..4), sim, &mut client.random));
        }

        let (serial, is_streamed) = (self.writes.borrow().len(), self.is_streaming.get());
        self.writes.borrow_mut().push(Write { keys, is_streamed, promise: Promise::Unknown });
        let answer = match actions.len() {
            1 => client.single(actions.remove(0), true).await?,
            _ => client.write_together(actions).await?,
        };
        self.writes.borrow_mut()[serial].promise = answer.promise;
        if answer.promise == Promise::Refused {
            let things = schema::describe(client, THINGS).await?.ok_or("the table is gone")?;
            if things.version > self.things.borrow().version {
                self.things.replace(things);
            }
            self.doomed.replace(schema::describe(client, DOOMED).await?);
        }
        Ok(())
    }

    async fn alter(&self, client: &mut Client<'_>) -> Verdict {
        let mut alterations = Alteration::ALL.to_vec();
        client.random.shuffle(&mut alterations);
        for alteration in alterations.into_iter().take(client.random.usize(1..=4)) {
            client.sim.sleep(client.random.between(ms(0), ms(300))).await;
            let table = alteration.make(client).await?;
            self.is_streaming.set(table.keeps_history());
            // An index that is said to be ready has the items that were there before it.
            if let Some(index) = table.index(schema::ADDED) {
                let entries = client.scan(&table, KeyRange::whole(index.id)).await?;
                let keys: Vec<_> =
                    entries.iter().filter_map(|it| key_number(&unpack(it))).collect();
                if let Some(key) = STILL_KEYS.clone().find(|key| !keys.contains(key)) {
                    return Err(format!("index {} is ready but lacks item {key}", index.name));
                }
            }
        }
        Ok(())
    }

    /// Items go on expiring while this reads, so a disagreement counts only if it lasts.
    async fn disagreement(
        &self,
        client: &mut Client<'_>,
        consumer: &mut Consumer<'_>,
    ) -> Verdict<Option<String>> {
        let table = schema::describe(client, THINGS).await?.ok_or("the table is gone")?;
        let by_key = |items: Vec<PackedItem>| -> BTreeMap<_, Item> {
            items.iter().map(unpack).map(|item| (key_number(&item), item)).collect()
        };
        let items = by_key(client.scan(&table, KeyRange::whole(table.id)).await?);
        for index in &table.indexes {
            let indexed = items.iter().filter(|(_, item)| table.index_key(index, item).is_some());
            let implied: BTreeMap<_, _> =
                indexed.map(|(&key, item)| (key, table.index_entry(index, item))).collect();
            let entries = client.scan(&table, KeyRange::whole(index.id)).await?;
            if entries.len() != implied.len() || by_key(entries.clone()) != implied {
                let entries: Vec<Item> = entries.iter().map(unpack).collect();
                return Ok(Some(format!("index {} has {entries:?}, not {implied:?}", index.name)));
            }
        }
        let long_ago = true_seconds(client.sim) + LONG_AGO;
        let is_overdue = |item: &&Item| {
            let expiry = table.ttl_attribute.as_ref().and_then(|name| as_number(item.get(name)?));
            expiry.is_some_and(|expiry| expiry <= long_ago)
        };
        if let Some(item) = items.values().find(is_overdue) {
            return Ok(Some(format!("{item:?} has not been removed")));
        }
        while consumer.read_on(&table).await? {}
        consumer.disagreement(&table, &items)
    }
}
