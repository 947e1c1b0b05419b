//! Reads of a stream. Each partition is one of its shards.

use futures::future::try_join_all;
use sextant_calls::{Caller, failure};
use sextant_protocol::{Failure, PartitionId, PartitionRequest, Reply, ShardReply, ShardRequest};

pub(super) async fn read(
    caller: &Caller,
    only: Option<PartitionId>,
    request: ShardRequest,
) -> Result<Vec<(PartitionId, ShardReply)>, Failure> {
    let (request, deadline) = (&PartitionRequest::Shard(request), caller.deadline());
    let shards = caller.rerouting(deadline, async |caller| {
        let partitions = caller.layout().partitions().map(|(partition, _)| partition);
        let wanted = partitions.filter(|&partition| only.is_none_or(|only| only == partition));
        try_join_all(wanted.map(|partition| async move {
            match caller.insist(partition, request, deadline).await {
                Ok(Reply::Shard(shard)) => Ok((partition, shard)),
                other => Err(failure(caller, partition, other)),
            }
        }))
        .await
    });
    shards.await
}
