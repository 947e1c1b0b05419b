//! What a client asked for and what it was told.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Key = u32;
pub type Value = u64;

/// Reads and checks see the items as they were before any write of their own call. So a conditional
/// write is a check and a write of one key, and a write that returns the old item is a read and a write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// `seen` counts only if the call committed.
    Read {
        key: Key,
        seen: Vec<Value>,
    },
    Append {
        key: Key,
        value: Value,
    },
    /// Replaces the list with one that holds only `value`.
    Put {
        key: Key,
        value: Value,
    },
    Delete {
        key: Key,
    },
    /// Holds if the list ends with `last`, or if `last` is `None` and the item is absent.
    Check {
        key: Key,
        last: Option<Value>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It took effect once, between its start and its end. A read that succeeded is also this.
    Committed,
    /// It had no effect, because at some moment between its start and its end a check did not hold.
    ConditionFailed,
    /// It had no effect, and says nothing about the items: a conflict, throttling, or never sent.
    Refused,
    /// It took effect at most once, at any time after its start, even long after its end.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// Only for telling the story.
    pub client: u32,
    /// One call is before another only if its end is strictly less than the other's start.
    pub start_us: u64,
    pub end_us: u64,
    /// At most one write of each key.
    pub actions: Vec<Action>,
    pub outcome: Outcome,
}

impl Action {
    pub fn key(&self) -> Key {
        let (Self::Read { key, .. }
        | Self::Append { key, .. }
        | Self::Put { key, .. }
        | Self::Delete { key }
        | Self::Check { key, .. }) = self;
        *key
    }

    pub fn writes(&self) -> bool {
        !matches!(self, Self::Read { .. } | Self::Check { .. })
    }
}

impl Call {
    pub fn writes(&self) -> bool {
        self.actions.iter().any(Action::writes)
    }
}

/// Says why a history cannot be one that clients recorded, if it cannot.
pub(crate) fn malformed(calls: &[Call]) -> Option<String> {
    calls.iter().enumerate().find_map(|(number, call)| {
        let mut written: Vec<Key> =
            call.actions.iter().filter(|action| action.writes()).map(Action::key).collect();
        written.sort_unstable();
        if written.windows(2).any(|pair| pair[0] == pair[1]) {
            return Some(format!("call {number} writes one key twice"));
        }
        (call.end_us < call.start_us).then(|| format!("call {number} ends before it starts"))
    })
}

/// Lists in a story are cut to this many elements.
const LONGEST_TOLD: usize = 12;

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = |us: u64| us as f64 / 1e6;
        write!(
            f,
            "client {}, {:.6} to {:.6} s: ",
            self.client,
            seconds(self.start_us),
            seconds(self.end_us)
        )?;
        for action in self.actions.iter().take(LONGEST_TOLD) {
            match action {
                Action::Read { key, seen } if self.outcome == Outcome::Committed => {
                    write!(f, "read k{key} as {}; ", list(seen))
                }
                Action::Read { key, .. } => write!(f, "read k{key}; "),
                Action::Append { key, value } => write!(f, "append {value} to k{key}; "),
                Action::Put { key, value } => write!(f, "put [{value}] in k{key}; "),
                Action::Delete { key } => write!(f, "delete k{key}; "),
                Action::Check { key, last: Some(last) } => {
                    write!(f, "check that k{key} ends with {last}; ")
                }
                Action::Check { key, last: None } => write!(f, "check that k{key} is absent; "),
            }?;
        }
        if self.actions.len() > LONGEST_TOLD {
            write!(f, "and {} more; ", self.actions.len() - LONGEST_TOLD)?;
        }
        f.write_str(match self.outcome {
            Outcome::Committed => "succeeded",
            Outcome::ConditionFailed => "told that a condition failed",
            Outcome::Refused => "refused",
            Outcome::Unknown => "no clear answer",
        })
    }
}

pub(crate) fn list(values: &[Value]) -> String {
    let cut = values.len().saturating_sub(LONGEST_TOLD);
    let whole = format!("{:?}", &values[cut..]);
    if cut == 0 { whole } else { format!("[{cut} earlier values, {}", &whole[1..]) }
}
