//! One transaction, which owns its connection.

use std::time::{Duration, Instant};

use deltafan_core::{Class, Failure};
use futures_util::TryStreamExt;
use sha2::{Digest, Sha256};
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::{AssertSqlSafe, Either, Executor, FromRow, PgConnection, Postgres, Row};

use super::deferred::{DeferredWrites, Order};
use super::{Database, Results, Statements, milliseconds, no_answer};
use crate::classify::classify;
use crate::names::TableName;

/// How much longer than the server the client waits, so that the server's own timeout is the one reported.
const GRACE: Duration = Duration::from_secs(1);

/// A statement with its parameters.
pub type Query<'a> = sqlx::query::Query<'a, Postgres, PgArguments>;

/// An advisory lock that ends with its transaction.
#[derive(Clone, Copy, Debug)]
pub struct Lock {
    key: i64,
    shared: bool,
}

impl Lock {
    pub fn exclusive(name: &[&str]) -> Self {
        let digest = name
            .iter()
            .fold(Sha256::new_with_prefix("deltafan"), |digest, part| digest.chain_update([0]).chain_update(part));
        let key = digest.finalize().iter().take(8).fold(0, |key, &byte| key << 8 | i64::from(byte));
        Self { key, shared: false }
    }

    pub fn shared(self) -> Self {
        Self { shared: true, ..self }
    }

    pub fn statement(self) -> String {
        format!("SELECT pg_advisory_xact_lock{}({});", if self.shared { "_shared" } else { "" }, self.key)
    }
}

/// An open transaction. Dropping it closes the connection, which makes the server roll back: so a call that is
/// cancelled, times out or returns early leaves nothing half-used behind.
pub struct Transaction<'a> {
    database: &'a Database,
    connection: PgConnection,
    timeout: Duration,
    replica_role: bool,
    deferred: DeferredWrites,
}

/// A transaction that stays open between two borrows of its database.
pub struct SuspendedTransaction {
    connection: PgConnection,
    timeout: Duration,
    replica_role: bool,
    deferred: DeferredWrites,
}

impl SuspendedTransaction {
    pub fn resume(self, database: &Database) -> Transaction<'_> {
        let Self { connection, timeout, replica_role, deferred } = self;
        Transaction { database, connection, timeout, replica_role, deferred }
    }
}

impl<'a> Transaction<'a> {
    /// Also returns the results of the `script` that it goes on with.
    pub(super) async fn begin(
        database: &'a Database,
        connection: PgConnection,
        lock: Option<Lock>,
        script: &str,
    ) -> Result<(Self, Results), Failure> {
        let (timeout, lock) = (database.statement_timeout, lock.map(Lock::statement).unwrap_or_default());
        let mut tx = Self { database, connection, timeout, replica_role: false, deferred: DeferredWrites::default() };
        let role = "SELECT current_setting('session_replication_role') = 'replica' AS replica_role;";
        let mut results = tx.run(&[&database.begin, &lock, role, script].concat()).await?;
        let role = results.find_map(|rows| rows.first()?.try_get("replica_role").ok());
        tx.replica_role = role.ok_or_else(|| classify(sqlx::Error::RowNotFound))?;
        Ok((tx, results))
    }

    /// Whether foreign keys and triggers are kept from firing.
    pub fn has_replica_role(&self) -> bool {
        self.replica_role
    }

    /// Replaces the timeouts for the rest of the transaction.
    pub async fn set_timeouts(&mut self, statement: Duration, lock: Duration) -> Result<(), Failure> {
        let (statement_ms, lock_ms) = (milliseconds(statement), milliseconds(lock));
        self.script(&format!("SET LOCAL statement_timeout = {statement_ms}; SET LOCAL lock_timeout = {lock_ms}"))
            .await?;
        self.timeout = statement;
        Ok(())
    }

    /// Runs statements that have no parameters, in one round trip.
    pub async fn script(&mut self, sql: &str) -> Result<(), Failure> {
        self.run(sql).await.map(drop)
    }

    /// Runs the statements in one round trip, and returns the rows of each.
    pub async fn send<S: Statements>(&mut self, statements: S) -> Result<S::Rows, Failure> {
        let mut results = self.run(&statements.script()).await?;
        statements.read(&mut results).map_err(classify)
    }

    async fn run(&mut self, script: &str) -> Result<Results, Failure> {
        self.flush().await?;
        let (mut results, mut rows, began) = (Vec::new(), Vec::new(), Instant::now());
        let answers = self.connection.fetch_many(sqlx::raw_sql(AssertSqlSafe(script)));
        for answer in within(self.timeout, answers.try_collect::<Vec<_>>()).await? {
            match answer {
                Either::Right(row) => rows.push(row),
                Either::Left(_) => results.push(std::mem::take(&mut rows)),
            }
        }
        self.database.note_round_trip(began.elapsed());
        Ok(results.into_iter())
    }

