//! Load tests and history checks for any DynamoDB endpoint.
