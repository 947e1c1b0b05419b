//! What an operator meets before a server runs, and the HTTP server under small limits.
//! Tests of running clusters are in `tests/e2e`.

mod connections;
mod files;
mod folder;
mod setup;
