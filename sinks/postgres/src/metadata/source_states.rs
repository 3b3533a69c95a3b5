//! What each source table has sent to a sink.

use deltafan_core::Failure;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, FromRow, Row};

use super::MetadataOwner;
use crate::connection::{Lock, Statement, Transaction};
use crate::names::{SourceId, TableName, literal};
use crate::source_tables::checksum::Checksum;

/// Adds to a state what the catalog says of its target.
const SELECT: &str = "
    SELECT state.*, nspname::text AS target_schema, relname::text AS target_name,
           ARRAY(SELECT relid::oid::bigint FROM pg_partition_ancestors(pg_class.oid) UNION SELECT pg_class.oid::bigint)
               AS target_ancestry,
           pg_class.oid::bigint AS target_oid
    FROM deltafan.source_states AS state
    LEFT JOIN pg_class ON pg_class.oid = to_regclass(target_table)
    LEFT JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE (pipeline, sink) = ($1, $2)";

/// One row of `deltafan.source_states`, whose migration describes the fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceState {
    pub source: SourceId,
    /// `None` if it no longer exists.
    pub target: Option<ExistingTarget>,
    /// Whether a router delivers several tables under this one's name.
    pub is_merged: bool,
    pub is_created: bool,
    pub had_rows: bool,
    pub has_streamed: bool,
    pub columns: Vec<SentColumn>,
    pub snapshot_lsn: Option<i64>,
    pub snapshot: Checksum,
    pub partition_of: Option<SourceId>,
    pub is_ordinary: bool,
}

/// A target, and its place among the replica's own partitions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExistingTarget {
    pub name: TableName,
    oid: i64,
    /// Itself, and the tables that it is a partition of.
    ancestry: Vec<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SentColumn {
    pub name: String,
    /// When it was first sent. It sorts in the source's order.
    pub since: String,
    pub was_streamed: bool,
}

impl SourceState {
    /// Whether a row written to one's target can be a row of the other's.
    pub fn shares_rows_with(&self, other: &Self) -> bool {
        let targets = self.target.as_ref().zip(other.target.as_ref());
        targets.is_some_and(|(own, other)| own.ancestry.contains(&other.oid) || other.ancestry.contains(&own.oid))
    }

    pub fn column_names(&self) -> Vec<&str> {
        self.columns.iter().map(|column| column.name.as_str()).collect()
    }
}

/// Held from reading states to changing them, so that each worker sees what the others have added.
pub fn lock(owner: &MetadataOwner) -> Lock {
    Lock::exclusive(&["source states", &owner.pipeline, &owner.sink])
}

/// The statement by which the operator says that a table only looks like a partitioned or a renamed one.
pub fn declare_ordinary(source: &SourceId) -> String {
    format!("UPDATE deltafan.source_states SET is_ordinary = true WHERE source_table = {};", literal(source.as_str()))
}

/// Begins a source's state, unless it has one for this target. It waits for no batch if there is nothing to change.
pub async fn register(
    tx: &mut Transaction<'_>,
    owner: &MetadataOwner,
    (source, alias): (&SourceId, Option<&SourceId>),
    target: &TableName,
    is_created: bool,
) -> Result<(), Failure> {
    let query = |sql: &str| owner.query(AssertSqlSafe(sql.to_owned())).bind(source.as_str());
    let own = "(pipeline, sink, source_table) = ($1, $2, $3)";
    let retargeted = format!("DELETE FROM deltafan.source_states WHERE {own} AND target_table <> $4");
    tx.execute(query(&retargeted).bind(target.to_string())).await?;
    let begin = format!(
        "INSERT INTO deltafan.source_states (pipeline, sink, source_table, target_table, had_rows)
         SELECT $1, $2, $3, $4, EXISTS (SELECT FROM {target})
         WHERE NOT EXISTS (SELECT FROM deltafan.source_states WHERE {own})"
    );
    tx.execute(query(&begin).bind(target.to_string())).await?;
    if is_created {
        let afresh = "is_created = true, had_rows = false, aliases = '{}', \
            column_names = '{}', column_since = '{}', column_streamed = '{}'";
        tx.execute(query(&format!("UPDATE deltafan.source_states SET {afresh} WHERE {own}"))).await?;
    }
    if let Some(alias) = alias {
        let add =
            format!("UPDATE deltafan.source_states SET aliases = aliases || $4 WHERE {own} AND $4 <> ALL (aliases)");
        tx.execute(query(&add).bind(alias.as_str())).await?;
    }
    Ok(())
}

