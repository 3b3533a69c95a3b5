//! A database with a feed's tables.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqlSafeStr, SqlStr};
use url::Url;

use super::Sightings;
use crate::debezium::Feed;
use crate::report::Figure;
use crate::stack::{PATIENCE, Stack};
use crate::stopwatch::Gauge;
use crate::workload::{Checksum, Column, Expected, Kind};

#[derive(Clone)]
pub struct Database {
    pub url: Url,
    pub tables: Vec<String>,
    pub is_history: bool,
    /// A row as the text that its checksum is taken of.
    row_text: String,
}

impl Database {
    /// Its tables have the names that the peer derives from the topics, which spares it a transformation.
    pub async fn replica(stack: &Stack, feed: &Feed) -> Result<Self> {
        let tables = feed.topics.iter().map(|topic| topic.name.replace('.', "_")).collect();
        Self::recreate(stack, "replica", tables, &feed.columns).await
    }

    /// deltafan adds the other columns of a history, and its indexes.
    pub async fn history(stack: &Stack, feed: &Feed) -> Result<Self> {
        let replica = Self::replica(stack, feed).await?;
        let alter =
            |table| format!("ALTER TABLE {table} DROP CONSTRAINT {table}_pkey, ADD valid_from timestamptz NOT NULL;");
        execute(&mut replica.connect().await?, replica.tables.iter().map(alter).collect()).await?;
        Ok(Self { is_history: true, ..replica })
    }

    pub async fn source(stack: &Stack, feed: &Feed) -> Result<Self> {
        let tables = feed.topics.iter().map(|topic| topic.table.clone()).collect();
        Self::recreate(stack, "source", tables, &feed.columns).await
    }

    async fn recreate(stack: &Stack, name: &str, tables: Vec<String>, columns: &[Column]) -> Result<Self> {
        let mut server = PgConnection::connect(stack.postgres.as_str()).await?;
        execute(&mut server, format!("DROP DATABASE IF EXISTS {name} WITH (FORCE)")).await?;
        execute(&mut server, format!("CREATE DATABASE {name}")).await?;

        let texts: Vec<_> = columns.iter().map(as_text).collect();
        let row_text = format!("concat_ws('|', {})", texts.join(", "));
        let database = Self { url: stack.postgres.join(name)?, tables, is_history: false, row_text };
        let definitions: Vec<_> = columns.iter().map(|it| format!("{} {}", it.name, it.kind.sql_type())).collect();
        let definitions = definitions.join(", ");
        let create = |table| format!("CREATE TABLE {table} ({definitions}, PRIMARY KEY (id), CHECK (amount > 0));");
        execute(&mut database.connect().await?, database.tables.iter().map(create).collect()).await?;
        // No trial pays for the writes of the one before.
        execute(&mut server, "CHECKPOINT".to_owned()).await?;
        Ok(database)
    }

    /// The same database, reached by another way.
    pub fn at(&self, url: Url) -> Self {
        Self { url, ..self.clone() }
    }

    pub async fn connect(&self) -> Result<PgConnection> {
        Ok(PgConnection::connect(self.url.as_str()).await?)
    }

    /// Plans are made while the tables are empty, and would otherwise go on to scan them whole.
    async fn observer(&self) -> Result<PgConnection> {
        let mut connection = self.connect().await?;
        execute(&mut connection, "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off".into()).await?;
        Ok(connection)
    }

    pub async fn gauge(&self, expected: &Expected) -> Result<Markers> {
        let counts: Vec<_> = self.tables.iter().map(|it| format!("(SELECT count(*) FROM {it} WHERE id < 0)")).collect();
        let query = AssertSqlSafe(format!("SELECT {}", counts.join(" + "))).into_sql_str();
        Ok(Markers { connection: self.observer().await?, query, total: expected.markers })
    }

    /// Notes when each key from 1 to `last` becomes visible in the first table.
    pub async fn watch(&self, last: usize) -> Result<Sightings> {
        let table = self.tables.first().context("the database has no table")?;
        let query = AssertSqlSafe(format!("SELECT id FROM {table} WHERE id >= $1")).into_sql_str();
        let mut connection = self.observer().await?;
        let (mut sightings, mut awaited, mut since) = (Sightings::new(), 1, Instant::now());
        while awaited <= last as i64 {
            let ids: Vec<i64> = sqlx::query_scalar(query.clone()).bind(awaited).fetch_all(&mut connection).await?;
            let now = Instant::now();
            for id in ids {
                sightings.entry(id).or_insert(now);
            }
            while sightings.contains_key(&awaited) {
                (awaited, since) = (awaited + 1, now);
            }
            ensure!(since.elapsed() < PATIENCE, "row {awaited} has not reached the replica");
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(sightings)
    }

    pub async fn check(&self, expected: &Expected) -> Result<()> {
        let mut connection = self.connect().await?;
        let digest = format!("('x' || left(md5({}), 8))::bit(32)::bigint", self.row_text);
        let present = if self.is_history { "WHERE valid_to IS NULL" } else { "" };
        for (table, expected) in self.tables.iter().zip(&expected.tables) {
            let query = format!("SELECT count(*), coalesce(sum({digest}), 0)::bigint FROM {table} {present}");
            let (rows, digest) = sqlx::query_as(AssertSqlSafe(query)).fetch_one(&mut connection).await?;
            let found = Checksum { rows, digest };
            ensure!(found == *expected, "{table} is wrong: it has {found:?}, and should have {expected:?}");
        }
        Ok(())
    }
}

pub struct Markers {
    connection: PgConnection,
    query: SqlStr,
    total: usize,
}

impl Gauge for Markers {
    const SERVICE: Option<(&'static str, Figure)> = Some(("postgres", Figure::PostgresCpu));

    async fn share(&mut self) -> Result<f64> {
        let visible: i64 = sqlx::query_scalar(self.query.clone()).fetch_one(&mut self.connection).await?;
        Ok(visible as f64 / self.total as f64)
    }
}

async fn execute(connection: &mut PgConnection, statements: String) -> Result<()> {
    sqlx::raw_sql(AssertSqlSafe(statements)).execute(connection).await?;
    Ok(())
}

/// As [`crate::workload::Value`] displays it.
fn as_text(Column { name, kind }: &Column) -> String {
    match kind {
        Kind::Instant => format!(r#"to_char({name} AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')"#),
        _ => format!("{name}::text"),
    }
}
