//! Requests about tables: their definitions from the catalog, and their sizes from the partitions.

use futures::future::try_join_all;
use sextant_calls::{Caller, GRACE, failure};
use sextant_item::TableId;
use sextant_protocol::{
    CatalogReply, CatalogRequest, Failure, PartitionId, PartitionRequest, Reply, Usage,
};

use super::items::read;

pub(super) async fn catalog(
    caller: &Caller,
    request: CatalogRequest,
) -> Result<CatalogReply, Failure> {
    let (catalog, deadline) = (PartitionId::CATALOG, caller.deadline());
    let sent = PartitionRequest::Catalog(request.clone());
    let reply = match request {
        // A follower answers only with a table that it has, which the partitions check anyway.
        CatalogRequest::Get { .. } => read(caller, catalog, &sent, false, deadline).await,
        CatalogRequest::List { .. }
        | CatalogRequest::Create(_)
        | CatalogRequest::Copy(_)
        | CatalogRequest::Reshape(_) => caller.insist(catalog, &sent, deadline).await,
        // A repeat would be refused for what the first try did.
        CatalogRequest::Replace(_) | CatalogRequest::Delete { .. } => {
            caller.call_leader(catalog, &sent, deadline).await
        }
    };
    match reply {
        Ok(Reply::Catalog(reply)) => Ok(reply),
        other => Err(failure(caller, catalog, other)),
    }
}

pub(super) async fn usage(caller: &Caller, ids: Vec<TableId>) -> Result<Vec<Usage>, Failure> {
    let mut totals = vec![Usage::default(); ids.len()];
    // The figures only decorate a description, which should not be held up for them.
    let (request, deadline) = (&PartitionRequest::Usage(ids), caller.now() + GRACE);
    let shares = caller.rerouting(deadline, async |caller| {
        try_join_all(caller.layout().partitions().map(|(partition, _)| async move {
            match caller.insist(partition, request, deadline).await {
                Ok(Reply::Usage(share)) => Ok(share),
                other => Err(failure(caller, partition, other)),
            }
        }))
        .await
    });
    for share in shares.await? {
        for (total, usage) in totals.iter_mut().zip(share) {
            total.items += usage.items;
            total.bytes += usage.bytes;
        }
    }
    Ok(totals)
}
