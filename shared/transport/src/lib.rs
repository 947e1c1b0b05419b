//! What joins Sextant's state machines to the real world: a clock, each other, and TCP.
//!
//! A [`Host`] drives one or several services on one thread. Services of one host pass each other
//! messages as values. Services of different hosts are joined by [`Links`]: one TCP connection for
//! each pair of processes, read and written by the host's own task, so that a message costs no hop
//! between threads and a turn costs at most one write for each peer.
//!
//! This crate knows that messages have a sender and an order, and nothing of what they mean.

mod frame;
mod handshake;
mod host;
mod link;
mod links;
mod tls;

pub use frame::{FrameError, MAX_FRAME_BYTES, decode, encode};
pub use handshake::Membership;
pub use host::{Clock, Host};
pub use links::{Links, Reach};
pub use tls::{MutualTls, TlsError, certificate_name, https};
