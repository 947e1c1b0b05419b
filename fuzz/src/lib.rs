//! One fuzz target for each parser that Sextant has of its own.
//!
//! Each is an ordinary function that panics if a promise is broken, and says whether its input was
//! accepted. libFuzzer calls them from `fuzz_targets/`, and a seeded test calls them too.

mod api;
mod links;
mod seeds;
mod values;

pub use api::{requests, signatures, statements};
pub use links::{frames, packets};
pub use seeds::{TARGETS, Target};
pub use values::{expressions, keys, numbers, packed_items};
