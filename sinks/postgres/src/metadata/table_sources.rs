//! Which source tables write to which target.

use deltafan_core::{Failure, Table, TableId};

use super::{MetadataOwner, source_states};
use crate::connection::Transaction;
use crate::names::{SourceId, TableName, literal};
use crate::schema::plan::TableShape;
use crate::{Config, code};

/// A source table whose target has the same columns as another's.
pub struct SimilarTable {
    pub source: SourceId,
    pub target: TableName,
    /// Whether it began with a snapshot, as far as is known. If so, the connector sends a table's older rows too.
    pub is_complete: bool,
}

/// A source table other than `source` that writes to the target, through any pipeline.
pub async fn other(tx: &mut Transaction<'_>, target: &TableName, source: &SourceId) -> Result<Option<String>, Failure> {
    other_than(tx, target, (source, None)).await
}

/// The same for a table that may be registered under either of two names.
pub async fn other_than(
    tx: &mut Transaction<'_>,
    target: &TableName,
    (source, alias): (&SourceId, Option<&SourceId>),
) -> Result<Option<String>, Failure> {
    let query = sqlx::query(
        "SELECT min(source_table) FROM deltafan.table_sources
         WHERE target_table = $1 AND source_table NOT IN ($2, $3)",
    );
    let query = query.bind(target.to_string()).bind(source.as_str()).bind(alias.unwrap_or(source).as_str());
    tx.fetch_one(query).await.map(|(other,)| other)
}

/// Refuses a table that would share its target with another. Aliases are stored only once `has_states`.
pub async fn ensure_unmerged(
    tx: &mut Transaction<'_>,
    config: &Config,
    shape: &TableShape<'_>,
    has_states: bool,
) -> Result<(), Failure> {
    if config.merge_tables {
        return Ok(());
    }
    let (table, target) = (shape.source, &shape.target);
    let (source, alias) = SourceId::with_alias(table, config);
    if let Some(other) = other_than(tx, target, (&source, alias.as_ref())).await? {
        return Err(unwanted_merge(target, &source, &other));
    }
    let Some(alias) = alias.filter(|_| has_states && !shape.is_keyed_by_table()) else { return Ok(()) };
    let Some(other) = source_states::other_alias(tx, target, (&source, &alias)).await? else { return Ok(()) };
    Err(unwanted_merge(target, &alias, &other).with_fix(format!(
        "keep them apart with a rename for each, or set merge_tables = true; if one has replaced the other, run: \
         UPDATE deltafan.source_states SET aliases = array_remove(aliases, {});",
        literal(&other)
    )))
}

/// Refuses to begin a new target for a table whose rows an older release wrote elsewhere, under its alias.
pub async fn ensure_unmoved(
    tx: &mut Transaction<'_>,
    config: &Config,
    (table, target): (&Table, &TableName),
    has_states: bool,
) -> Result<(), Failure> {
    let (source, Some(alias)) = SourceId::with_alias(table, config) else { return Ok(()) };
    if is_registered(tx, target, &source).await? {
        return Ok(());
    }
    let is_old = match has_states {
        true => {
            "NOT EXISTS (SELECT FROM deltafan.source_states AS state
                         WHERE (state.target_table, state.source_table) = (old.target_table, old.source_table))"
        }
        false => "true",
    };
    let query = sqlx::query(sqlx::AssertSqlSafe(format!(
        "SELECT nspname::text, relname::text FROM deltafan.table_sources AS old
         JOIN pg_class ON pg_class.oid = to_regclass(target_table) JOIN pg_namespace ON pg_namespace.oid = relnamespace
         WHERE source_table = $1 AND {is_old} ORDER BY target_table = $2 DESC LIMIT 1"
    )));
    let found = tx.fetch(query.bind(alias.as_str()).bind(target.to_string())).await?.pop();
    let old = found.map(|(schema, name)| TableName::existing(schema, name));
    let Some(old) = old.filter(|old| old != target) else { return Ok(()) };
    let message = format!(
        "{} would be written to {}, but its earlier rows were written to {}, under the name {}",
        source.plain(),
        target.plain(),
        old.plain(),
        alias.plain()
    );
    // Under the alias, the table also keeps the notes of its earlier letters.
    let id = table.id.to_string();
    let entry = if config.rename.contains_key(&id) { id } else { alias.plain() };
    Err(Failure::blocked(code::RENAMED_TABLE, message).with_fix(format!(
        "to go on there, set rename = {{ {entry:?} = {:?} }}; or move the rows to {} and drop {old}",
        old.plain().to_string(),
        target.plain()
    )))
}

/// Some of the tables that look like this one: all kinds, or only those that could be its partitioned table.
pub async fn similar_tables(
    tx: &mut Transaction<'_>,
    owner: &MetadataOwner,
    source: &SourceId,
    target: &TableName,
    only_roots: bool,
) -> Result<Vec<SimilarTable>, Failure> {
    let query = owner.query(include_str!("similar_tables.sql")).bind(source.as_str()).bind(source.database_prefix());
    let rows = tx.fetch(query.bind(target.to_string()).bind(only_roots.then(|| source.name()))).await?;
    let similar_table = |(source, schema, table, is_complete)| SimilarTable {
        source: SourceId::stored(source),
        target: TableName::existing(schema, table),
        is_complete,
    };
    Ok(rows.into_iter().map(similar_table).collect())
}

/// A connector's tables that have been written to where this configuration would write them, each with that target.
pub async fn written(
    tx: &mut Transaction<'_>,
    config: &Config,
    source_name: &str,
) -> Result<Vec<(Table, TableName)>, Failure> {
    let registered = tx.fetch(sqlx::query("SELECT source_table, target_table FROM deltafan.table_sources")).await?;
    let own = |(source, target): (String, String)| {
        let mut parts = source.rsplit('/').map(|part| part.replace("%2F", "/").replace("%25", "%"));
        let (name, schema, database) = (parts.next()?, parts.next()?, parts.next()?);
        let table =
            Table { source_name: source_name.into(), id: TableId { database, schema, name }, ..Table::default() };
        let name = TableName::for_source(&table, config).ok().filter(|name| name.to_string() == target)?;
        (SourceId::of(&table).as_str() == source).then_some((table, name))
    };
    Ok(registered.into_iter().filter_map(own).collect())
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
