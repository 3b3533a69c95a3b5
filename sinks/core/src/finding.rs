//! What `deltafan check` reports.

use serde::Serialize;

use crate::Failure;

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// This works.
    Ok,
    /// This works, but may go wrong.
    Warning,
    /// This would keep changes from flowing.
    Error,
}

/// One thing that a check found. It holds no secret and no row's value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// What was found.
    pub message: String,
    /// What the operator can do.
    pub fix: Option<String>,
}

impl Finding {
    /// Something that works.
    pub fn ok(message: impl Into<String>) -> Self {
        Self { severity: Severity::Ok, message: message.into(), fix: None }
    }

    /// Something that may go wrong.
    pub fn warning(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, message: message.into(), fix: Some(fix.into()) }
    }

    /// Something that would keep changes from flowing.
    pub fn error(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Error, message: message.into(), fix: Some(fix.into()) }
    }
}

impl From<Failure> for Finding {
    fn from(failure: Failure) -> Self {
        Self { severity: Severity::Error, message: failure.message, fix: failure.fix }
    }
}
