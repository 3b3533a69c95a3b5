//! Why an expression fails on a change, in words that quote no value.

use cel::ExecutionError;

use super::compile::Program;
use super::row::{UNCHANGED, UNREADABLE};

/// An expression has failed on a change.
#[derive(Clone, Debug)]
pub struct EvaluationError {
    /// What went wrong, as the end of a sentence.
    pub why: String,
    /// What the user can do.
    pub fix: &'static str,
    /// The column, if the cause is that its value is not known.
    pub unknown_column: Option<String>,
}

const CORRECT: &str = "correct the expression, then replay the dead letter";
const GUARD: &str = "guard what may be null, as in before != null && …, and convert text with decimal()";

impl EvaluationError {
    pub(super) fn new(why: impl Into<String>) -> Self {
        Self { why: why.into(), fix: CORRECT, unknown_column: None }
    }

    pub(super) fn unchanged(column: &str) -> Self {
        Self {
            why: format!("it reads {column:?}, which the change leaves out as unchanged"),
            fix: "set REPLICA IDENTITY FULL on the source table",
            unknown_column: Some(column.into()),
        }
    }

    /// Most of the crate's own messages quote values, so only names and types are taken from them.
    pub(super) fn of(error: &ExecutionError, program: &Program) -> Self {
        let (why, fix) = match error {
            ExecutionError::FunctionError { function, message: column } if function == UNCHANGED => {
                return Self::unchanged(column);
            }
            ExecutionError::FunctionError { function, message: column } if function == UNREADABLE => {
                (format!("the value of {column:?} is nested too deeply or out of range"), "use another column")
            }
            ExecutionError::NoSuchKey(name) if program.fields.contains(name.as_str()) => {
                (format!("there is no {name:?}"), "correct the name, or guard it with has() or a test of table")
            }
            ExecutionError::NoSuchKey(_) | ExecutionError::IndexOutOfBounds(_) => {
                ("it looks up a member that is not there".into(), "guard the lookup with in or size()")
            }
            ExecutionError::NoSuchOverload(types) => (types.to_string(), GUARD),
            ExecutionError::UnexpectedType { got, want } => (format!("it finds {got} where it needs {want}"), GUARD),
            ExecutionError::UnsupportedBinaryOperator(name, ..) => (format!("{name} does not take these types"), GUARD),
            ExecutionError::FunctionError { function, .. } => (format!("{function}() refuses a value"), CORRECT),
            ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
                ("it divides by zero".into(), CORRECT)
            }
            ExecutionError::Overflow(..) => ("an integer overflows".into(), "calculate with decimal()"),
            _ => ("it cannot be evaluated".into(), CORRECT),
        };
        Self { why, fix, unknown_column: None }
    }
}
