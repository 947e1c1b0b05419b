//! Sextant's stateless router: DynamoDB's HTTP API.

mod access;
mod api;
mod auth;
mod error;
mod http;
mod legacy;
mod partiql;
mod routing;
mod streams;

pub use access::{Access, Grant};
pub use api::{Api, ApiRequest};
pub use auth::{Claim, FileError, KeyEntry, Keys, KeysWatcher, TomlFile, parse_keys};
pub use error::{ApiError, ApiResult};
pub use http::{Admission, Endpoint, Limits, serve_monitor};
pub use routing::Router;
