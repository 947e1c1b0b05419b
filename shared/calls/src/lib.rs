//! Requests and replies between Sextant's services, without I/O.
