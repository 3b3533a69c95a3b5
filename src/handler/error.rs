//! How a handler says what is to become of a change that it did not take.

use std::fmt::{self, Display};

use deltafan_core::Failure;

const CODE: &str = "handler";

/// Why a handler did not take a change. The constructor decides what happens next.
///
/// Other errors do not convert by themselves, since only you can tell an outage from a bad row. Write, for instance,
/// `.map_err(HandlerError::outage)?`.
#[derive(Clone, Debug)]
pub struct HandlerError(pub(super) Box<Failure>);

impl HandlerError {
    /// What the handler needs is away. The sink waits and tries again, for as long as it takes.
    ///
    /// The cause is logged, so it should quote no row.
    pub fn outage(cause: impl Display) -> Self {
        Self::new(Failure::outage(CODE, cause.to_string()))
    }

    /// This change may succeed later. It is tried up to `retry.max_attempts` times, and is then a dead letter.
    ///
    /// The cause may quote the row: it goes into the dead letter, and into no log.
    pub fn transient(cause: impl Display) -> Self {
        Self::new(Failure::transient(CODE, "the handler failed on the change").with_detail(cause.to_string()))
    }

    /// This change can never succeed. It is a dead letter at once, and the other changes flow on.
    ///
    /// The cause may quote the row: it goes into the dead letter, and into no log.
    pub fn rejected(cause: impl Display) -> Self {
        Self::new(Failure::rejected(CODE, "the handler rejected the change").with_detail(cause.to_string()))
    }

    /// An operator has to act. The sink stops at this change, and tries it again now and then.
    ///
    /// The cause is logged, so it should say what to do, and quote no row.
    pub fn blocked(cause: impl Display) -> Self {
        Self::new(Failure::blocked(CODE, cause.to_string()))
    }

    pub(super) fn unhandled_truncate(table: &str) -> Self {
        let failure = Failure::blocked("truncate", format!("{table} was truncated, which the handler does not take"));
        Self::new(failure.with_fix("implement Handler::truncated, or leave \"truncate\" out of the sink's operations"))
    }

    pub(super) fn unchanged(table: &str, column: &str) -> Self {
        let message = format!("the handler reads {column:?} of {table}, which the change leaves out as unchanged");
        let fix = "look at Change::unchanged first, or set REPLICA IDENTITY FULL on the source table";
        Self::new(Failure::rejected("row_type", message).with_fix(fix))
    }

    pub(super) fn wrong_type(table: &str, part: &str, r#type: &str, error: &serde_json::Error) -> Self {
        let failure = Failure::rejected("row_type", format!("the {part} of {table} does not fit {type}"));
        Self::new(failure.with_fix("change the type, then replay the dead letter").with_detail(error.to_string()))
    }

    fn new(failure: Failure) -> Self {
        Self(Box::new(failure))
    }
}

impl Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for HandlerError {}
