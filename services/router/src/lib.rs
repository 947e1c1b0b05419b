//! Sextant's stateless router: DynamoDB's HTTP API.

mod access;
mod api;
mod error;
mod routing;
pub mod legacy;

pub use access::{Access, Grant};
pub use api::{Api, ApiRequest};
pub use error::{ApiError, ApiResult};
pub use routing::Router;
