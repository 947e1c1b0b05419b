//! When a restored table may be called active.

use sextant_item::{Index, IndexProjection, IndexScope, KeySchema, Origin, TableId, TableStatus};
use sextant_protocol::{CatalogReply, CatalogRequest, Operation, Outcome, PartitionRequest};
use sextant_simulation::ms;

use crate::leader::put;
use crate::stage::{Stage, play};

async fn status_after(stage: &Stage<'_>, request: CatalogRequest) -> TableStatus {
    match stage.sim.call(Operation::Catalog(request)).await {
        Ok(Outcome::Catalog(CatalogReply::Table(table))) => table.status,
        other => panic!("the catalog said {other:?}"),
    }
}

#[test]
fn a_restore_is_not_active_until_its_index_entries_have_arrived() {
    play(async |stage| {
        assert!(stage.transact(0, (0..20).map(|key| put(key, 1)).collect()).await);
        let mut copy = Origin::new(&stage.lists.0, 1).into_table("copy".into(), 2, 0);
        copy.indexes.push(Index {
            id: TableId::UNASSIGNED,
            name: "inverse".into(),
            scope: IndexScope::Global,
            key: KeySchema { hash: copy.key.range.clone(), range: copy.key.hash.clone() },
            projection: IndexProjection::All,
            backfilling: false,
        });
        let hold = stage.hold(|_, request| matches!(request, PartitionRequest::Deliver { .. }));
        status_after(stage, CatalogRequest::Copy(vec![copy])).await;
        let get = || CatalogRequest::Get { name: "copy".into() };
        stage.sim.sleep(ms(2_000)).await;
        assert_eq!(status_after(stage, get()).await, TableStatus::Creating);
        stage.release(hold);
        stage.sim.sleep(ms(2_000)).await;
        assert_eq!(status_after(stage, get()).await, TableStatus::Active);
    });
}
