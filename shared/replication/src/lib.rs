//! Sextant's Raft groups, shared log and sled checkpoints.
