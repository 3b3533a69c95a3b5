//! A database of a test's own.

use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};

use super::{clean_up, eventually, service, unique_name};

/// So that values print alike on every server.
const SESSION: &str =
    "set timezone = 'UTC'; set datestyle = 'ISO'; set intervalstyle = 'postgres'; set extra_float_digits = 3";

pub type Rows = Vec<Vec<Option<String>>>;

pub struct Database {
    pub name: String,
    pub url: String,
}

impl Database {
    pub async fn new() -> Self {
        let (name, server) = (unique_name(), service("POSTGRES_URL"));
        query(&server, &format!("create database {name}")).await.unwrap();
        let mut url = reqwest::Url::parse(&server).unwrap();
        url.set_path(&name);
        Self { name, url: url.into() }
    }

    /// Runs statements in one transaction, and returns their rows as text.
    pub async fn sql(&self, sql: &str) -> Rows {
        self.try_sql(sql).await.unwrap_or_else(|error| panic!("{error} in: {sql}"))
    }

    pub async fn try_sql(&self, sql: &str) -> Result<Rows, sqlx::Error> {
        query(&self.url, sql).await
    }

    /// The rows as `1|a|`, one a line. It is empty while the table is missing.
    pub async fn text(&self, sql: &str) -> String {
        let line =
            |row: Vec<Option<String>>| row.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>().join("|");
        self.try_sql(sql).await.unwrap_or_default().into_iter().map(line).collect::<Vec<_>>().join("\n")
    }

    pub async fn wait_for(&self, sql: &str, expected: &str) {
        eventually(&format!("{sql} gives {expected:?}"), async || self.text(sql).await == expected).await;
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let statement = format!("drop database {} with (force)", self.name);
        clean_up(async || drop(query(&service("POSTGRES_URL"), &statement).await));
    }
}

pub async fn query(url: &str, sql: &str) -> Result<Rows, sqlx::Error> {
    let mut connection = PgConnection::connect(url).await?;
    sqlx::raw_sql(SESSION).execute(&mut connection).await?;
    let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection).await?;
    connection.close().await?;
    rows.iter().map(|row| (0..row.len()).map(|index| row.try_get_unchecked(index)).collect()).collect()
}
