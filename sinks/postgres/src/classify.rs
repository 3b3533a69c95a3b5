//! What an error of the driver or the server means for delivery.

use std::io::ErrorKind;

use deltafan_core::{Class, Failure};
use sqlx::postgres::PgDatabaseError;

use crate::code;

/// Classifies an error. The server's own words may quote a row, so they go only into the failure's `detail`.
pub fn classify(error: sqlx::Error) -> Failure {
    match &error {
        sqlx::Error::Database(reported) => match reported.try_downcast_ref::<PgDatabaseError>() {
            Some(reported) => ServerError::from(reported).classify(),
            None => unexpected_driver_error(&error),
        },
        sqlx::Error::Tls(cause) => handshake_failed(cause),
        // This is how rustls reports a certificate that it, or the server, does not accept.
        sqlx::Error::Io(cause) if cause.kind() == ErrorKind::InvalidData => handshake_failed(cause),
        sqlx::Error::Io(cause) => Failure::outage(code::CONNECTION, format!("cannot reach PostgreSQL: {cause}")),
        sqlx::Error::Configuration(_) => handshake_failed(&"the client's certificate or key cannot be used"),
        _ => unexpected_driver_error(&error),
    }
}

pub fn handshake_failed(cause: &dyn std::fmt::Display) -> Failure {
    Failure::blocked(code::TLS, format!("TLS with PostgreSQL failed: {cause}"))
        .with_fix("check the host and sslmode in the url, and tls.ca_file, tls.cert_file and tls.key_file")
}

fn unexpected_driver_error(error: &sqlx::Error) -> Failure {
    Failure::blocked(code::UNEXPECTED, "the server's answer was not understood")
        .with_fix("check that the url names a PostgreSQL server")
        .with_detail(error.to_string())
}

/// The fields of a server's error that matter here.
#[derive(Clone, Copy, Default)]
struct ServerError<'a> {
    state: &'a str,
    message: &'a str,
    detail: Option<&'a str>,
    column: Option<&'a str>,
    constraint: Option<&'a str>,
    /// Whether it comes from a `RAISE`, which may give any state, also one that would else call for an operator.
    is_raised: bool,
}

impl<'a> From<&'a PgDatabaseError> for ServerError<'a> {
    fn from(error: &'a PgDatabaseError) -> Self {
        Self {
            state: error.code(),
            message: error.message(),
            detail: error.detail(),
            column: error.column(),
            constraint: error.constraint(),
            is_raised: error.routine() == Some("exec_stmt_raise"),
        }
    }
}

impl ServerError<'_> {
    fn classify(self) -> Failure {
        let Self { state, message, .. } = self;
        let say = |what: &str| format!("{what} (SQLSTATE {state})");
        let outage = |code, what: &str| Failure::outage(code, say(what));
        let rejected = |code, what: &str| Failure::rejected(code, say(what));
        let blocked = |code, what: &str, fix: &str| Failure::blocked(code, say(what)).with_fix(fix);
        let refused = || rejected(code::CONSTRAINT, "a trigger or function refused the row");
        let violated = match (self.constraint, self.column) {
            (Some(constraint), _) => format!("constraint \"{constraint}\""),
            (None, Some(column)) => format!("column \"{column}\""),
            (None, None) => "a constraint".to_owned(),
        };
        // PgBouncer reports all its own errors as 08P01.
        let pooler_refused_login =
            state == "08P01" && ["authentication", "no such"].iter().any(|w| message.contains(w));

        let failure = match (state.get(..2).unwrap_or_default(), state) {
            ("28", _) if message.contains("certificate") => {
                blocked(code::TLS, "PostgreSQL wants a valid client certificate", "set tls.cert_file and tls.key_file")
            }
            (class, _) if class == "28" || pooler_refused_login => blocked(
                code::CREDENTIALS,
                "PostgreSQL refused the login",
                "check the user, password and database in the url, and the server's pg_hba.conf",
            ),
            ("3D", _) => blocked(code::CONFIG, "the database does not exist", "create it, or correct the url"),

            (_, "57014") => outage(code::TIMEOUT, "a statement was cancelled")
                .with_fix("if this repeats, raise statement_timeout or lower batch_size"),
            ("08" | "57", _) | (_, "25P03" | "25P04") => outage(code::CONNECTION, "PostgreSQL ended the connection"),
            (_, "25006") => outage(code::READ_ONLY, "the database is read-only"),
            (_, "53100") => outage(code::RESOURCES, "the replica's disk is full"),
            ("53" | "58", _) => outage(code::RESOURCES, "PostgreSQL is short of connections, memory or storage"),
            ("40", _) | (_, "55P03" | "55006") => outage(code::CONTENTION, "another session holds a lock that we need"),

            (_, "23505" | "23P01") => rejected(code::UNIQUE_CONFLICT, &format!("another row conflicts on {violated}"))
                .with_fix("drop the constraint from the replica, or replay the letter once the other row has changed"),
            (_, "23514") if self.constraint.is_none() => blocked(
                code::SCHEMA,
                "no partition of the table takes the row",
                "create it, as `deltafan replica prepare` does",
            ),
            ("21" | "23" | "44", _) => rejected(code::CONSTRAINT, &format!("the row violates {violated}")),
            // PL/pgSQL's own errors and a CASE without a match. Not class 38: PL/Perl reports even a deadlock so.
            ("P0" | "20", _) => refused(),
            ("22", _) | (_, "54000" | "54001") => rejected(code::INVALID_VALUE, "a value is invalid or too large"),

            (_, "42501") => blocked(
                code::PRIVILEGE,
                "the role lacks a privilege, or is subject to row-level security",
                "run `deltafan check` to see what to grant",
            ),
            (_, "3F000" | "42P01" | "42703" | "42704" | "42883" | "428C9") => blocked(
                code::SCHEMA,
                "a table, column, type or function is missing or cannot be written",
                "the server's log names it",
            ),
            _ => blocked(code::UNEXPECTED, "PostgreSQL reported an unexpected error", "the server's log has its text"),
        };
        let failure = if self.is_raised && failure.class == Class::Blocked { refused() } else { failure };
        failure.with_detail(self.detail.map_or_else(|| message.to_owned(), |detail| format!("{message}: {detail}")))
    }
}

