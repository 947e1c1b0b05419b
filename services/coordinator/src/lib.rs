//! Sextant's transaction coordinator.
