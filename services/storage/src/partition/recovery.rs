//! Marks whose coordinator has gone quiet. A participant never decides alone: it asks the
//! coordinator, which may just be waiting in a queue elsewhere, and failing that the ledger.

use std::time::Duration;

use sextant_calls::Caller;
use sextant_protocol::{
    CoordinatorRequest, Decision, LedgerKey, NodeId, PartitionId, PartitionRequest, Reply, Request,
    Timestamp, Verdict,
};

use super::Partition;
use crate::metrics;

impl Partition {
    /// The link to `coordinator` broke, so its marks need not grow old first.
    pub(super) fn suspect(&mut self, coordinator: NodeId) {
        for mark in self.marks.values_mut().filter(|mark| mark.record.coordinator == coordinator) {
            mark.inquiry_due = Duration::ZERO;
        }
    }

    pub(super) fn recover(&mut self, caller: &Caller) {
        let now = caller.now();
        for (&attempt, mark) in self.marks.iter_mut().filter(|(_, mark)| mark.inquiry_due <= now) {
            mark.inquiry_due = now + caller.policy().recovery_after;
            let (coordinator, key) = (mark.record.coordinator, mark.record.ledger);
            caller.spawn(settle(caller.clone(), self.id, attempt, coordinator, key));
        }
    }
}

/// Every step may be repeated, so one that fails is simply left to the next inquiry.
async fn settle(
    caller: Caller,
    partition: PartitionId,
    attempt: Timestamp,
    coordinator: NodeId,
    key: LedgerKey,
) {
    let patience = caller.policy().recovery_after;
    let inquiry = Request::Coordinator(CoordinatorRequest::Inquire(attempt));
    if caller.call(coordinator, inquiry, caller.now(), patience / 2).await == Ok(Reply::Flag(true))
    {
        return;
    }
    let Ok(decision) = caller.decide(key, attempt, Verdict::Abort, caller.now() + patience).await
    else {
        return;
    };
    metrics::RECOVERIES.inc();
    let commit = matches!(decision, Decision::Won { winner, .. } if winner == attempt);
    let finish = PartitionRequest::Finish { timestamp: attempt, commit };
    let _ = caller.insist(partition, &finish, caller.now() + patience).await;
}
