//! Scripted tests of one storage node, whose time and messages are in the test's hands.

mod copies;
mod expiry;
mod history;
mod indexes;
mod node;
