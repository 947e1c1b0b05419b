//! The order of transactions.

use serde::{Deserialize, Serialize};

/// A position in the serial order. No two are equal, so one also names a transaction's attempt.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Timestamp {
    pub micros: u64,
    /// Drawn afresh each time a process starts.
    pub issuer: u64,
    /// Never repeats within one issuer.
    pub counter: u64,
}

impl Timestamp {
    /// Below every timestamp that is ever issued.
    pub const ZERO: Timestamp = Timestamp { micros: 0, issuer: 0, counter: 0 };
}
