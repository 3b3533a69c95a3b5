//! Removes the rows that a backfill did not find at the source.
//!
//! The caller marks the key of every record since the backfill began, whatever the sink made of it. A row without a
//! mark was neither read by the snapshot nor changed meanwhile. The marks are in a temporary table, so memory stays
//! flat.

use std::sync::Arc;

use deltafan_core::{Change, Class, Failure, Offset, Op, Partition, Table, Timestamp};
use sqlx::AssertSqlSafe;

use crate::connection::Transaction;
use crate::metadata::{letter_notes, migrate, promotions, table_sources};
use crate::names::{Ident, SourceId, join, literal};
use crate::render::Cells;
use crate::replica::Replica;
use crate::schema::catalog::Target;
use crate::schema::mapping::Mapping;
use crate::schema::own_columns::VersionColumns;
use crate::schema::plan::ColumnCoverage;
use crate::write::row_arrays::{RowArrays, same_key};
use crate::{Deletes, PostgresSink};

/// The code of every failure of a backfill's own.
pub const BACKFILL: &str = "backfill";

/// One pass over one table, in one transaction.
pub struct Sweep<'a> {
    replica: &'a Replica,
    tx: Transaction<'a>,
    source: SourceId,
    target: Target,
    /// The operator's condition on the rows.
    condition: Option<&'a str>,
    /// A condition on the keys of the rows that may be removed.
    limit: Option<String>,
    /// The table's key alone, and its names at the source, once a record has shown them.
    key: Option<(Arc<Mapping>, Arc<Table>)>,
}

/// The keys of some rows.
pub struct Keys {
    /// The columns, by the source's names.
    pub columns: Vec<String>,
    /// Each row's values as text.
    pub rows: Vec<Vec<String>>,
    /// SQL for such a row of `t`.
    stored: String,
}

impl Keys {
    /// Conditions for a PostgreSQL source that together choose these rows, each at most so many.
    pub fn conditions(&self, most: usize) -> impl Iterator<Item = String> {
        let columns = join(self.columns.iter().cloned().map(Ident::existing), ", ");
        self.rows
            .chunks(most)
            .map(move |rows| format!("({columns}) IN ({})", join(rows.iter().map(|row| tuple(row)), ", ")))
    }
}

impl<'a> Sweep<'a> {
    /// Begins a pass over the target of a connector's `schema.table`, or says why no row of it is to be removed.
    ///
    /// # Errors
    ///
    /// Also if the replica cannot evaluate the condition.
    pub async fn begin(
        sink: &'a PostgresSink,
        (source_name, table): (&str, &str),
        condition: Option<&'a str>,
    ) -> Result<Result<Self, String>, Failure> {
        let replica = &sink.0;
        if replica.config.deletes == Deletes::Ignore {
            return Ok(Err("the sink ignores deletes".into()));
        }
        migrate::run(&replica.database).await?;
        let mut tx = replica.database.begin(None).await?;
        let written = table_sources::written(&mut tx, &replica.config, source_name).await?;
        let mut written = written.into_iter().filter(|(source, _)| source.id.to_string() == table);
        let Some((source, name)) = written.next() else {
            return Ok(Err("the sink has never written the table".into()));
        };
        promotions::ensure_none(&mut tx, &replica.owner, Some(&name)).await?;
        let source = SourceId::of(&source);
        if let Some(other) = table_sources::other(&mut tx, &name, &source).await? {
            return Ok(Err(format!("{} also holds rows of {other}, and no row says whose it is", name.plain())));
        }
        let Some(target) = Target::describe(&mut tx, &name).await? else {
            return Ok(Err("the replica lacks the table".into()));
        };
        target.ensure_writable(tx.has_replica_role())?;

        tx.set_timeouts(replica.config.schema_change_timeout, replica.config.schema_change_timeout).await?;
        let path = format!("pg_catalog, {}, public, pg_temp", name.schema);
        tx.script(&format!("SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL search_path = {path}"))
            .await?;
        let mut sweep = Self { replica, tx, source, target, condition, limit: None, key: None };
        sweep.try_condition().await.map(|()| Ok(sweep))
    }

