//! Sextant's parser and evaluator of DynamoDB expressions.
