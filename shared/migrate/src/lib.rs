//! Moves tables in and out of Sextant.