    async fn try_condition(&mut self) -> Result<(), Failure> {
        let sql = format!("SELECT FROM {} AS t WHERE {} LIMIT 0", self.target.own_rows(), self.is_asked_for());
        self.tx.execute(sqlx::query(AssertSqlSafe(sql))).await.map(drop).map_err(|failure| match failure.class {
            Class::Outage => failure,
            _ => Failure::blocked(
                BACKFILL,
                format!("the replica cannot evaluate --where: {}", failure.detail.unwrap_or(failure.message)),
            )
            .with_fix("it has to hold on both sides, so name only columns that the sink gets, without their table"),
        })
    }

    /// Marks the rows of these changes, which have passed the sink's column rules.
    pub async fn mark(&mut self, changes: &[Change]) -> Result<(), Failure> {
        let Some(first) = changes.first() else { return Ok(()) };
        let mapping = self.key_mapping(&first.table).await?;
        let (mut keys, mut are_whole) = (Vec::new(), Vec::new());
        for change in changes {
            match Cells::new(&mapping, change, None, &self.replica.config) {
                Ok(cells) => keys.push(cells),
                // No stored row has a key that the table cannot hold.
                Err(failure) if failure.class == Class::Rejected => continue,
                Err(failure) => return Err(failure),
            }
            are_whole.push(Some(if change.op == Op::Delete || !change.is_partial() { "true" } else { "false" }));
        }
        let keys: Vec<Vec<_>> = keys.iter().map(|cells| cells.iter().collect()).collect();
        let mut s = RowArrays::new(&mapping.key(), &keys);
        s.add("is_whole", "boolean", are_whole);
        self.tx.execute(s.query(format!("INSERT INTO pg_temp.marks SELECT * FROM {s}"))).await.map(drop)
    }

    /// Makes the table of marks at the first call.
    async fn key_mapping(&mut self, table: &Table) -> Result<Arc<Mapping>, Failure> {
        if let Some((mapping, _)) = &self.key {
            return Ok(Arc::clone(mapping));
        }
        let (columns, key) = (table.key_columns().cloned().collect(), (0..table.key.len()).collect());
        let key = Arc::new(Table { columns, key, ..table.clone() });
        let mapping = self.replica.mappings.get(self.replica, &key, ColumnCoverage::Key).await?;
        let columns = mapping
            .key()
            .into_iter()
            .map(|(index, column)| format!("{0}::{1} AS c{index}", column.name(), column.target.cast));
        let (columns, table) = (join(columns, ", "), &self.target.name);
        let create = format!(
            "CREATE TEMP TABLE marks ON COMMIT DROP AS SELECT {columns}, true AS is_whole FROM {table} WITH NO DATA"
        );
        self.tx.script(&create).await?;
        Ok(Arc::clone(&self.key.insert((mapping, key)).0))
    }

    /// Up to `limit` rows of each kind about which the source has to be asked again:
    /// - Those without a mark. Their values may be so outdated that only here they meet the condition, and a snapshot can
    ///   miss rows of its first chunk.
    /// - Those that only have updates without their large values. Debezium drops a row that changes while it is read.
    pub async fn unconfirmed(&mut self, limit: usize) -> Result<Keys, Failure> {
        let (table, is_asked_for) = (self.target.own_rows().to_string(), self.is_asked_for());
        let (columns, stored): (Vec<_>, Vec<_>) = match &self.key {
            Some((mapping, key)) => (mapping.key().iter())
                .filter_map(|(_, column)| Some((key.columns.get(column.source)?.name.clone(), column.name().clone())))
                .unzip(),
            None => self.stored_key()?.into_iter().map(|name| (name.as_str().to_owned(), name)).unzip(),
        };
        let key = join(stored.iter().map(|name| format!("t.{name}::text")), ", ");
        let mut selects = vec![format!("SELECT ARRAY[{key}] FROM {table} AS t WHERE {}", self.is_gone().await?)];
        if let Some((mapping, _)) = &self.key {
            let key = mapping.key();
            let marks = || key.iter().map(|(index, _)| format!("c{index}"));
            let (grouped, texts) = (join(marks(), ", "), join(marks().map(|name| name + "::text"), ", "));
            selects.push(format!(
                "SELECT ARRAY[{texts}] FROM (SELECT {grouped} FROM pg_temp.marks GROUP BY {grouped} HAVING NOT bool_or(is_whole)) AS s
                 WHERE NOT EXISTS (SELECT FROM {table} AS t WHERE {} AND {} AND {is_asked_for} IS NOT TRUE)",
                same_key(&key),
                mapping.is_live()
            ));
        }
        let mut rows = Vec::new();
        for select in selects {
            let found: Vec<(_,)> = self.tx.fetch(sqlx::query(AssertSqlSafe(format!("{select} LIMIT {limit}")))).await?;
            rows.extend(found.into_iter().map(|(key,)| key));
        }
        Ok(Keys { columns, rows, stored: key })
    }

