//! A read transaction: hold every item, then check that no hold was lost before it was released.
//! If none was, there was a moment at which all were held, and the values are a snapshot.

use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use sextant_calls::{Caller, Part, failure, split};
use sextant_protocol::{
    ActionResult, Actions, Failure, HoldName, PartitionRequest, Refusal, Reply, Timestamp,
    Transaction,
};

use crate::Context;
use crate::attempt::{Attempts, Setback, out_of_time};

pub(crate) async fn run(
    context: &Rc<Context>,
    actions: Actions,
    deadline: Duration,
) -> Result<Transaction, Failure> {
    let caller = &context.caller;
    let parts = split(caller.layout(), actions);
    let mut attempts = Attempts::above(Timestamp::ZERO);
    loop {
        let attempt = attempts.begin(context, &parts);
        let timestamp = attempt.timestamp;
        let hold = |part: &Part| PartitionRequest::Hold { timestamp, actions: part.actions.clone() };
        let setback = match attempt.canvass(&parts, hold, vote, deadline).await {
            Ok(votes) => {
                let (results, holds): (Vec<_>, Vec<_>) = votes.into_iter().unzip();
                let results = Part::merge(&parts, results);
                let Some(holds) = holds.into_iter().collect::<Option<Vec<HoldName>>>() else {
                    attempt.abort(deadline).await;
                    return Ok(Transaction::Cancelled(results));
                };
                match release(caller, &parts, timestamp, holds, deadline).await {
                    Ok(()) => return Ok(Transaction::Committed(results)),
                    Err(setback) => setback,
                }
            }
            Err(setback) => setback,
        };
        attempt.abort(deadline).await;
        attempts.restart(match setback {
            Setback::TooOld { above, .. } if caller.now() < deadline => above,
            Setback::TooOld { partition, .. } => {
                return Ok(Transaction::Cancelled(out_of_time(&parts, partition)));
            }
            Setback::Lost(_) if caller.pause(deadline).await => timestamp,
            Setback::Lost(id) => return Err(failure(caller, id, Err(Refusal::Lost))),
            Setback::Failed(failure) => return Err(failure),
        });
    }
}

fn vote(reply: Reply) -> Option<(Vec<ActionResult>, Option<HoldName>)> {
    match reply {
        Reply::Held { results, hold } => Some((results, Some(hold))),
        Reply::Results(reasons) => Some((reasons, None)),
        _ => None,
    }
}

async fn release(
    caller: &Caller,
    parts: &[Part],
    timestamp: Timestamp,
    holds: Vec<HoldName>,
    deadline: Duration,
) -> Result<(), Setback> {
    let releases = parts.iter().zip(holds).map(|(part, hold)| async move {
        // A hold lives in one leader's memory, so there is no point in looking for another.
        let request = PartitionRequest::Release { timestamp, hold };
        match caller.try_leader(part.partition, &request, deadline).await {
            Ok(Reply::Flag(true)) => Ok(()),
            _ => Err(Setback::Lost(part.partition)),
        }
    });
    join_all(releases).await.into_iter().collect()
}
