//! What a checker concludes.

use std::fmt;

use crate::Call;

#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    Serializable,
    /// At least one, and only the first few.
    Anomalies(Vec<Anomaly>),
    /// The search reached its bound, or the history is not one that this checker takes. Never a pass.
    Undecided(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A write that succeeded or was seen is gone.
    Lost,
    /// A write took effect twice.
    Doubled,
    /// Part of a transaction was seen without the rest.
    Torn,
    /// A write that was refused was seen.
    AbortedButVisible,
    /// A value was seen that nobody wrote to that item.
    Unwritten,
    /// Each of some calls must come before the next, in a ring.
    Cycle,
    /// The search tried every order.
    NoSerialOrder,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Anomaly {
    pub kind: Kind,
    /// The positions in the history of the calls that the story is about.
    pub calls: Vec<usize>,
    pub story: String,
}

impl Anomaly {
    pub(crate) fn new(
        kind: Kind,
        what: impl fmt::Display,
        history: &[Call],
        calls: &[usize],
    ) -> Self {
        let title = match kind {
            Kind::Lost => "Lost write",
            Kind::Doubled => "Doubled write",
            Kind::Torn => "Torn transaction",
            Kind::AbortedButVisible => "Refused write is visible",
            Kind::Unwritten => "Value from nowhere",
            Kind::Cycle => "Cycle",
            Kind::NoSerialOrder => "No serial order",
        };
        let cast: Vec<_> =
            calls.iter().map(|&number| format!("\n  call {number}: {}", history[number])).collect();
        Self { kind, calls: calls.to_vec(), story: format!("{title}: {what}{}", cast.concat()) }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Serializable => f.write_str("strictly serializable"),
            Self::Anomalies(anomalies) => {
                anomalies.iter().try_for_each(|anomaly| writeln!(f, "{}", anomaly.story))
            }
            Self::Undecided(why) => write!(f, "undecided: {why}"),
        }
    }
}
