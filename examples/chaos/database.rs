//! What the source and the replica hold.

use std::collections::BTreeMap;

use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Connection, FromRow, PgConnection};

use crate::Result;

/// Each table, and the column that names its rows.
pub const TABLES: [(&str, &str); 4] =
    [("pgbench_accounts", "aid"), ("pgbench_branches", "bid"), ("pgbench_tellers", "tid"), ("pgbench_history", "hid")];

/// A table and a number.
pub type RowName = (&'static str, i64);

/// How often each row has been updated.
pub type Versions = BTreeMap<RowName, i64>;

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
        Ok(versions)
    }

    /// Every row as JSON, and how many times the table has it.
    pub async fn rows(&self, table: &str) -> Result<BTreeMap<String, i64>> {
        let rows = self.query(format!("select to_jsonb(t)::text, count(*) from {table} t group by 1")).await?;
        Ok(rows.into_iter().collect())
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
