//! What a log entry holds. Its first byte says which of these it is.

use serde::{Deserialize, Serialize};

use crate::membership::Membership;
use crate::rows;
use crate::wire::{Blob, append};

#[derive(Serialize, Deserialize)]
pub(crate) enum Content<'a> {
    /// A batch of puts and deletes follows.
    Writes,
    Membership(Membership),
    /// Every replica is to take a checksum of about `bytes` of its state, from this key on.
    Check {
        #[serde(borrow)]
        from: Blob<'a>,
        bytes: u32,
    },
}

impl Content<'_> {
    /// No bytes at all, as in a new leader's first entry, are no writes.
    pub fn of(data: &[u8]) -> Option<Content<'_>> {
        if data.is_empty() { Some(Content::Writes) } else { postcard::from_bytes(data).ok() }
    }

    pub fn is_well_formed(data: &[u8]) -> bool {
        Content::of(data).is_some_and(|content| match content {
            Content::Writes => rows::is_well_formed(data),
            Content::Membership(membership) => membership.is_sound(),
            Content::Check { .. } => true,
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut data = Vec::new();
        append(&mut data, self);
        data
    }
}

/// The membership that the entry at `index` sets, if it is that kind of entry.
pub(crate) fn membership_in(data: &[u8], index: u64) -> Option<Membership> {
    let Content::Membership(membership) = Content::of(data)? else { return None };
    Some(Membership { index, ..membership })
}
