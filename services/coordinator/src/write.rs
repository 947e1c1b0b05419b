//! A write transaction: prepare everywhere, let the ledger decide, then tell everyone.

use std::rc::Rc;
use std::time::Duration;

use sextant_calls::{GRACE, Part, failure, split};
use sextant_protocol::{
    ActionResult, Actions, Decision, Failure, PartitionRequest, Refusal, Reply, Ticket, Timestamp,
    Transaction, Verdict,
};

use crate::Context;
use crate::attempt::{Attempts, Setback, out_of_time};

pub(crate) async fn run(
    context: &Rc<Context>,
    ticket: Ticket,
    issued: Timestamp,
    actions: Actions,
    deadline: Duration,
) -> Result<Reply, Failure> {
    let caller = &context.caller;
    let parts = split(caller.layout(), actions);
    let mut attempts = Attempts::above(issued);
    loop {
        let attempt = attempts.begin(context, &parts);
        let timestamp = attempt.timestamp;
        let prepare = |part: &Part| PartitionRequest::Prepare {
            timestamp,
            ledger: ticket.key,
            actions: part.actions.clone(),
        };
        let vote = |reply| if let Reply::Results(results) = reply { Some(results) } else { None };
        let votes = attempt.canvass(&parts, prepare, vote, deadline).await;
        let in_time = caller.now() < deadline;
        let results = match votes {
            Ok(votes) => Part::merge(&parts, votes),
            Err(Setback::TooOld { partition, .. }) if !in_time => out_of_time(&parts, partition),
            Err(setback) => {
                attempt.abort(deadline).await;
                attempts.restart(match setback {
                    Setback::TooOld { above, .. } => above,
                    Setback::Lost(_) if caller.pause(deadline).await => timestamp,
                    Setback::Lost(id) => return Err(failure(caller, id, Err(Refusal::Lost))),
                    Setback::Failed(failure) => return Err(failure),
                });
                continue;
            }
        };

        // A cancellation asks the ledger too: the replay of a committed transfer may well fail its
        // own condition.
        let commits = results.iter().all(ActionResult::is_done);
        let Ticket { request, meaning, .. } = ticket;
        let verdict = if commits {
            let actions = parts.iter().flat_map(|part| &part.actions);
            let keys = actions.map(|action| action.key.clone()).collect();
            Verdict::Commit { request, meaning, issued, keys }
        } else {
            Verdict::Cancel { request }
        };
        // From here on only the ledger ends the attempt. Without its answer, recovery will ask.
        let decision = decide(context, ticket, timestamp, verdict, deadline + GRACE).await?;
        if matches!(decision, Decision::Won { winner, .. } if winner == timestamp) {
            attempt.commit(ticket.key, deadline).await;
            return Ok(Reply::Transaction(Transaction::Committed(results)));
        }
        attempt.abort(deadline).await;
        match decision {
            Decision::Won { meaning, .. } => return Ok(Reply::Transaction(ticket.replay(meaning))),
            Decision::Forgotten { floor } => return Ok(Reply::TooOld(floor)),
            Decision::Open { cancelled: true, .. } if !commits => {
                return Ok(Reply::Transaction(Transaction::Cancelled(results)));
            }
            Decision::Open { fence, cancelled: false } if commits && caller.now() < deadline => {
                attempts.restart(fence);
            }
            Decision::Open { .. } => return Err(Failure::Unknown),
        }
    }
}

async fn decide(
    context: &Context,
    ticket: Ticket,
    timestamp: Timestamp,
    verdict: Verdict,
    deadline: Duration,
) -> Result<Decision, Failure> {
    let caller = &context.caller;
    let ledger = caller.layout().partition_of(ticket.key.hash());
    let request = PartitionRequest::Decide { key: ticket.key, timestamp, verdict };
    match caller.insist(ledger, &request, deadline).await {
        Ok(Reply::Decision(decision)) => Ok(decision),
        other => Err(failure(caller, ledger, other)),
    }
}
