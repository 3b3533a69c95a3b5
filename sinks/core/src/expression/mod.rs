//! CEL over a change: the [`Condition`] of a filter, and the [`Body`] of a message.
//!
//! The `cel` crate parses and evaluates. It has no decimals and compares large integers as doubles, so the operators
//! that take numbers are replaced with exact ones.

mod body;
mod compile;
mod condition;
mod decimal;
mod error;
mod json;
mod operators;
mod row;
mod variables;

pub use self::body::Body;
pub use self::compile::Term;
pub use self::condition::Condition;
pub use self::error::EvaluationError;
pub use self::row::RowView;
pub use self::variables::Variables;
