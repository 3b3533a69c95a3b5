//! Why a change was not delivered, and what follows from that.

use std::fmt;
use std::time::Duration;

/// What the delivery loop does about a failure. A sink only picks the class; an error it does not know is `Blocked`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// The destination is away. Wait with backoff, using no attempts.
    Outage,
    /// This change may succeed later. Retry up to `max_attempts`, then write a dead letter.
    Transient,
    /// This change can never succeed. Write a dead letter at once.
    Rejected,
    /// An operator has to act. Stop at this change, say what to do, and look again periodically.
    Blocked,
}

/// The codes that mean something to the delivery loop. Each sink names its other failures itself.
pub mod code {
    /// The destination refused our credentials. Secret files are read again before the next try.
    pub const CREDENTIALS: &str = "credentials";
    /// A TLS handshake failed. Certificate files are read again before the next try.
    pub const TLS: &str = "tls";
    /// A change is not delivered because an earlier one of its row is a dead letter. Such letters do not count toward
    /// `max_in_a_row`.
    pub const BEHIND_DEAD_LETTER: &str = "behind_dead_letter";
    /// A queue has refused a change for now. It waits as in an outage, but other changes are still sent.
    pub const NACKED: &str = "nacked";
    /// An operator has had a change skipped. Its letter is written whatever `on_bad_record` and `max_in_a_row` say.
    pub const SKIPPED: &str = "skipped";
    /// The same, for a record that the sink could not make a change of.
    pub const SKIPPED_UNDECODED: &str = "skipped_undecoded";
    /// A change is not delivered because another of its transaction's message is a dead letter. Its letter is written
    /// whatever `on_bad_record` and `max_in_a_row` say.
    pub const TRANSACTION_REFUSED: &str = "transaction_refused";
    /// Different rows of a table may have the same key, and a replica would keep only one of them.
    pub const KEY_NOT_UNIQUE: &str = "key_not_unique";
}

/// What to do about [`code::KEY_NOT_UNIQUE`].
pub const KEY_NOT_UNIQUE_FIX: &str = "give the table a unique key in the connector's message.key.columns (its \
    PartitionRouting transformation can partition by other columns), then fill the target anew with `deltafan backfill`; if \
    the key is unique, give [source.connector] a message.key.columns without this table, even an empty one, which \
    also vouches for keys from ExtractField";

/// What went wrong, and what to do about it.
///
/// It prints as its message and fix. Neither of those may hold a secret or a row's value, as they are logged.
#[derive(Clone, PartialEq, Eq)]
pub struct Failure {
    /// What happens next.
    pub class: Class,
    /// A stable name in `snake_case` for this kind of failure, to filter and count by.
    pub code: &'static str,
    /// What happened, and where.
    pub message: String,
    /// What the operator can do.
    pub fix: Option<String>,
    /// The destination's own words. They may quote row values, so they go into the dead letter and nowhere else.
    pub detail: Option<String>,
    /// How long the destination asked us to wait.
    pub retry_after: Option<Duration>,
    /// Whether the destination may fail so for one row alone, as well as for all. The delivery loop finds out which:
    /// while other rows are delivered, the failure counts as [`Class::Transient`].
    pub is_ambiguous: bool,
}

impl Failure {
    /// A failure of the given class.
    pub fn new(class: Class, code: &'static str, message: impl Into<String>) -> Self {
        Self { class, code, message: message.into(), fix: None, detail: None, retry_after: None, is_ambiguous: false }
    }

    /// See [`Class::Outage`].
    pub fn outage(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(Class::Outage, code, message)
    }

    /// See [`Class::Transient`].
    pub fn transient(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(Class::Transient, code, message)
    }

    /// See [`Class::Rejected`].
    pub fn rejected(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(Class::Rejected, code, message)
    }

    /// See [`Class::Blocked`].
    pub fn blocked(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(Class::Blocked, code, message)
    }

    /// Adds what the operator can do.
    #[must_use]
    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    /// See [`is_ambiguous`](Self::is_ambiguous).
    #[must_use]
    pub fn ambiguous(self) -> Self {
        Self { is_ambiguous: true, ..self }
    }

    /// Adds the destination's own words, for the dead letter.
    #[must_use]
    pub fn with_detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.fix.iter().try_for_each(|fix| write!(f, "; {fix}"))
    }
}

/// Leaves out `detail`, so that no way of logging a failure shows a row's values.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}: {self}", self.class, self.code)
    }
}

impl std::error::Error for Failure {}