#[cfg(test)]
mod tests {
    use deltafan_core::Class::{Blocked, Outage, Rejected};

    use super::*;

    #[test]
    fn each_state_has_its_class_and_keeps_the_servers_words_out_of_the_message() {
        for (state, message, constraint, class, code) in [
            ("08006", "", None, Outage, code::CONNECTION),
            ("08P01", "server conn crashed?", None, Outage, code::CONNECTION),
            ("57P01", "", None, Outage, code::CONNECTION),
            ("57P03", "", None, Outage, code::CONNECTION),
            ("25P03", "", None, Outage, code::CONNECTION),
            ("57014", "", None, Outage, code::TIMEOUT),
            ("25006", "", None, Outage, code::READ_ONLY),
            ("53100", "", None, Outage, code::RESOURCES),
            ("53300", "", None, Outage, code::RESOURCES),
            ("40P01", "", None, Outage, code::CONTENTION),
            ("55P03", "", None, Outage, code::CONTENTION),
            ("22P02", "", None, Rejected, code::INVALID_VALUE),
            ("54000", "", None, Rejected, code::INVALID_VALUE),
            ("23502", "", None, Rejected, code::CONSTRAINT),
            ("23514", "", Some("positive"), Rejected, code::CONSTRAINT),
            ("P0001", "", None, Rejected, code::CONSTRAINT),
            ("23505", "", Some("email"), Rejected, code::UNIQUE_CONFLICT),
            ("23514", "no partition of relation", None, Blocked, code::SCHEMA),
            ("28P01", "", None, Blocked, code::CREDENTIALS),
            ("08P01", "SASL authentication failed", None, Blocked, code::CREDENTIALS),
            ("28000", "connection requires a valid client certificate", None, Blocked, code::TLS),
            ("3D000", "", None, Blocked, code::CONFIG),
            ("42501", "", None, Blocked, code::PRIVILEGE),
            ("42703", "", None, Blocked, code::SCHEMA),
            ("38000", "canceling statement due to lock timeout", None, Blocked, code::UNEXPECTED),
            ("XX001", "", None, Blocked, code::UNEXPECTED),
            ("", "", None, Blocked, code::UNEXPECTED),
        ] {
            let message = &format!("{message} 4111-1111");
            let failure = ServerError { state, message, constraint, ..ServerError::default() }.classify();
            assert_eq!((failure.class, failure.code), (class, code), "{state}");
            assert!(!failure.to_string().contains("4111") && failure.detail.unwrap().contains("4111"), "{state}");
        }
    }

    #[test]
    fn a_lost_connection_is_an_outage_and_a_bad_certificate_is_not() {
        assert_eq!(classify(sqlx::Error::Io(ErrorKind::ConnectionReset.into())).class, Outage);
        assert_eq!(classify(sqlx::Error::Io(ErrorKind::InvalidData.into())).code, code::TLS);
    }
}
