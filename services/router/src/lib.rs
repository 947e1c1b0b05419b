//! Sextant's stateless router: DynamoDB's HTTP API.
