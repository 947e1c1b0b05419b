//! Definitions with indexes, streams and times to live, and changes to them on a live table.

use fastrand::Rng;
use sextant_item::{
    Index, IndexProjection, IndexScope, Stream, StreamView, Table, TableId, TableStatus,
};
use sextant_protocol::{CatalogReply, CatalogRequest, Operation, Outcome};

use crate::chance::{Chance, ms};
use crate::client::{Client, unexpected};
use crate::sim::Verdict;
use crate::tables;

pub(super) const THINGS: &str = "things";
pub(super) const DOOMED: &str = "doomed";

/// The index that is added to a table which has items.
pub(super) const ADDED: &str = "added";

fn index(name: &str, scope: IndexScope, (hash, range): (&str, &str), random: &mut Rng) -> Index {
    let projection = match random.u32(..3) {
        0 => IndexProjection::All,
        1 => IndexProjection::KeysOnly,
        _ => IndexProjection::Include(vec!["w".into()]),
    };
    let (id, key) = (TableId::UNASSIGNED, tables::schema(hash, range));
    Index { id, name: name.into(), scope, key, projection, backfilling: false }
}

/// Indexes in which every item has an entry.
pub(super) fn indexes_of_all(random: &mut Rng) -> Vec<Index> {
    vec![
        index("local", IndexScope::Local, ("p", "r"), random),
        index("global", IndexScope::Global, ("r", "p"), random),
    ]
}

fn stream(opened_micros: u64) -> Stream {
    Stream { opened_micros, closed_micros: None, view: StreamView::NewAndOldImages }
}

pub(super) fn draw(name: &str, uuid: u128, random: &mut Rng) -> Table {
    let mut indexes = vec![
        index("local", IndexScope::Local, ("p", "l"), random),
        index("global", IndexScope::Global, ("g", "h"), random),
    ];
    indexes.retain(|_| !random.one_in(4));
    let streams = (!random.one_in(3)).then(|| stream(1)).into_iter().collect();
    let ttl_attribute = (!random.one_in(3)).then(|| "expires".into());
    Table { indexes, streams, ttl_attribute, ..tables::definition(name, uuid) }
}

/// None if the call failed.
pub(super) async fn ask(
    client: &mut Client<'_>,
    request: CatalogRequest,
) -> Verdict<Option<CatalogReply>> {
    match client.sim.call(Operation::Catalog(request)).await {
        Ok(Outcome::Catalog(reply)) => Ok(Some(reply)),
        Ok(other) => unexpected(&other),
        Err(failure) => client.failed(failure).await.map(|_| None),
    }
}

pub(super) async fn describe(client: &mut Client<'_>, name: &str) -> Verdict<Option<Table>> {
    loop {
        match ask(client, CatalogRequest::Get { name: name.into() }).await? {
            Some(CatalogReply::Table(table)) => return Ok(Some(*table)),
            Some(CatalogReply::NotFound) => return Ok(None),
            Some(other) => return unexpected(&other),
            None => {}
        }
    }
}

pub(super) async fn delete(client: &mut Client<'_>, name: &str) -> Verdict {
    while let Some(Table { name, id, version, .. }) = describe(client, name).await? {
        if let Some(CatalogReply::Table(_)) =
            ask(client, CatalogRequest::Delete { name, id, version }).await?
        {
            break;
        }
        client.sim.sleep(ms(50)).await;
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub(super) enum Alteration {
    AddIndex,
    RemoveIndex,
    /// Opens a stream, and in the same change closes the one that was open.
    OpenStream,
    EnableExpiry,
    DeleteOtherTable,
}

impl Alteration {
    pub const ALL: [Alteration; 5] = [
        Alteration::AddIndex,
        Alteration::RemoveIndex,
        Alteration::OpenStream,
        Alteration::EnableExpiry,
        Alteration::DeleteOtherTable,
    ];

    /// Leaves a definition that has the change as it is.
    fn apply(self, table: &mut Table, random: &mut Rng) {
        match self {
            Alteration::AddIndex if table.index(ADDED).is_none() => {
                table.indexes.push(index(ADDED, IndexScope::Global, ("h", "g"), random));
            }
            Alteration::RemoveIndex => table.indexes.retain(|index| index.name != "global"),
            Alteration::OpenStream if table.streams.last() != Some(&stream(2)) => {
                table.streams.iter_mut().for_each(|open| open.closed_micros = Some(2));
                table.streams.push(stream(2));
            }
            Alteration::EnableExpiry => table.ttl_attribute = Some("expires".into()),
            _ => {}
        }
    }

    /// Returns the table once every partition enforces the change, and any backfill is over.
    pub async fn make(self, client: &mut Client<'_>) -> Verdict<Table> {
        if let Alteration::DeleteOtherTable = self {
            client.sim.count("tables deleted under load");
            delete(client, DOOMED).await?;
        }
        loop {
            // Unlike a single table, the list is never stale.
            let list = CatalogRequest::List { after: Some(DOOMED.into()), limit: 1 };
            let Some(CatalogReply::Tables(mut tables)) = ask(client, list).await? else { continue };
            let table = tables.pop().ok_or("the table is gone")?;
            let mut wanted = table.clone();
            self.apply(&mut wanted, &mut client.random);
            if wanted != table {
                client.sim.count("definitions changed under load");
                ask(client, CatalogRequest::Replace(Box::new(wanted))).await?;
            } else if table.status == TableStatus::Active
                && !table.indexes.iter().any(|it| it.backfilling)
            {
                return Ok(table);
            } else {
                client.sim.sleep(ms(50)).await;
            }
        }
    }
}
