//! Backups and restores of a bank, taken while money moves and notes are put and deleted.
//!
//! A cut over all three tables must add up, hold all that was acknowledged before it was asked for,
//! and nothing that began after it was granted. A copy is read as soon as it is first seen active, so
//! one that is called that too early is caught. In the end nothing may be left of any of them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::try_join;
use sextant_item::{CopyStage, Item, KeyRange, Origin, Recovery, Table, TableId, TableStatus};
use sextant_protocol::{CatalogReply, CatalogRequest, Effect, Reshape};

use super::transfers::{Bank, Cut, Deed};
use super::{crowd, schema};
use crate::audit;
use crate::chance::{Chance, ms};
use crate::client::{Client, unexpected};
use crate::cluster::EPOCH_MICROS;
use crate::config::{Shape, Upheaval, Weather};
use crate::faults::under_faults;
use crate::sim::{Sim, Verdict};
use crate::tables::{self, action, key_number, unpack};
use crate::upheavals::reshape;

struct Office {
    bank: Bank,
    notes: Table,
    /// By key: the put of each note, and its delete. Either is blind unless a history is kept.
    written: RefCell<Vec<(Deed, Option<Deed>)>>,
    /// Every copy that was asked for, with its items once they have been checked.
    copies: RefCell<BTreeMap<String, Option<Items>>>,
}

type Items = BTreeMap<Option<u32>, Item>;

pub(super) async fn run(sim: &Sim) -> Verdict {
    let mut client = Client::new(sim);
    let recovery = client.random.bool().then_some(Recovery { days: 1, since_micros: 0 });
    let notes = Table { recovery, ..tables::definition("notes", 3) };
    let office = Office {
        bank: Bank::open(&mut client, recovery).await?,
        notes: tables::create(sim, notes).await?,
        written: RefCell::default(),
        copies: RefCell::default(),
    };
    // More notes make a copy last for long enough that a split can begin and end within it.
    for _ in 0..client.random.pick(&[0, 0, 10, 25]) {
        office.write_note(&mut client).await?;
    }
    let size = (client.random.u32(2..=6), client.random.u32(6..=12));
    let writers = crowd(sim, size, async |client, _| {
        let longest = client.random.pick(&[ms(0), ms(20), ms(100)]);
        sim.sleep(client.random.between(ms(0), longest)).await;
        match client.random.u32(..3) {
            0 => office.write_note(client).await,
            _ => office.bank.transfer(client).await,
        }
    });
    let keepers = crowd(sim, (client.random.u32(1..=2), 1), async |it, _| office.keep(it).await);
    let load = async { try_join(writers, keepers).await.map(drop) };
    under_faults(sim, size.0 * size.1, load).await?;

    let mut client = Client::new(sim);
    office.bank.audit(&mut client).await?;
    office.close(&mut client).await?;
    sim.eventually(async || audit::holds_no_table(&sim.cluster())).await
}

async fn items(client: &mut Client<'_>, table: &Table, space: TableId) -> Verdict<Items> {
    let items = client.scan(table, KeyRange::whole(space)).await?;
    Ok(items.iter().map(unpack).map(|item| (key_number(&item), item)).collect())
}

/// The splits and crashes so far.
fn troubles(sim: &Sim) -> [u64; 2] {
    let cluster = sim.cluster();
    let crashes = cluster.counts.iter().filter(|(name, _)| name.starts_with("crashes"));
    [cluster.layout.partitions().count() as u64, crashes.map(|(_, count)| count).sum()]
}

fn count_troubles(sim: &Sim, before: [u64; 2]) {
    let names = ["copies that met a split", "copies that met a crash"];
    for ((name, before), now) in names.into_iter().zip(before).zip(troubles(sim)) {
        if now > before {
            sim.count(name);
        }
    }
}

/// A seed's own splits seldom fall within a copy.
async fn maybe_split(client: &mut Client<'_>) -> Verdict {
    let Client { sim, config, random, .. } = client;
    if config.shape == Shape::Solo || config.upheaval != Upheaval::default() || !random.one_in(3) {
        return Ok(());
    }
    let partitions = sim.cluster().layout.partitions().count() as u32;
    reshape(sim, Reshape::SplitTo(partitions + 1)).await
}

/// Returns the last of the copies, once they have their cut.
async fn start(client: &mut Client<'_>, copies: &[Table]) -> Verdict<Table> {
    loop {
        match schema::ask(client, CatalogRequest::Copy(copies.to_vec())).await? {
            Some(CatalogReply::Table(last)) => return Ok(*last),
            Some(other) => return unexpected(&other),
            None => client.sim.count("copies asked for again"),
        }
    }
}

/// Waits until a copy is said to be active.
async fn finished(client: &mut Client<'_>, copy: &Table) -> Verdict<Table> {
    loop {
        match schema::describe(client, &copy.name).await? {
            Some(copy) if copy.status == TableStatus::Active => return Ok(copy),
            Some(_) => client.sim.sleep(client.random.between(ms(1), ms(60))).await,
            None => return Err(format!("{} is gone", copy.name)),
        }
    }
}

impl Office {
    fn sources(&self) -> [&Table; 3] {
        [&self.bank.accounts, &self.bank.receipts, &self.notes]
    }

    async fn write_note(&self, client: &mut Client<'_>) -> Verdict {
        let count = self.written.borrow().len();
        let old = client.random.usize(..=2 * count);
        let stands = |(put, delete): &(Deed, Option<Deed>)| put.is_done() && delete.is_none();
        let deletes = self.written.borrow().get(old).is_some_and(stands);
        let mut deed = Deed::begin(client.sim);
        if deletes {
            self.written.borrow_mut()[old].1 = Some(deed);
            let delete = action(&self.notes, old as u32, Effect::Delete);
            deed.end(client.sim, client.single(delete, true).await?.promise);
            self.written.borrow_mut()[old].1 = Some(deed);
        } else {
            self.written.borrow_mut().push((deed, None));
            let put = action(&self.notes, count as u32, tables::put(count as u32, []));
            deed.end(client.sim, client.single(put, true).await?.promise);
            self.written.borrow_mut()[count].0 = deed;
        }
        Ok(())
    }

