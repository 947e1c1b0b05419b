//! Sextant's in-process and TCP links.
