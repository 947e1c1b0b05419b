//! Sextant's storage node: the rules of a partition.
