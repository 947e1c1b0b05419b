//! Checks that what clients saw is strictly serializable: that the calls could have run one at a
//! time, each at some moment between its start and its end.
//!
//! Every item is a list of numbers, and an absent item is the empty list. There are two checkers.
//! [`check_appends`] takes only reads and appends of unique values. A list then spells out the order
//! of its writes, so no search is needed and histories can be very long. [`search`] takes every
//! kind of action and tries orders, so histories must be small.
//!
//! # Recording a history
//!
//! - Take `start` before the first byte is sent and `end` after the answer, from one clock.
//! - Attempts that share a token are one call. It is `Committed` if any attempt succeeded, and
//!   otherwise `Unknown` if any attempt had no clear answer.
//! - A write that is sent again without a token may apply twice, and rightly so. Record each
//!   attempt as a call of its own, and give it new values.
//! - If an answer does not say what a read saw, as with a replayed token, leave that read out.
//! - End with reads of every item. A write that nobody looks for cannot be found missing.
//!
//! Nothing here does I/O, and the same history always gives the same verdict.

mod appends;
mod call;
mod graph;
mod search;
mod verdict;

pub use appends::check_appends;
pub use call::{Action, Call, Key, Outcome, Value};
pub use search::search;
pub use verdict::{Anomaly, Kind, Verdict};
