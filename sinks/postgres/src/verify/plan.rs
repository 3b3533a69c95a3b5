//! Works out how a source table is compared with its target, or why it cannot be.

use std::sync::Arc;

use deltafan_core::{Column, Failure, StoredRowRules, Table};

use super::server::Server;
use super::side::TableSide;
use super::table_pair::{ExtraRows, TablePair};
use super::{Comparison, key, not_comparable};
use crate::metadata::{migrate, table_sources};
use crate::names::{Ident, SourceId, TableName};
use crate::schema::catalog::{Target, TargetColumn};
use crate::schema::target_types::target_type;
use crate::{Deletes, Truncates};

/// One checksum covers this many rows, or fewer if they would take more than so many bytes on disk.
const CHUNK_ROWS: u32 = 32_000;
const CHUNK_BYTES: u64 = 16 << 20;

impl Comparison<'_> {
    /// Pairs a source table with its target.
    ///
    /// `sent` is the table as its newest record has it, or without columns if there is none. `all` are the tables
    /// that the sink reads.
    ///
    /// # Errors
    ///
    /// Also if the two cannot be compared.
    pub async fn pair<'a>(
        &'a self,
        sent: &Table,
        all: &[Arc<Table>],
        rules: &'a dyn StoredRowRules,
    ) -> Result<TablePair<'a>, Failure> {
        let config = &self.replica.config;
        let [schema, name] = [&sent.id.schema, &sent.id.name].map(|name| Ident::existing(name.clone()));
        let (name, target) = (TableName { schema, table: name }, TableName::for_source(sent, config)?);
        let source = self.source().read(async |tx| Target::describe(tx, &name).await).await?;
        let source = source.ok_or_else(|| not_comparable("the source has dropped it"))?;
        let Some(replica) = self.target().read(async |tx| Target::describe(tx, &target).await).await? else {
            let (state, fix) = match self.source().has_rows(&source).await? {
                true => ("it has rows", "run the sink and `deltafan backfill` it, or name it in exclude_tables"),
                false => (
                    "it is empty",
                    "create it with `deltafan replica prepare`, as no record makes the sink do so, or name it in exclude_tables",
                ),
            };
            return Err(
                not_comparable(format!("{state}, and the replica has no table {}", target.plain())).with_fix(fix)
            );
        };
        self.ensure_sole_source(sent, all, &target).await?;

        let table = Arc::new(self.shape(sent, &source).await?);
        let table_rules = self.restrict_to_published(&table.id, rules.for_table(&table)?).await?;
        let (estimate, bytes) = self.size(&source).await?;
        let chunk_rows = u32::try_from(estimate.saturating_mul(CHUNK_BYTES) / bytes.max(1)).unwrap_or(u32::MAX);
        let is_live = Ident::end_column(config)?.filter(|name| replica.column(name).is_some());
        let mut pair = TablePair {
            source: side(self.source(), source, None),
            replica: side(self.target(), replica, is_live),
            extra_rows: match (config.deletes, config.truncates) {
                (deletes, _) if deletes == Deletes::Ignore || !table_rules.takes_deletes => ExtraRows::FromDeletes,
                (_, Truncates::Apply) if table_rules.takes_truncates => ExtraRows::Never,
                _ => ExtraRows::FromTruncates,
            },
            // A table that was never analyzed seems to have no rows.
            chunk_rows: if estimate == 0 { CHUNK_ROWS } else { chunk_rows.clamp(10, CHUNK_ROWS) },
            sink: self.replica,
            repair_risk: self.repair_risk(sent, &target).await?,
            is_filtered: table_rules.is_filtered,
            has_checksums: false,
            omitted_columns: Vec::new(),
            printed: Vec::new(),
            masked: Vec::new(),
            readers: Vec::new(),
            table,
            estimate,
            rules,
        };
        let key = pair.choose_columns(sent, &table_rules)?;
        let needs_rows = pair.is_filtered || !pair.masked.is_empty();
        if pair.has_key() {
            pair.has_checksums =
                key::choose_keys(&pair.table, &key, &mut pair.source, &mut pair.replica).await? && !needs_rows;
        } else if needs_rows {
            return Err(not_comparable("it has no key, by which to match the rows that a filter or a mask makes"));
        }
        Ok(pair)
    }

    async fn ensure_sole_source(&self, sent: &Table, all: &[Arc<Table>], target: &TableName) -> Result<(), Failure> {
        let shares_target =
            |other: &&Arc<Table>| TableName::for_source(other, &self.replica.config).is_ok_and(|name| name == *target);
        let sibling = all.iter().filter(|other| other.id != sent.id).find(shares_target);
        let registered = self.target().read(async |tx| match migrate::has_metadata(tx).await? {
            true => table_sources::other(tx, target, &SourceId::of(sent)).await,
            false => Ok(None),
        });
        match sibling.map(|other| other.id.to_string()).or(registered.await?) {
            Some(other) => Err(not_comparable(format!(
                "{other} is written to {} too, and no row says whose it is",
                target.plain()
            ))),
            None => Ok(()),
        }
    }

    /// Why the source's rows may not be what belongs in the target.
    async fn repair_risk(&self, sent: &Table, target: &TableName) -> Result<Option<Failure>, Failure> {
        let is_registered = self.target().read(async |tx| {
            Ok(migrate::has_metadata(tx).await?
                && table_sources::is_registered(tx, target, &SourceId::of(sent)).await?)
        });
        if !is_registered.await? {
            let message = format!("the sink has never written it to {}, which may be another table", target.plain());
            return Ok(Some(not_comparable(message).with_fix(
                "if the connector leaves it out, name it in exclude_tables; if not, update one of its rows and run \
                 the sink, or give --force",
            )));
        }
        Ok(sent.columns.is_empty().then(|| {
            not_comparable(
                "the topics hold no record of it to show its key, and which columns the connector leaves out or masks",
            )
            .with_fix("update one of its rows and run the sink, or give --force to copy all of its columns")
        }))
    }

    /// The catalog's columns, with the key and the kinds of the records where those are known.
    async fn shape(&self, sent: &Table, stored: &Target) -> Result<Table, Failure> {
        let column = |column: &TargetColumn| {
            let as_sent = sent.columns.iter().find(|other| other.name == column.name.as_str()).cloned();
            as_sent.unwrap_or_else(|| Column::new(column.name.as_str(), target_type(column).kind))
        };
        let table = Table { columns: stored.columns.iter().map(column).collect(), ..sent.clone() };
        let key = match sent.columns.as_slice() {
            [] => key::by_default(self.source(), stored).await?,
            _ => sent.key_columns().map(|column| column.name.clone()).collect(),
        };
        let find = |name: &String| {
            table.index_of(name).ok_or_else(|| not_comparable(format!("it lacks its records' key {name:?}")))
        };
        Ok(Table { key: key.iter().map(find).collect::<Result<_, _>>()?, ..table })
    }

    /// About how many rows a table has, and their bytes.
    async fn size(&self, table: &Target) -> Result<(u64, u64), Failure> {
        let query = sqlx::query(
            "SELECT coalesce(sum(greatest(reltuples, 0)), 0)::bigint, coalesce(sum(pg_table_size(oid)), 0)::bigint
             FROM pg_class
             WHERE relkind = 'r'
               AND (oid = to_regclass($1) OR oid IN (SELECT relid FROM pg_partition_tree(to_regclass($1))))",
        );
        let (rows, bytes): (i64, i64) = self.source().fetch_one(query.bind(table.name.to_string())).await?;
        Ok((rows.unsigned_abs(), bytes.unsigned_abs()))
    }
}

fn side(server: Server<'_>, table: Target, ended_at: Option<Ident>) -> TableSide<'_> {
    let is_live = ended_at.map_or("true".into(), |name| format!("t.{name} IS NULL"));
    TableSide { server, table, is_live, key: Vec::new(), order: Vec::new(), prints: Vec::new(), fetched: Vec::new() }
}
