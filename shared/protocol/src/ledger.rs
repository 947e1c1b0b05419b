//! What is said to the ledger, and what it answers.

use serde::{Deserialize, Serialize};
use sextant_item::ItemKey;

use crate::{Timestamp, Transaction};

/// A ledger record's key: a digest of the caller's access key and the ClientRequestToken, or else
/// the request id. The digest is cryptographic, so one caller cannot hit another's record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LedgerKey(pub [u8; 16]);

impl LedgerKey {
    /// Places the record in a partition.
    pub fn hash(&self) -> u32 {
        let [a, b, c, d, ..] = self.0;
        u32::from_be_bytes([a, b, c, d])
    }
}

/// Names one call by a client. An SDK's retries of that call share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RequestId(pub [u8; 16]);

/// A digest of what a request means, whatever the order and spacing of its JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meaning(pub [u8; 16]);

/// All that the ledger knows a write transaction by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub key: LedgerKey,
    pub request: RequestId,
    pub meaning: Meaning,
}

impl Ticket {
    /// How this request ends when another attempt, which meant `winner`, has its token.
    pub fn replay(&self, winner: Meaning) -> Transaction {
        if winner == self.meaning { Transaction::Replayed } else { Transaction::Mismatch }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    /// `issued` is when the router took the request. `keys` are the marked items, kept until each
    /// has acknowledged the commit.
    Commit { request: RequestId, meaning: Meaning, issued: Timestamp, keys: Vec<ItemKey> },
    /// By recovery. The request may still commit in a later attempt.
    Abort,
    /// The client will be told, so no attempt of this request may ever commit.
    Cancel { request: RequestId },
}

/// A record as it stands after a verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Decision {
    Won {
        winner: Timestamp,
        meaning: Meaning,
    },
    /// No attempt at or below `fence` can commit. `cancelled` speaks of the verdict's request.
    Open {
        fence: Timestamp,
        cancelled: bool,
    },
    /// The request was issued at or below the ledger's floor, so it may be a late copy of one whose
    /// record is gone. Only a router that is still waiting may issue it again.
    Forgotten {
        floor: Timestamp,
    },
}
