//! One client that counts upwards in an item of its own, and reads the indexes after each write.
//!
//! A local index, and in solo a global one too, must show an acknowledged write at once. On a
//! cluster a global index may lag, but it gets an item's changes in order, so it never goes back.

use sextant_history::Outcome as Promise;
use sextant_item::{Index, IndexScope, KeyRange, Table};
use sextant_protocol::Action;

use super::schema::{self, ADDED, THINGS};
use crate::chance::{Chance, ms};
use crate::client::Client;
use crate::config::Shape;
use crate::sim::{Sim, Verdict};
use crate::tables::{self, action, as_number, condition, key_number, number, unpack};

const KEY: u32 = 200;
const TURNS: i64 = 4;

pub(super) async fn run(sim: &Sim) -> Verdict {
    let (mut client, mut newest_global) = (Client::new(sim), None);
    for count in 0..TURNS {
        sim.sleep(client.random.between(ms(0), ms(300))).await;
        let table = schema::describe(&mut client, THINGS).await?.ok_or("the table is gone")?;
        // The condition keeps out an earlier write whose outcome is unknown. `g` stays the same,
        // so that all the item's global entries are in one partition.
        let effect =
            tables::update(KEY, "SET l = :0, h = :0, g = :1", vec![number(count), number(9)]);
        let condition = condition("attribute_not_exists(l) OR l < :0", vec![number(count)]);
        let write = Action { condition, ..action(&table, KEY, effect) };
        if client.single(write, true).await?.promise != Promise::Committed {
            continue;
        }
        for index in table.indexes.iter().filter(|index| index.name != ADDED) {
            let Some(shown) = counts(&mut client, &table, index).await? else { continue };
            let is_right = if index.scope == IndexScope::Local || client.config.shape == Shape::Solo
            {
                shown == [count]
            } else {
                // Pages are no snapshot, so an entry that moves meanwhile may show twice or never.
                let is_onward = shown.iter().all(|&it| Some(it) >= newest_global && it <= count);
                newest_global = newest_global.max(shown.iter().max().copied());
                is_onward
            };
            if !is_right {
                return Err(format!("after write {count}, index {} shows {shown:?}", index.name));
            }
            sim.count("index reads straight after a write");
        }
    }
    Ok(())
}

/// The sort keys of the item's entries. None if a page fails, as it does once the table changes.
async fn counts(
    client: &mut Client<'_>,
    table: &Table,
    index: &Index,
) -> Verdict<Option<Vec<i64>>> {
    let (mut range, mut shown) = (KeyRange::whole(index.id), Vec::new());
    while !range.is_empty() {
        let Some(entries) = client.page(table, &mut range, (true, true)).await? else {
            return Ok(None);
        };
        let own = entries.iter().map(unpack).filter(|entry| key_number(entry) == Some(KEY));
        shown.extend(own.filter_map(|entry| as_number(entry.get(&index.key.range[0].name)?)));
    }
    Ok(Some(shown))
}
