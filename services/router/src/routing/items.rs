//! Plain reads and writes, singly and in batches. They go straight to their partitions.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use sextant_calls::{Caller, GRACE, Part, failure, split};
use sextant_protocol::{
    Action, ActionResult, Actions, Failure, LocalKind, OnConflict, PartitionId, PartitionRequest,
    Refusal, Reply, Request,
};

pub(super) async fn single(
    caller: &Caller,
    action: Action,
    consistent: bool,
) -> Result<ActionResult, Failure> {
    let (action, deadline) = (Arc::new(action), caller.deadline());
    let ran = caller.rerouting(deadline, async |caller| {
        let partition = caller.layout().partition_of(action.key.hash());
        run(caller, partition, vec![Arc::clone(&action)], consistent, deadline).await
    });
    let mut results = ran.await?;
    match results.pop().ok_or(Failure::Unknown)? {
        ActionResult::Conflict if caller.policy().on_conflict == OnConflict::Wait => {
            Err(Failure::Throttled)
        }
        result => Ok(result),
    }
}

pub(super) async fn batch(
    caller: &Caller,
    actions: Vec<Action>,
    consistent: bool,
) -> Vec<Result<ActionResult, Failure>> {
    divide(caller, actions.into_iter().map(Arc::new).collect(), consistent, caller.deadline()).await
}

async fn divide(
    caller: &Caller,
    actions: Actions,
    consistent: bool,
    deadline: Duration,
) -> Vec<Result<ActionResult, Failure>> {
    let parts = split(caller.layout(), actions);
    let results = join_all(parts.iter().map(|part| async move {
        let reply = run(caller, part.partition, part.actions.clone(), consistent, deadline).await;
        // Waiting here for a newer layout keeps the recursion as shallow as the splits are few.
        while reply == Err(Failure::Moved) && caller.pause(deadline).await {
            let fresh = caller.fresh();
            if fresh.layout().version > caller.layout().version {
                return Box::pin(divide(&fresh, part.actions.clone(), consistent, deadline)).await;
            }
        }
        let failure = match reply {
            Ok(results) if results.iter().all(ActionResult::is_done) => {
                return results.into_iter().map(Ok).collect();
            }
            // A partition runs its share whole or not at all, so all of it is left unprocessed.
            Ok(_) => Failure::Throttled,
            Err(failure) => failure,
        };
        vec![Err(failure); part.actions.len()]
    }));
    Part::merge(&parts, results.await)
}

async fn run(
    caller: &Caller,
    partition: PartitionId,
    actions: Actions,
    consistent: bool,
    deadline: Duration,
) -> Result<Vec<ActionResult>, Failure> {
    let writes = actions.iter().any(|action| action.effect.writes());
    let kind = if writes || consistent { LocalKind::Plain } else { LocalKind::EventualRead };
    let request = PartitionRequest::Local { kind, actions };
    let reply = match writes {
        true => caller.call_leader(partition, &request, deadline).await,
        false => read(caller, partition, &request, consistent, deadline).await,
    };
    match reply {
        Ok(Reply::Results(results)) => Ok(results),
        other => Err(failure(caller, partition, other)),
    }
}

/// Asks the leader. While there is none, any replica will do for a read that need not be
/// consistent.
pub(super) async fn read(
    caller: &Caller,
    partition: PartitionId,
    request: &PartitionRequest,
    consistent: bool,
    deadline: Duration,
) -> Result<Reply, Refusal> {
    if consistent {
        return caller.insist(partition, request, deadline).await;
    }
    // A handover takes milliseconds. Sitting it out lets a healthy cluster read its own writes.
    let patience = deadline.min(caller.now() + GRACE);
    loop {
        let mut reply = caller.try_leader(partition, request, deadline).await;
        if matches!(reply, Err(Refusal::Elsewhere | Refusal::Lost))
            && caller.now() >= patience
            && let Some(replica) = caller.pick(caller.layout().replicas(partition))
        {
            let request = PartitionRequest::AnyReplica(Box::new(request.clone()));
            let request = Request::Partition(partition, request);
            reply = caller.call(replica, request, deadline, GRACE).await;
        }
        if matches!(reply, Ok(_) | Err(Refusal::Moved)) || !caller.pause(deadline).await {
            return reply;
        }
    }
}
