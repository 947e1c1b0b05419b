//! Telling the ledger which committed transactions have reached all their items, so that their
//! records may one day go.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use sextant_item::ItemKey;
use sextant_protocol::{LedgerKey, PartitionId, PartitionRequest, Timestamp};

use crate::Context;
use crate::attempt::tell;

/// Nobody waits for a completion, so they are gathered for this long.
const BATCH_TIME: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Completions(RefCell<BTreeMap<PartitionId, Vec<(LedgerKey, Timestamp)>>>);

impl Context {
    pub(crate) fn complete(self: &Rc<Self>, key: LedgerKey, winner: Timestamp) {
        let mut pending = self.completions.0.borrow_mut();
        if pending.is_empty() {
            self.spawn(async |context| send_batch(context).await);
        }
        let ledger = self.caller.layout().partition_of(key.hash());
        pending.entry(ledger).or_default().push((key, winner));
    }
}

/// One that is lost is made good when the ledger asks for its transaction to be resumed.
async fn send_batch(context: &Context) {
    let caller = &context.caller;
    caller.sleep(BATCH_TIME).await;
    let sends = context.completions.0.take().into_iter().map(|(ledger, winners)| async move {
        caller.insist(ledger, &PartitionRequest::Complete(winners), caller.deadline()).await
    });
    join_all(sends).await;
}

/// Finishes a committed transaction whose own coordinator may be gone.
pub(crate) async fn resume(
    context: &Rc<Context>,
    key: LedgerKey,
    winner: Timestamp,
    keys: &[ItemKey],
) {
    let layout = context.caller.layout();
    let partitions: BTreeSet<_> = keys.iter().map(|key| layout.partition_of(key.hash())).collect();
    if tell(&context.caller, partitions.into_iter(), winner, true).await {
        context.complete(key, winner);
    }
}
