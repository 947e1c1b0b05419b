//! DynamoDB's request shapes: JSON in, typed operations to the routing core, JSON out.

use futures::channel::oneshot;
use sextant_protocol::{ClientCall, Operation, Outcome};
use tokio::sync::mpsc;

use crate::access::Grant;
use crate::error::{ApiError, ApiResult};

pub struct Api {
    calls: mpsc::Sender<ClientCall>,
}

/// A request whose sender is known.
#[derive(Clone, Copy, Debug)]
pub struct ApiRequest<'a> {
    /// The whole `X-Amz-Target` header.
    pub target: &'a str,
    pub body: &'a [u8],
    pub grant: &'a Grant,
    /// The `amz-sdk-invocation-id` header, which an SDK's retries of one call share.
    pub invocation_id: Option<&'a str>,
    /// The `Host` header.
    pub host: &'a str,
    /// Whether the request came over TLS.
    pub secure: bool,
}

impl Api {
    pub fn new(calls: mpsc::Sender<ClientCall>) -> Api {
        Api { calls }
    }

    /// Answers with the JSON body of a successful reply.
    pub async fn handle(&self, _request: ApiRequest<'_>) -> ApiResult<Vec<u8>> {
        Err(ApiError::unknown_operation(""))
    }

    /// Whether every partition has a leader in reach.
    pub async fn is_ready(&self) -> bool {
        let (reply, answer) = oneshot::channel();
        self.calls.try_send(ClientCall { operation: Operation::Ready, reply }).is_ok()
            && matches!(answer.await, Ok(Ok(Outcome::Ready)))
    }

    /// One of a fixed set of names, fit to be a metric's label.
    pub fn operation_name(_target: &str) -> &'static str {
        "Unknown"
    }
}
