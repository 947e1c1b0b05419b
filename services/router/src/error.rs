//! Errors as DynamoDB's clients see them.
//!
//! A 4xx status promises that the request was not applied and never will be. A 5xx promises
//! nothing. DynamoDB is not consistent about the namespace of an error's type or about the case of
//! its message's key, and clients depend on both, so one table here records them for each type.

use std::borrow::Cow;
use std::fmt::Display;

use sextant_item::{Corrupt, Invalid};
use sextant_protocol::Failure;

const SERVICE: &str = "com.amazon.coral.service";
const VALIDATE: &str = "com.amazon.coral.validate";
const AVAILABILITY: &str = "com.amazon.coral.availability";
const DYNAMODB: &str = "com.amazonaws.dynamodb.v20120810";

pub type ApiResult<T> = Result<T, ApiError>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {message}", .class.kind)]
pub struct ApiError {
    class: &'static Class,
    message: Cow<'static, str>,
    /// One more member of the body: its name, and its value as JSON.
    detail: Option<Box<(&'static str, Vec<u8>)>>,
}

#[derive(Debug, PartialEq, Eq)]
struct Class {
    status: u16,
    namespace: &'static str,
    kind: &'static str,
    message_key: &'static str,
}

macro_rules! constructors {
    ($($name:ident: $status:literal $namespace:ident $kind:literal $message_key:literal;)*) => {
        impl ApiError {$(
            #[doc = concat!("`", $kind, "`, with status ", $status, ".")]
            pub fn $name(message: impl Into<Cow<'static, str>>) -> ApiError {
                let class = &Class {
                    status: $status,
                    namespace: $namespace,
                    kind: $kind,
                    message_key: $message_key,
                };
                ApiError { class, message: message.into(), detail: None }
            }
        )*}
    };
}

constructors! {
    validation: 400 VALIDATE "ValidationException" "message";
    serialization: 400 SERVICE "SerializationException" "Message";
    unknown_operation: 400 SERVICE "UnknownOperationException" "message";
    unrecognized_client: 400 SERVICE "UnrecognizedClientException" "message";
    invalid_signature: 400 SERVICE "InvalidSignatureException" "message";
    incomplete_signature: 400 SERVICE "IncompleteSignatureException" "message";
    missing_authentication_token: 400 SERVICE "MissingAuthenticationTokenException" "message";
    access_denied: 400 SERVICE "AccessDeniedException" "Message";
    too_large: 413 SERVICE "RequestEntityTooLargeException" "message";
    throttling: 400 AVAILABILITY "ThrottlingException" "message";
    not_found: 400 DYNAMODB "ResourceNotFoundException" "message";
    in_use: 400 DYNAMODB "ResourceInUseException" "message";
    limit_exceeded: 400 DYNAMODB "LimitExceededException" "message";
    table_not_found: 400 DYNAMODB "TableNotFoundException" "message";
    table_already_exists: 400 DYNAMODB "TableAlreadyExistsException" "message";
    table_in_use: 400 DYNAMODB "TableInUseException" "message";
    backup_in_use: 400 DYNAMODB "BackupInUseException" "message";
    recovery_unavailable: 400 DYNAMODB "PointInTimeRecoveryUnavailableException" "message";
    invalid_restore_time: 400 DYNAMODB "InvalidRestoreTimeException" "message";
    backup_not_found: 400 DYNAMODB "BackupNotFoundException" "message";
    condition_failed: 400 DYNAMODB "ConditionalCheckFailedException" "message";
    duplicate_item: 400 DYNAMODB "DuplicateItemException" "message";
    transaction_canceled: 400 DYNAMODB "TransactionCanceledException" "Message";
    transaction_conflict: 400 DYNAMODB "TransactionConflictException" "message";
    idempotent_mismatch: 400 DYNAMODB "IdempotentParameterMismatchException" "Message";
    expired_iterator: 400 DYNAMODB "ExpiredIteratorException" "message";
    trimmed_data: 400 DYNAMODB "TrimmedDataAccessException" "message";
    internal: 500 DYNAMODB "InternalServerError" "message";
    unavailable: 503 AVAILABILITY "ServiceUnavailableException" "message";
}

impl ApiError {
    /// A `ValidationException` with the opening that DynamoDB gives to most of them.
    pub fn invalid_parameter(reason: impl Display) -> ApiError {
        Invalid::parameter(reason).into()
    }

    /// Adds a member to the body. `json` must be a whole JSON value.
    pub fn with_detail(self, name: &'static str, json: Vec<u8>) -> ApiError {
        ApiError { detail: Some(Box::new((name, json))), ..self }
    }

    pub fn status(&self) -> u16 {
        self.class.status
    }

    /// The type's name without its namespace, such as `ValidationException`.
    pub fn kind(&self) -> &'static str {
        self.class.kind
    }

    /// Whether the request itself is at fault, so that sending it again would not help.
    pub fn blames_request(&self) -> bool {
        self.class.status < 500 && self.class.namespace != AVAILABILITY
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    /// The JSON body of the reply. An empty message is left out.
    pub fn body(&self) -> Vec<u8> {
        let Class { namespace, kind, message_key, .. } = self.class;
        let mut body = format!(r#"{{"__type":"{namespace}#{kind}""#).into_bytes();
        if let Some((name, json)) = self.detail.as_deref() {
            body.extend_from_slice(format!(r#","{name}":"#).as_bytes());
            body.extend_from_slice(json);
        }
        if !self.message.is_empty() {
            let message = serde_json::Value::from(self.message());
            body.extend_from_slice(format!(r#","{message_key}":{message}"#).as_bytes());
        }
        body.push(b'}');
        body
    }
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> ApiError {
        match failure {
            // Nothing was applied, and SDKs retry this type by themselves.
            Failure::Throttled | Failure::StaleTable(_) => {
                ApiError::throttling(format!("The request was not run: {failure}. Try it again."))
            }
            Failure::NoQuorum(_) | Failure::NoCoordinator | Failure::Moved => {
                ApiError::unavailable(format!("Service unavailable: {failure}"))
            }
            Failure::Unknown => ApiError::internal(format!("Internal server error: {failure}")),
        }
    }
}

impl From<Invalid> for ApiError {
    fn from(Invalid(text): Invalid) -> ApiError {
        ApiError::validation(text)
    }
}

impl From<Corrupt> for ApiError {
    fn from(corrupt: Corrupt) -> ApiError {
        ApiError::internal(format!("Internal server error: {corrupt}"))
    }
}
