//! A self-hosted, replicated database with DynamoDB's API and real transactions.
