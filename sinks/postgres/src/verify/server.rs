//! One of the two databases, read in transactions of a moment each.

use deltafan_core::Failure;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, FromRow};

use crate::code;
use crate::connection::{Database, Query, Transaction};
use crate::schema::catalog::Target;

#[derive(Clone, Copy)]
pub struct Server<'a> {
    /// What failures call it.
    pub name: &'static str,
    pub database: &'a Database,
}

impl Server<'_> {
    pub async fn read<T>(
        self,
        work: impl AsyncFnOnce(&mut Transaction<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let read = async {
            let mut tx = self.database.begin(None).await?;
            let found = work(&mut tx).await?;
            tx.rollback().await.map(|()| found)
        };
        read.await.map_err(|failure| self.name_server(failure))
    }

    pub async fn fetch<T: for<'r> FromRow<'r, PgRow>>(self, query: Query<'_>) -> Result<Vec<T>, Failure> {
        self.read(async |tx| tx.fetch(query).await).await
    }

    pub async fn fetch_one<T: for<'r> FromRow<'r, PgRow>>(self, query: Query<'_>) -> Result<T, Failure> {
        self.read(async |tx| tx.fetch_one(query).await).await
    }

    pub async fn has_rows(self, table: &Target) -> Result<bool, Failure> {
        let any = sqlx::query(AssertSqlSafe(format!("SELECT EXISTS (SELECT FROM {})", table.own_rows())));
        self.fetch_one(any).await.map(|(has_rows,)| has_rows)
    }

    /// The usual advice is about writing to a replica.
    fn name_server(self, failure: Failure) -> Failure {
        let failure = Failure { message: format!("{}: {}", self.name, failure.message), ..failure };
        match failure.code {
            code::PRIVILEGE => failure.with_fix("grant it USAGE on the schema and SELECT on all rows of the table"),
            code::CONFIG => failure.with_fix("correct the url"),
            _ => failure,
        }
    }
}
