//! Empties a source table's target.

use deltafan_core::{Failure, Table};
use sqlx::AssertSqlSafe;

use super::history;
use super::table_batch::BatchEntry;
use crate::code;
use crate::connection::Transaction;
use crate::metadata::{promotions, source_states, table_sources};
use crate::names::{Ident, SourceId, TableName};
use crate::replica::Replica;
use crate::schema::catalog::Target;
use crate::schema::own_columns::VersionColumns;

/// Deletes every row. For a truncate of the source's, a history closes them instead, and soft deletes mark them.
///
/// `TRUNCATE` would lock readers out until the commit, and fails on a table that a foreign key refers to.
pub async fn empty(
    tx: &mut Transaction<'_>,
    replica: &Replica,
    source: &Table,
    truncate: Option<BatchEntry<'_>>,
) -> Result<(), Failure> {
    let name = TableName::for_source(source, &replica.config)?;
    let Some(target) = Target::describe(tx, &name).await? else { return Ok(()) };
    promotions::ensure_none(tx, &replica.owner, Some(&name)).await?;
    target.ensure_writable(tx.has_replica_role())?;
    let (id, alias) = SourceId::with_alias(source, &replica.config);
    let other = match (table_sources::other_than(tx, &name, (&id, alias.as_ref())).await?, &alias) {
        (None, Some(alias)) => source_states::other_alias(tx, &name, (&id, alias)).await?,
        (other, _) => other,
    };
    if let Some(other) = other {
        let message = format!("{} cannot be emptied for {}: it also holds rows of {other}", name.plain(), source.id);
        return Err(Failure::blocked(code::TRUNCATE, message)
            .with_fix("delete that source's rows by hand, and set truncates = \"ignore\""));
    }
    if let Some((columns, truncate)) = VersionColumns::of(&replica.config)?.zip(truncate) {
        return history::close_all(tx, &target, &columns, truncate).await;
    }
    let (table, at) = (target.own_rows(), truncate.map(|entry| entry.change.source.committed_at));
    let query = match Ident::end_column(&replica.config)?.zip(at) {
        Some((column, _)) if target.column(&column).is_none() => {
            return Err(Failure::blocked(code::SCHEMA, format!("{} has no column {column}", name.plain()))
                .with_fix(format!("run: ALTER TABLE {name} ADD COLUMN {column} timestamptz;")));
        }
        Some((column, at)) => {
            let sql = format!("UPDATE {table} SET {column} = $1::timestamptz WHERE {column} IS NULL");
            sqlx::query(AssertSqlSafe(sql)).bind(at.utc().to_string())
        }
        None => sqlx::query(AssertSqlSafe(format!("DELETE FROM {table}"))),
    };
    tx.execute(query).await.map(drop)
}
