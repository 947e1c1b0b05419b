//! Tests of real Sextant processes, as an application and an operator see them.
//!
//! They must pass on a machine that is busy with other work. So they wait for conditions and never
//! assert on a time, unless `E2E_TIMED` is set. `E2E_BINARY` names another binary to test.

#![allow(clippy::disallowed_methods, reason = "these tests watch real processes in real time")]

#[macro_use]
mod harness;

mod backups;
mod bad_input;
mod bank;
mod batches;
mod faults;
mod healing;
mod indexes;
mod items;
mod lifecycle;
mod migration;
mod operations;
mod pages;
mod partiql;
mod security;
mod streams;
mod tables;
mod tokens;
mod transactions;
