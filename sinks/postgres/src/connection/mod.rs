//! Connections to the replica. All work happens inside a [`Transaction`], and none leaves state in the session.

mod deferred;
mod endpoint;
mod hosts;
mod statement;
mod tls_config;
mod tls_tunnel;
mod transaction;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use deltafan_core::{Failure, Secret, Tls};
use sqlx::PgConnection;

pub use self::deferred::Order;
use self::hosts::Hosts;
pub use self::statement::{Constant, Results, Statement, Statements};
pub use self::transaction::{Lock, Query, SuspendedTransaction, Transaction};
use crate::classify::classify;
use crate::warnings::Warnings;
use crate::{Config, code};

/// Fixes every setting that bears on how a statement or a value is read.
const SETTINGS: &str = "
    SET LOCAL search_path = pg_catalog, pg_temp;
    SET LOCAL DateStyle = 'ISO, MDY';
    SET LOCAL IntervalStyle = postgres;
    SET LOCAL TimeZone = 'UTC';
    SET LOCAL lc_monetary = 'C';
    SET LOCAL extra_float_digits = 3;
    SET LOCAL bytea_output = hex;
    SET LOCAL standard_conforming_strings = on;
    SET LOCAL array_nulls = on;
    SET LOCAL xmloption = content;
    -- A policy would hide rows from updates and deletes. This makes it an error instead.
    SET LOCAL row_security = off;
    -- Notices may quote values, and the driver logs them.
    SET LOCAL client_min_messages = error;
    SET LOCAL jit = off;";

const FOR_WRITING: &str = "
    -- A violation must surface at its statement, where it can be traced to a row, and not at the commit.
    SET CONSTRAINTS ALL IMMEDIATE;
    -- Trying is the only test that also holds on hosted servers, which hand out this right in ways of their own.
    DO 'BEGIN
        SET LOCAL session_replication_role = replica;
    EXCEPTION WHEN insufficient_privilege THEN
    END';";

/// The replica's database, or the source that it is compared with.
pub struct Database {
    pub hosts: Hosts,
    warnings: Arc<Warnings>,
    connect_timeout: Duration,
    statement_timeout: Duration,
    begin: String,
    /// A connection gets here only by ending its transaction cleanly. Any other is closed.
    idle: Mutex<Option<PgConnection>>,
    /// The least that a script has taken on the latest connection.
    round_trip: Mutex<Option<Duration>>,
}

impl Database {
    pub fn new(config: &Config, warnings: Arc<Warnings>) -> Result<Self, Failure> {
        Ok(Self::at(Hosts::new(&config.url, &config.tls)?, FOR_WRITING, config, warnings))
    }

    /// Another database, with the replica's timeouts, in which no transaction can write.
    pub fn read_only(url: &Secret, config: &Config, warnings: Arc<Warnings>) -> Result<Self, Failure> {
        Ok(Self::at(Hosts::new(url, &Tls::default())?, "SET TRANSACTION READ ONLY;", config, warnings))
    }

    fn at(hosts: Hosts, access: &str, config: &Config, warnings: Arc<Warnings>) -> Self {
        // A wait for a lock must end as such, or the locked row would be taken for a slow one.
        let lock_timeout = config.lock_timeout.min(config.statement_timeout / 10 * 9);
        let (statement, lock) = (milliseconds(config.statement_timeout), milliseconds(lock_timeout));
        Self {
            hosts,
            warnings,
            connect_timeout: config.connect_timeout,
            statement_timeout: config.statement_timeout,
            begin: format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED;
                 SET LOCAL statement_timeout = {statement};
                 SET LOCAL idle_in_transaction_session_timeout = {statement};
                 SET LOCAL lock_timeout = {lock};{SETTINGS}{access}"
            ),
            idle: Mutex::default(),
            round_trip: Mutex::default(),
        }
    }

    /// Begins a transaction that holds `lock`, in one round trip.
    pub async fn begin(&self, lock: Option<Lock>) -> Result<Transaction<'_>, Failure> {
        self.open(lock, "").await.map(|(tx, _)| tx)
    }

    /// The same, with its first statements in that round trip.
    pub async fn begin_with<S: Statements>(
        &self,
        lock: Option<Lock>,
        statements: S,
    ) -> Result<(Transaction<'_>, S::Rows), Failure> {
        let (tx, mut results) = self.open(lock, &statements.script()).await?;
        Ok((tx, statements.read(&mut results).map_err(classify)?))
    }

    async fn open(&self, lock: Option<Lock>, script: &str) -> Result<(Transaction<'_>, Results), Failure> {
        let idle = self.idle().take();
        if let Some(connection) = idle {
            match Transaction::begin(self, connection, lock, script).await {
                // Firewalls and poolers close idle connections. That is no outage if a new one works.
                Err(failure) if failure.code == code::CONNECTION => {}
                begun => return begun,
            }
        }
        let connection = self.hosts.connect(self.connect_timeout, &self.warnings).await?;
        *self.least_round_trip() = None;
        Transaction::begin(self, connection, lock, script).await
    }

    /// How far away the server is. It is zero until that is known.
    pub fn round_trip(&self) -> Duration {
        self.least_round_trip().unwrap_or_default()
    }

    fn note_round_trip(&self, taken: Duration) {
        let mut least = self.least_round_trip();
        *least = Some(least.map_or(taken, |least| least.min(taken)));
    }

    fn least_round_trip(&self) -> MutexGuard<'_, Option<Duration>> {
        self.round_trip.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn idle(&self) -> MutexGuard<'_, Option<PgConnection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A timeout within the range that PostgreSQL takes, where 0 would mean none.
fn milliseconds(timeout: Duration) -> u128 {
    timeout.as_millis().clamp(1, i32::MAX as u128)
}

fn no_answer(waited: Duration) -> Failure {
    Failure::outage(code::TIMEOUT, format!("PostgreSQL did not answer within {waited:?}"))
}