/// Another alias under which any sink has written this source to the target.
pub async fn other_alias(
    tx: &mut Transaction<'_>,
    target: &TableName,
    (source, alias): (&SourceId, &SourceId),
) -> Result<Option<String>, Failure> {
    let query = sqlx::query(
        "SELECT min(alias) FROM deltafan.source_states, unnest(aliases) AS alias
         WHERE (target_table, source_table) = ($1, $2) AND alias <> $3",
    );
    let query = query.bind(target.to_string()).bind(source.as_str()).bind(alias.as_str());
    tx.fetch_one(query).await.map(|(other,)| other)
}

pub fn load<'a>(owner: &MetadataOwner, sources: impl IntoIterator<Item = &'a SourceId>) -> Statement<SourceState> {
    let sources = Vec::from_iter(sources.into_iter().map(SourceId::as_str));
    owner.statement(&format!("{SELECT} AND source_table = ANY ($3)"), &[&sources])
}

/// Up to `limit` tables of the same database that have all of a table's columns or no others, itself among them.
pub fn load_similar(owner: &MetadataOwner, state: &SourceState, limit: usize) -> Statement<SourceState> {
    owner.statement(
        &format!(
            "{SELECT} AND starts_with(source_table, $3) AND (column_names @> $4 OR column_names <@ $4) LIMIT {limit}"
        ),
        &[&state.source.database_prefix(), &state.column_names()],
    )
}

/// Stores what changes with the records.
pub fn save(owner: &MetadataOwner, state: &SourceState) -> Statement<()> {
    let (since, streamed): (Vec<_>, Vec<_>) =
        state.columns.iter().map(|column| (column.since.as_str(), column.was_streamed)).unzip();
    owner.statement(
        "UPDATE deltafan.source_states
         SET (has_streamed, column_names, column_since, column_streamed, snapshot_lsn, snapshot_rows, snapshot_sum,
              partition_of) = ($4, $5, $6, $7, $8, $9, $10, $11)
         WHERE (pipeline, sink, source_table) = ($1, $2, $3)",
        &[
            &state.source.as_str(),
            &state.has_streamed,
            &state.column_names(),
            &since,
            &streamed,
            &state.snapshot_lsn,
            &state.snapshot.rows,
            &state.snapshot.stored(),
            &state.partition_of.as_ref().map(SourceId::as_str),
        ],
    )
}

impl FromRow<'_, PgRow> for SourceState {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        let (names, since, streamed): (Vec<String>, Vec<String>, Vec<bool>) =
            (row.try_get("column_names")?, row.try_get("column_since")?, row.try_get("column_streamed")?);
        let columns = names.into_iter().zip(since).zip(streamed);
        let target = match row.try_get("target_oid")? {
            Some(oid) => Some(ExistingTarget {
                name: TableName::existing(row.try_get("target_schema")?, row.try_get("target_name")?),
                oid,
                ancestry: row.try_get("target_ancestry")?,
            }),
            None => None,
        };
        Ok(Self {
            source: SourceId::stored(row.try_get("source_table")?),
            target,
            is_merged: row.try_get::<Vec<String>, _>("aliases")?.len() > 1,
            is_created: row.try_get("is_created")?,
            had_rows: row.try_get("had_rows")?,
            has_streamed: row.try_get("has_streamed")?,
            columns: columns.map(|((name, since), was_streamed)| SentColumn { name, since, was_streamed }).collect(),
            snapshot_lsn: row.try_get("snapshot_lsn")?,
            snapshot: Checksum::from_stored(row.try_get("snapshot_rows")?, row.try_get("snapshot_sum")?),
            partition_of: row.try_get::<Option<String>, _>("partition_of")?.map(SourceId::stored),
            is_ordinary: row.try_get("is_ordinary")?,
        })
    }
}