    fn stored_key(&self) -> Result<Vec<Ident>, Failure> {
        let valid_to = VersionColumns::of(&self.replica.config)?.map(|history| history.valid_to);
        let keys = self.target.unique_indexes.iter().filter(|index| index.is_key(valid_to.as_ref()));
        let key =
            keys.max_by_key(|index| (self.target.is_implied_by_key(index), std::cmp::Reverse(index.columns.len())));
        let no_key = || Failure::blocked(BACKFILL, format!("{} has no key", self.target.name.plain()));
        Ok(key.ok_or_else(no_key)?.columns.iter().map(|(name, _)| name.clone()).collect())
    }

    /// Spares every other row. A condition such as `at < now()` may have come to hold for more since they were listed.
    pub fn limit_to(&mut self, keys: &Keys) {
        let rows = join(keys.rows.iter().map(|row| tuple(row)), ", ");
        self.limit =
            Some(if rows.is_empty() { "false".into() } else { format!("({}) IN (VALUES {rows})", keys.stored) });
    }

    /// How many rows [`remove`](Self::remove) would remove now.
    pub async fn count(&mut self) -> Result<u64, Failure> {
        let is_gone = self.is_gone().await?;
        let sql = format!("SELECT count(*) FROM {} AS t WHERE {is_gone}", self.target.own_rows());
        self.tx.fetch_one(sqlx::query(AssertSqlSafe(sql))).await.map(|(rows,): (i64,)| rows.unsigned_abs())
    }

    /// Keeps the sink from writing until the pass ends. What it has written by then has yet to be marked.
    pub async fn hold_sink(&mut self) -> Result<(), Failure> {
        self.tx.script(&self.replica.owner.lock().statement()).await?;
        promotions::ensure_none(&mut self.tx, &self.replica.owner, Some(&self.target.name)).await
    }

    /// Removes the rows without a mark, as a delete at that time would. Returns how many there were.
    pub async fn remove(&mut self, at: Timestamp) -> Result<u64, Failure> {
        let (config, is_gone) = (&self.replica.config, self.is_gone().await?);
        let table = self.target.own_rows();
        let sql = match Ident::end_column(config)? {
            Some(name) => {
                let valid_from = VersionColumns::of(config)?.map(|history| history.valid_from.to_string());
                let at = join(valid_from.into_iter().chain([format!("'{}'::timestamptz", at.utc())]), ", ");
                format!("UPDATE {table} AS t SET {name} = greatest({at}) WHERE {is_gone}")
            }
            None => format!("DELETE FROM {table} AS t WHERE {is_gone}"),
        };
        self.tx.execute(sqlx::query(AssertSqlSafe(sql))).await.map(|rows| rows as u64)
    }

    /// Commits. After a backfill of a whole mirror, the letters from before `began` would only bring back old rows.
    pub async fn finish(mut self, began: impl Iterator<Item = (&Partition, &Offset)>) -> Result<(), Failure> {
        if self.condition.is_none() && VersionColumns::of(&self.replica.config)?.is_none() {
            letter_notes::remove_before(&mut self.tx, &self.replica.owner, &self.source, began).await?;
        }
        self.tx.commit().await
    }

    /// On a line of its own, as it may end in a comment.
    fn is_asked_for(&self) -> String {
        format!("({}\n)", self.condition.unwrap_or("true"))
    }

    /// The condition for the rows `t` that are to be removed.
    async fn is_gone(&mut self) -> Result<String, Failure> {
        let is_live = Ident::end_column(&self.replica.config)?.map(|name| format!("t.{name} IS NULL"));
        let mut conditions = Vec::from_iter(is_live.into_iter().chain([self.is_asked_for()]).chain(self.limit.clone()));
        if let Some((mapping, _)) = &self.key {
            self.tx.script("ANALYZE pg_temp.marks").await?;
            conditions.push(format!("NOT EXISTS (SELECT FROM pg_temp.marks AS s WHERE {})", same_key(&mapping.key())));
        }
        Ok(conditions.join(" AND "))
    }
}

fn tuple(values: &[String]) -> String {
    format!("({})", join(values.iter().map(|value| literal(value)), ", "))
}
