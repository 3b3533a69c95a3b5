//! What the source and the replica hold.

use std::collections::BTreeMap;

use serde_json::Value;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Connection, FromRow, PgConnection};

use crate::Result;

pub const KEYLESS: &str = "pgbench_history";

/// Each table that the streams get, and the column that names its rows.
pub const TABLES: [(&str, &str); 5] = [
    ("pgbench_accounts", "aid"),
    ("pgbench_branches", "bid"),
    ("pgbench_tellers", "tid"),
    (KEYLESS, "hid"),
    ("documents", "id"),
];

/// A table and a number.
pub type RowName = (&'static str, i64);

/// How often each row has been changed since its insert.
pub type Versions = BTreeMap<RowName, i64>;

/// A change's row and version, from Debezium's payload or a message's data. A delete has no version.
pub fn read_row(change: &Value) -> Option<(RowName, Option<i64>)> {
    let (table, column) = TABLES.into_iter().find(|(table, _)| change["source"]["table"] == *table)?;
    let number =
        [&change["after"], &change["key"], &change["before"]].into_iter().find_map(|it| it[column].as_i64())?;
    Some(((table, number), change["after"]["version"].as_i64()))
}

#[derive(Clone)]
pub struct Database {
    pub url: String,
}

impl Database {
    pub async fn versions(&self) -> Result<Versions> {
        let mut versions = Versions::new();
        for (table, column) in TABLES {
            let rows: Vec<(i64, i64)> = self.query(format!("select {column}::bigint, version from {table}")).await?;
            versions.extend(rows.into_iter().map(|(number, version)| ((table, number), version)));
        }
        // After the live rows, so that a key which goes meanwhile is not missed.
        let gone: Vec<(i64, i64)> = self.query("select id, version from gone where id > 0".into()).await?;
        versions.extend(gone.into_iter().map(|(number, version)| (("documents", number), version)));
        Ok(versions)
    }

    /// Every row as JSON, and how many times the table has it.
    pub async fn rows(&self, table: &str) -> Result<BTreeMap<String, i64>> {
        let rows = self.query(format!("select to_jsonb(t)::text, count(*) from {table} t group by 1")).await?;
        Ok(rows.into_iter().collect())
    }

    pub async fn execute(&self, sql: &'static str) -> Result {
        let mut connection = PgConnection::connect(&self.url).await?;
        sqlx::raw_sql(sql).execute(&mut connection).await?;
        Ok(connection.close().await?)
    }

    pub async fn expect_streaming(&self) -> Result {
        let streaming = self.exists("pg_stat_replication where state = 'streaming'").await?;
        if streaming { Ok(()) } else { Err("the slot is not read".into()) }
    }

    pub async fn expect_no_pgbench(&self) -> Result {
        let connected = self.exists("pg_stat_activity where application_name = 'pgbench'").await?;
        if connected { Err("it is still connected".into()) } else { Ok(()) }
    }

    async fn exists(&self, rows: &str) -> Result<bool> {
        Ok(self.query::<(bool,)>(format!("select exists (select from {rows})")).await? == [(true,)])
    }

    /// On a new connection, since the server may have been restarted.
    async fn query<R: for<'r> FromRow<'r, PgRow> + Send + Unpin>(&self, sql: String) -> Result<Vec<R>> {
        let mut connection = PgConnection::connect(&self.url).await?;
        let rows = sqlx::query_as(AssertSqlSafe(sql)).fetch_all(&mut connection).await?;
        connection.close().await?;
        Ok(rows)
    }
}
