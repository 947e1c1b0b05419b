//! Sextant's parser and evaluator of DynamoDB expressions.
//!
//! A router parses an expression once, with its [`Placeholders`] filled in, and storage nodes
//! evaluate the result. Conditions and updates are flat lists in postfix order, not trees, so no
//! expression is deep enough to overflow a stack when it is evaluated, sent, received or dropped.
//! Their fields are public, because the legacy parameters and PartiQL build them directly.

mod condition;
mod constants;
mod key_condition;
mod operands;
mod parse;
mod path;
mod placeholders;
mod projection;
mod update;

pub use condition::{Comparator, Condition, Operand, Step, Test};
pub use constants::{Constant, Constants};
pub use key_condition::{KeyCondition, KeyTest};
pub use operands::{MAX_IN_OPERANDS, describe};
pub use parse::{MAX_EXPRESSION_BYTES, MAX_OPERATORS};
pub use path::{Path, Segment};
pub use placeholders::Placeholders;
pub use projection::Projection;
pub use update::{Change, Term, Update};
