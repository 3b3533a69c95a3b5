//! Which source tables write to which target.

use deltafan_core::Failure;

use crate::code;
use crate::connection::Transaction;
use crate::names::{SourceId, TableName};

/// A source table other than `source` that writes to the target, through any pipeline.
pub async fn other(tx: &mut Transaction<'_>, target: &TableName, source: &SourceId) -> Result<Option<String>, Failure> {
    let query = sqlx::query(
        "SELECT min(source_table) FROM deltafan.table_sources WHERE target_table = $1 AND source_table <> $2",
    );
    tx.fetch_one(query.bind(target.to_string()).bind(source.as_str())).await.map(|(other,)| other)
}

/// Whether any pipeline has written this source table to the target.
pub async fn is_registered(tx: &mut Transaction<'_>, target: &TableName, source: &SourceId) -> Result<bool, Failure> {
    let query =
        sqlx::query("SELECT EXISTS (SELECT FROM deltafan.table_sources WHERE target_table = $1 AND source_table = $2)");
    tx.fetch_one(query.bind(target.to_string()).bind(source.as_str())).await.map(|(exists,)| exists)
}

pub async fn register(tx: &mut Transaction<'_>, target: &TableName, source: &SourceId) -> Result<(), Failure> {
    let query = sqlx::query("INSERT INTO deltafan.table_sources VALUES ($1, $2) ON CONFLICT DO NOTHING");
    tx.execute(query.bind(target.to_string()).bind(source.as_str())).await.map(drop)
}

/// Forgets the sources of a target that no longer exists.
pub async fn forget(tx: &mut Transaction<'_>, target: &TableName) -> Result<(), Failure> {
    let query = sqlx::query("DELETE FROM deltafan.table_sources WHERE target_table = $1");
    tx.execute(query.bind(target.to_string())).await.map(drop)
}

pub fn unwanted_merge(target: &TableName, source: &SourceId, other: &str) -> Failure {
    let message = format!("{} and {other} would both be written to {}", source.as_str(), target.plain());
    Failure::blocked(code::TABLE_MERGE, message).with_fix(
        "keep them apart with target_table or rename, or set merge_tables = true; if one has replaced the other, \
         delete the old one's row from deltafan.table_sources",
    )
}
