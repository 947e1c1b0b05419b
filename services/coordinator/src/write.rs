//! A write transaction: prepare everywhere, let the ledger decide, then tell everyone.

use std::rc::Rc;
use std::time::Duration;

use sextant_calls::{GRACE, Part};
use sextant_protocol::{
    ActionResult, Actions, Decision, Failure, PartitionRequest, Reply, Ticket, Timestamp,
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
    let mut attempts = Attempts::above(issued);
    loop {
        let attempt = attempts.begin(context, &actions);
        let timestamp = attempt.timestamp;
        let prepare = |part: &Part| PartitionRequest::Prepare {
            timestamp,
            ledger: ticket.key,
            actions: part.actions.clone(),
        };
        let vote = |reply| if let Reply::Results(results) = reply { Some(results) } else { None };
        let votes = attempt.canvass(prepare, vote, deadline).await;
        let in_time = caller.now() < deadline;
        let results = match votes {
            // Only a stall brings votes this late, and the ledger may have forgotten the token.
            Ok(_) if caller.now() > deadline + GRACE => {
                attempt.abort(deadline).await;
                return Err(Failure::Unknown);
            }
            Ok(votes) => Part::merge(&attempt.parts, votes),
            Err(Setback::TooOld { partition, .. }) if !in_time => {
                out_of_time(&attempt.parts, partition)
            }
            Err(setback) => {
                attempts.give_up(attempt, setback, deadline).await?;
                continue;
            }
        };

        // A cancellation asks the ledger too: the replay of a committed transfer may well fail its
        // own condition.
        let commits = results.iter().all(ActionResult::is_done);
        let Ticket { request, meaning, .. } = ticket;
        let verdict = if commits {
            let keys = actions.iter().map(|action| action.key.clone()).collect();
            Verdict::Commit { request, meaning, issued, keys }
        } else {
            Verdict::Cancel { request }
        };
        // From here on only the ledger ends the attempt. Without its answer, recovery will ask.
        let decision = caller.decide(ticket.key, timestamp, verdict, deadline + GRACE).await?;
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
