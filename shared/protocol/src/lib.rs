//! What Sextant's services say to each other, and the shape that each of them has.
//!
//! A request changes form once at each border. The router turns JSON into an [`Operation`], and
//! that into [`Request`]s to coordinators and partition leaders. A leader turns those into a batch
//! of puts and deletes, which is all that its followers see.

mod action;
mod catalog;
mod history;
mod layout;
mod ledger;
mod message;
mod operation;
mod page;
mod parcel;
mod service;
mod timestamp;

pub use action::*;
pub use catalog::*;
pub use history::*;
pub use layout::*;
pub use ledger::*;
pub use message::*;
pub use operation::*;
pub use page::*;
pub use parcel::*;
pub use service::*;
pub use timestamp::*;