    /// Has a write to a table sent with others, at the latest before the next statement. The writes to different
    /// tables are then in no order. `write` adds its arguments to the others', and returns its SQL.
    pub fn defer(
        &mut self,
        table: &TableName,
        order: Order,
        write: impl FnOnce(&mut PgArguments) -> Result<String, Failure>,
    ) -> Result<(), Failure> {
        self.deferred.add(table, order, write)
    }

    /// Sends the writes that were deferred.
    pub async fn flush(&mut self) -> Result<(), Failure> {
        for query in std::mem::take(&mut self.deferred).into_queries() {
            within(self.timeout, self.connection.execute(query)).await?;
        }
        Ok(())
    }

    /// Runs a statement, and returns how many rows it changed or selected.
    pub async fn execute(&mut self, query: Query<'_>) -> Result<usize, Failure> {
        self.flush().await?;
        let done = within(self.timeout, self.connection.execute(query)).await?;
        Ok(usize::try_from(done.rows_affected()).unwrap_or(usize::MAX))
    }

    /// Runs a `COPY … FROM STDIN`.
    pub async fn copy(&mut self, sql: &str, data: &[u8]) -> Result<(), Failure> {
        self.flush().await?;
        let copy = async {
            let mut input = self.connection.copy_in_raw(sql).await?;
            input.send(data).await?;
            input.finish().await
        };
        within(self.timeout, copy).await.map(drop)
    }

    pub async fn fetch<T: for<'r> FromRow<'r, PgRow>>(&mut self, query: Query<'_>) -> Result<Vec<T>, Failure> {
        self.flush().await?;
        let rows = within(self.timeout, self.connection.fetch_all(query)).await?;
        rows.iter().map(T::from_row).collect::<Result<_, _>>().map_err(classify)
    }

    /// The only row of a query that always has one.
    pub async fn fetch_one<T: for<'r> FromRow<'r, PgRow>>(&mut self, query: Query<'_>) -> Result<T, Failure> {
        self.fetch(query).await?.pop().ok_or_else(|| classify(sqlx::Error::RowNotFound))
    }

    /// Sets the point to which [`release_or_rollback`](Self::release_or_rollback) goes back.
    pub async fn savepoint(&mut self) -> Result<(), Failure> {
        self.script("SAVEPOINT attempt").await
    }

    /// Keeps the work since the savepoint and moves the savepoint past it, or undoes it and returns its failure.
    /// An outage is an error, since nothing more can be done on this connection.
    pub async fn release_or_rollback(&mut self, outcome: Result<(), Failure>) -> Result<Option<Failure>, Failure> {
        match outcome {
            Ok(()) => self.script("RELEASE attempt; SAVEPOINT attempt").await.map(|()| None),
            failed => self.rollback_to_savepoint(failed).await,
        }
    }

    /// Like [`release_or_rollback`](Self::release_or_rollback), but keeps nothing in either case.
    pub async fn rollback_to_savepoint(&mut self, outcome: Result<(), Failure>) -> Result<Option<Failure>, Failure> {
        self.deferred = DeferredWrites::default();
        match outcome {
            Err(failure) if failure.class == Class::Outage => Err(failure),
            outcome => self.script("ROLLBACK TO attempt").await.map(|()| outcome.err()),
        }
    }

    pub fn suspend(self) -> SuspendedTransaction {
        let Self { connection, timeout, replica_role, deferred, .. } = self;
        SuspendedTransaction { connection, timeout, replica_role, deferred }
    }

    pub async fn commit(self) -> Result<(), Failure> {
        // After a failed statement a bare COMMIT rolls back and reports no error. Any other statement fails.
        self.end("SELECT; COMMIT").await
    }

    pub async fn rollback(mut self) -> Result<(), Failure> {
        self.deferred = DeferredWrites::default();
        self.end("ROLLBACK").await
    }

    async fn end(mut self, sql: &str) -> Result<(), Failure> {
        self.script(sql).await?;
        *self.database.idle() = Some(self.connection);
        Ok(())
    }
}

async fn within<T>(timeout: Duration, work: impl Future<Output = sqlx::Result<T>>) -> Result<T, Failure> {
    tokio::time::timeout(timeout.saturating_add(GRACE), work).await.map_err(|_| no_answer(timeout))?.map_err(classify)
}
