//! Telling the ledger which committed transactions have reached all their items, so that their
//! records may one day go.

use std::cell::RefCell;
use std::collections::BTreeMap;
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
pub(crate) struct Completions(RefCell<Vec<(LedgerKey, Timestamp)>>);

impl Context {
    pub(crate) fn complete(self: &Rc<Self>, key: LedgerKey, winner: Timestamp) {
        let mut pending = self.completions.0.borrow_mut();
        if pending.is_empty() {
            self.spawn(async |context| send_batch(context).await);
        }
        pending.push((key, winner));
    }
}

/// One that is lost is made good when the ledger asks for its transaction to be resumed.
async fn send_batch(context: &Context) {
    context.caller.sleep(BATCH_TIME).await;
    let caller = &context.caller.fresh();
    let mut by_ledger: BTreeMap<PartitionId, Vec<_>> = BTreeMap::new();
    for (key, winner) in context.completions.0.take() {
        by_ledger.entry(caller.layout().partition_of(key.hash())).or_default().push((key, winner));
    }
    let sends = by_ledger.into_iter().map(|(ledger, winners)| async move {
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
    if tell(&context.caller, keys.iter(), winner, true).await {
        context.complete(key, winner);
    }
}
