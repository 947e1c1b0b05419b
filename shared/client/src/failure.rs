//! Why an attempt did not succeed, and what that says about its effect.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Conflict,
    Condition,
    Throttled,
    /// Any other 4xx answer.
    Rejected,
    /// No connection could be made, so nothing was sent.
    Unreachable,
    /// A 5xx answer, or word that an earlier attempt with the same token is still running.
    ServerError,
    Timeout,
    Disconnected,
    /// A success that lacks items that were asked for, or a batch with unprocessed items.
    Incomplete,
}

impl Cause {
    /// Whether the attempt may have taken effect, or may yet.
    pub fn leaves_doubt(self) -> bool {
        matches!(self, Self::ServerError | Self::Timeout | Self::Disconnected | Self::Incomplete)
    }

    pub fn may_pass(self) -> bool {
        !matches!(self, Self::Condition | Self::Rejected)
    }
}

#[derive(Debug)]
pub struct Failure {
    pub cause: Cause,
    /// The name of DynamoDB's error, or empty if there was no answer.
    pub error: String,
    pub message: String,
}

impl Failure {
    pub fn new(cause: Cause, message: impl fmt::Display) -> Self {
        Self { cause, error: String::new(), message: message.to_string() }
    }

    pub fn from_reply(status: u16, body: &[u8]) -> Self {
        let reply: Value = serde_json::from_slice(body).unwrap_or_default();
        let error =
            reply["__type"].as_str().and_then(|name| name.rsplit('#').next()).unwrap_or_default();
        let reasons = reply["CancellationReasons"].as_array().map_or(&[][..], Vec::as_slice);
        let because = |code: &str| reasons.iter().any(|reason| reason["Code"] == code);
        let cause = match error {
            _ if !(400..500).contains(&status) => Cause::ServerError,
            "TransactionInProgressException" => Cause::ServerError,
            "ConditionalCheckFailedException" => Cause::Condition,
            "TransactionConflictException" => Cause::Conflict,
            "ThrottlingException"
            | "ProvisionedThroughputExceededException"
            | "RequestLimitExceeded" => Cause::Throttled,
            _ if because("TransactionConflict") => Cause::Conflict,
            _ if because("ConditionalCheckFailed") => Cause::Condition,
            _ if because("ThrottlingError") || because("ProvisionedThroughputExceeded") => {
                Cause::Throttled
            }
            _ => Cause::Rejected,
        };
        let said = reply["message"].as_str().or(reply["Message"].as_str());
        let said = said.map_or_else(|| String::from_utf8_lossy(body), Into::into);
        // The server's words end up on a terminal, so they must not carry its control codes.
        let message = format!("{status} {error}: {said}")
            .chars()
            .filter(|c| !c.is_control())
            .take(300)
            .collect();
        Self { cause, error: error.to_owned(), message }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_error_reply_has_its_cause() {
        let cancelled = |code| {
            format!(
                r#"{{"__type":"x#TransactionCanceledException","CancellationReasons":[{{"Code":"None"}},{{"Code":"{code}"}}]}}"#
            )
        };
        let plain = |name| format!(r#"{{"__type":"com.amazonaws.dynamodb.v20120810#{name}"}}"#);
        for (status, body, cause) in [
            (400, cancelled("TransactionConflict"), Cause::Conflict),
            (400, cancelled("ConditionalCheckFailed"), Cause::Condition),
            (400, cancelled("ThrottlingError"), Cause::Throttled),
            (400, cancelled("ValidationError"), Cause::Rejected),
            (400, plain("TransactionConflictException"), Cause::Conflict),
            (400, plain("ConditionalCheckFailedException"), Cause::Condition),
            (400, plain("ThrottlingException"), Cause::Throttled),
            (400, plain("TransactionInProgressException"), Cause::ServerError),
            (503, plain("ThrottlingException"), Cause::ServerError),
            (502, "<html>".to_owned(), Cause::ServerError),
        ] {
            assert_eq!(Failure::from_reply(status, body.as_bytes()).cause, cause, "{body}");
        }
    }
}
