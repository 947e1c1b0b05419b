//! Failures of the machine. No request causes one, and the node must stop after any of them.

use std::fmt::Display;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// A read, write or sync failed. The disk may be full.
    #[error("{0}")]
    Disk(String),
    /// The folder or the configuration is not one that this node may use.
    #[error("{0}")]
    Refused(String),
    #[error(
        "the log is damaged: {0}. This node may have forgotten writes or votes that it \
         acknowledged, so it will not run on this data folder"
    )]
    DamagedLog(String),
    #[error("the store is damaged: {0}")]
    DamagedStore(String),
}

impl Fault {
    /// For `map_err`: says what was being done when the disk failed.
    pub(crate) fn while_trying<E: Display>(to: impl Display) -> impl FnOnce(E) -> Fault {
        move |error| Fault::Disk(format!("cannot {to}: {error}"))
    }
}
