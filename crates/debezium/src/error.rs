//! Why a record cannot be decoded.

use std::borrow::Cow;
use std::fmt::Display;

use deltafan_core::{Class, Failure};

/// Names the place and the problem. It never quotes a value, because it is logged.
#[derive(Clone, Debug)]
pub struct DecodeError {
    problem: Cow<'static, str>,
    fix: Option<Cow<'static, str>>,
    /// The code to block with, if the record is sound and a setting or the replica has to change.
    blocks: Option<&'static str>,
}

impl DecodeError {
    pub fn new(problem: impl Into<Cow<'static, str>>) -> Self {
        Self { problem: problem.into(), fix: None, blocks: None }
    }

    pub fn expected(what: &str) -> Self {
        Self::new(format!("expected {what}"))
    }

    pub fn not_the_format(what: &str) -> Self {
        Self::new(format!("its {what} is not the one that source.format names"))
            .with_fix("change or remove source.format")
    }

    pub fn with_fix(self, fix: impl Into<Cow<'static, str>>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    pub fn blocking(self, code: &'static str) -> Self {
        Self { blocks: Some(code), ..self }
    }

    /// For a fault of the connector's settings, which each of the topic's records will have.
    pub fn of_every_record(self) -> Self {
        self.blocking("converter")
    }

    pub fn within(self, place: impl Display) -> Self {
        Self { problem: format!("{place}: {}", self.problem).into(), ..self }
    }

    pub fn in_column(self, name: &str) -> Self {
        self.within(format_args!("column {name:?}"))
    }
}

impl From<DecodeError> for Failure {
    fn from(error: DecodeError) -> Self {
        let (class, code) = error.blocks.map_or((Class::Rejected, "undecodable"), |code| (Class::Blocked, code));
        Self::new(class, code, format!("cannot decode the record: {}", error.problem))
            .with_fix(error.fix.unwrap_or("check what writes to this topic, and with which converter".into()))
    }
}