    fn check_notes(&self, cut: Cut, notes: &BTreeSet<u32>) -> Verdict {
        for (key, &(put, delete)) in (0..).zip(self.written.borrow().iter()) {
            let may_be_there = cut.may_hold(put) && delete.is_none_or(|it| cut.may_lack(it));
            let may_be_gone = cut.may_lack(put) || delete.is_some_and(|it| cut.may_hold(it));
            let is_there = notes.contains(&key);
            if is_there && !may_be_there || !is_there && !may_be_gone {
                return Err(format!(
                    "after {put:?} and {delete:?}, {cut:?} has a note: {is_there}"
                ));
            }
        }
        Ok(())
    }

    fn name(&self, client: &mut Client<'_>, origin: Origin) -> Table {
        let name = format!("copy-{}", self.copies.borrow().len());
        self.copies.borrow_mut().insert(name.clone(), None);
        origin.into_table(name, client.random.u128(..), 0)
    }

    /// Copies the three tables at one cut, now or in the past, and restores one of the copies.
    async fn keep(&self, client: &mut Client<'_>) -> Verdict {
        let sim = client.sim;
        sim.sleep(client.random.between(ms(0), ms(250))).await;
        let is_past = self.notes.recovery.is_some() && client.random.bool();
        let past = is_past.then(|| sim.now());
        if is_past {
            sim.sleep(client.random.between(ms(0), ms(400))).await;
        }
        let asked_micros = past.map(|past| EPOCH_MICROS + past.as_micros() as u64);
        let (group, asked) = (client.random.u128(..), sim.now());
        let copies = self
            .sources()
            .map(|source| self.name(client, Origin { asked_micros, ..Origin::new(source, group) }));
        let splits_first = client.random.bool();
        if splits_first {
            maybe_split(client).await?;
        }
        let last = start(client, &copies).await?;
        let before = troubles(sim);
        let mut cut = Cut { holds_until: asked, lacks_from: sim.now() };
        if let Some(past) = past {
            // Only a time of day tells what belongs in it, so this much rests on the clocks.
            let is_as_asked = last.origin.as_ref().is_some_and(|origin| {
                asked_micros
                    .is_some_and(|cut_micros| origin.stage == CopyStage::Copying { cut_micros })
            });
            cut.holds_until = Duration::ZERO;
            if is_as_asked && client.config.weather == Weather::Calm {
                cut.lacks_from = past + 2 * client.config.skew;
            }
        }

        if !splits_first {
            maybe_split(client).await?;
        }

        let mut made = Vec::new();
        for copy in &copies {
            let copy = match finished(client, copy).await {
                Err(_) if is_past && client.config.weather == Weather::Stormy => {
                    sim.count("restores refused as out of reach");
                    return Ok(());
                }
                copy => copy?,
            };
            if made.is_empty() {
                count_troubles(sim, before);
            }
            let items = items(client, &copy, copy.id).await?;
            self.copies.borrow_mut().insert(copy.name.clone(), Some(items.clone()));
            made.push((copy, items));
        }
        let keys = |items: &Items| items.keys().flatten().copied().collect::<BTreeSet<u32>>();
        self.bank.check(cut, made[0].1.values(), &keys(&made[1].1))?;
        self.check_notes(cut, &keys(&made[2].1))?;
        sim.count(if is_past { "past cuts checked" } else { "backups checked" });

        let (backup, expected) = &made[client.random.usize(..made.len())];
        self.restore(client, backup, expected).await
    }

    async fn restore(&self, client: &mut Client<'_>, backup: &Table, expected: &Items) -> Verdict {
        let origin = Origin::new(backup, client.random.u128(..));
        let mut table = self.name(client, origin);
        table.indexes = schema::indexes_of_all(&mut client.random);
        start(client, &[table.clone()]).await?;
        let before = troubles(client.sim);
        let table = finished(client, &table).await?;
        count_troubles(client.sim, before);
        for index in &table.indexes {
            let entries = items(client, &table, index.id).await?;
            if !entries.keys().eq(expected.keys()) {
                return Err(format!("a restored index has {entries:?} of {expected:?}"));
            }
        }
        let restored = items(client, &table, table.id).await?;
        client.sim.count("restores checked");
        match restored == *expected {
            true => Ok(()),
            false => Err(format!("an active restore has {restored:?}, not {expected:?}")),
        }
    }

    /// Deletes every table. The copies outlive their sources, and one that expires goes by itself.
    async fn close(&self, client: &mut Client<'_>) -> Verdict {
        let copies = self.copies.take();
        for (name, _) in copies.iter().filter(|(_, items)| items.is_none()) {
            schema::delete(client, name).await?;
        }
        // A clock that is set back would put the end off for as long.
        if client.config.weather == Weather::Calm {
            let origin = Origin { expires_micros: Some(500_000), ..Origin::new(&self.notes, 0) };
            start(client, &[origin.into_table("expiring".into(), 0, 0)]).await?;
        }
        for source in self.sources() {
            schema::delete(client, &source.name).await?;
        }
        for (name, expected) in copies {
            let Some(expected) = expected else { continue };
            let copy = schema::describe(client, &name).await?.ok_or("a backup is gone")?;
            if items(client, &copy, copy.id).await? != expected {
                return Err(format!("{name} has changed since it was made"));
            }
            schema::delete(client, &name).await?;
        }
        Ok(())
    }
}
