//! Sextant's stateless router: DynamoDB's HTTP API.

mod access;
mod api;
mod error;

pub use access::{Access, Grant};
pub use api::{Api, ApiRequest};
pub use error::{ApiError, ApiResult};
