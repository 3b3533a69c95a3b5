//! Writes a workload from memory with set-wise statements, over one connection as deltafan does.

use std::collections::BTreeMap;

use anyhow::Result;
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqlSafeStr, SqlStr};

use super::binary::{self, Array};
use crate::debezium::Feed;
use crate::destinations::Database;
use crate::workload::{Change, Column, Op, Value};

/// Changes in one transaction. It is the default of the sink's `batch_size`.
const BATCH: usize = 5_000;

#[derive(Clone, Copy)]
pub enum Method {
    Copy,
    Unnest,
    /// Only for rows that are all new.
    PlainCopy,
}

pub struct Writer {
    connection: PgConnection,
    transactions: Vec<Vec<Step>>,
}

enum Step {
    Copy(String, Vec<u8>),
    Execute(SqlStr, Vec<Array>),
}

impl Writer {
    pub async fn prepare(method: Method, feed: &Feed, replica: &Database) -> Result<Self> {
        let mut connection = replica.connect().await?;
        // All the tables have the same columns.
        let staging = format!("CREATE TEMPORARY TABLE staging (LIKE {})", replica.tables[0]);
        sqlx::raw_sql(AssertSqlSafe(staging)).execute(&mut connection).await?;

        let changes: Vec<_> = feed.workload.stream().collect();
        let transaction = |batch| {
            fold(batch)
                .into_iter()
                .flat_map(|(table, rows)| steps(method, feed, &replica.tables[table], rows))
                .collect()
        };
        Ok(Self { connection, transactions: changes.chunks(BATCH).map(transaction).collect() })
    }

    pub async fn write(&mut self) -> Result<()> {
        for steps in &self.transactions {
            let mut transaction = self.connection.begin().await?;
            for step in steps {
                step.run(&mut transaction).await?;
            }
            transaction.commit().await?;
        }
        Ok(())
    }
}

impl Step {
    fn execute(statement: String, arrays: Vec<Array>) -> Self {
        Self::Execute(AssertSqlSafe(statement).into_sql_str(), arrays)
    }

    async fn run(&self, connection: &mut PgConnection) -> Result<()> {
        match self {
            Self::Copy(table, rows) => {
                let mut copy = connection.copy_in_raw(&format!("COPY {table} FROM STDIN (FORMAT binary)")).await?;
                copy.send(rows.as_slice()).await?;
                copy.finish().await?;
            }
            Self::Execute(statement, arrays) => {
                let query = arrays.iter().fold(sqlx::query(statement.clone()), |query, array| query.bind(array));
                query.execute(connection).await?;
            }
        }
        Ok(())
    }
}

/// The last change of each key, by table and in the keys' order.
fn fold(batch: &[Change]) -> BTreeMap<usize, BTreeMap<i64, &Change>> {
    let mut tables = BTreeMap::<_, BTreeMap<_, _>>::new();
    for change in batch {
        tables.entry(change.table).or_default().insert(change.id, change);
    }
    tables
}

fn steps(method: Method, feed: &Feed, table: &str, changes: BTreeMap<i64, &Change>) -> Vec<Step> {
    let (deletes, upserts): (Vec<&Change>, Vec<_>) = changes.into_values().partition(|change| change.op == Op::Delete);
    let mut steps = Vec::new();
    if !deletes.is_empty() {
        let keys: Vec<_> = deletes.iter().map(|change| Value::Key(change.id)).collect();
        let keys = Array::new(feed.columns[0].kind, keys.iter());
        steps.push(Step::execute(format!("DELETE FROM {table} WHERE id = ANY ($1)"), vec![keys]));
    }

    let rows: Vec<Vec<_>> = upserts.iter().map(|change| feed.workload.layout.values(change).collect()).collect();
    match method {
        Method::Copy => steps.extend([
            Step::Copy("staging".to_owned(), binary::copy(&rows)),
            Step::execute(upsert(table, &feed.columns, "* FROM staging"), Vec::new()),
            Step::execute("TRUNCATE staging".to_owned(), Vec::new()),
        ]),
        Method::PlainCopy => steps.push(Step::Copy(table.to_owned(), binary::copy(&rows))),
        Method::Unnest => {
            // In the select list, unlike in FROM, the arrays are not first copied to a tuple store.
            let unnests: Vec<_> = (1..=feed.columns.len()).map(|number| format!("unnest(${number})")).collect();
            let array = |(index, column): (usize, &Column)| Array::new(column.kind, rows.iter().map(|row| &row[index]));
            let arrays = feed.columns.iter().enumerate().map(array).collect();
            steps.push(Step::execute(upsert(table, &feed.columns, &unnests.join(", ")), arrays));
        }
    }
    steps
}

fn upsert(table: &str, columns: &[Column], selection: &str) -> String {
    let updates: Vec<_> = columns[1..].iter().map(|Column { name, .. }| format!("{name} = excluded.{name}")).collect();
    format!("INSERT INTO {table} SELECT {selection} ON CONFLICT (id) DO UPDATE SET {}", updates.join(", "))
}
