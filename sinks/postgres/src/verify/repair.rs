//! Writes the source's rows over those of a stopped sink.

use std::collections::BTreeMap;

use deltafan_core::{Change, Claim, Class, Failure, Partition};
use sqlx::AssertSqlSafe;

use super::rows::{Rows, as_stored, version};
use super::table_pair::{ExtraRows, Key, RowComparison, TablePair};
use super::{Comparison, NOT_COMPARABLE, not_comparable};
use crate::connection::{Query, Transaction};
use crate::metadata::checkpoint;
use crate::metadata::letter_notes::{self, NoteSequence, TableNotes};
use crate::metadata::migrate;
use crate::names::{Ident, SourceId, join};
use crate::write::KEYLESS_REFILL;
use crate::{Mode, code};

/// The most rows in one transaction. Their values are in memory meanwhile.
const BATCH: usize = 200;

/// The failures that every row would get.
const OF_EVERY_ROW: [&str; 3] = [code::PRIVILEGE, code::FOREIGN_KEYS, NOT_COMPARABLE];

/// Claims on all of a sink's partitions. While they stand as they are, the sink has not written.
#[derive(Debug)]
pub struct RepairClaims(BTreeMap<Partition, Claim>);

impl RepairClaims {
    /// The code of the failure that ends a repair when its sink starts.
    pub const SINK_RUNNING: &str = "sink_running";
}

impl Comparison<'_> {
    /// Takes the sink's partitions over, so that a worker that is stalled rather than gone cannot commit.
    pub async fn claim_partitions(&self) -> Result<RepairClaims, Failure> {
        let (database, owner) = (&self.replica.database, &self.replica.owner);
        migrate::run(database).await?;
        let mut tx = database.begin(Some(owner.lock())).await?;
        let claims = checkpoint::claim_all(&mut tx, owner).await?;
        tx.commit().await.map(|()| RepairClaims(claims))
    }
}

impl TablePair<'_> {
    /// Repairs rows that were last seen like this, and says for each why not if it was not. None of them may have a
    /// change waiting in Kafka, which would meet a row from its future.
    ///
    /// # Errors
    ///
    /// If a server is away, or the sink has started.
    pub async fn repair(
        &self,
        claims: &RepairClaims,
        rows: &[(&Key, RowComparison)],
    ) -> Result<Vec<Option<Failure>>, Failure> {
        let mut outcomes: Vec<_> = rows.iter().map(|(_, last)| self.ensure_repairable(last).err()).collect();
        let mut due: Vec<_> = (0..rows.len()).filter(|&index| outcomes[index].is_none()).collect();
        // A row that was repaired later may have given up the unique value that an earlier one needs.
        while !due.is_empty() {
            let tried = due.len();
            let refusals = self.repair_each(claims, &Vec::from_iter(due.iter().map(|&index| rows[index]))).await?;
            due.iter().zip(refusals).for_each(|(&index, refusal)| outcomes[index] = refusal);
            let has_progressed = due.iter().filter(|&&index| outcomes[index].is_some()).count() < tried;
            due.retain(|&index| {
                has_progressed && outcomes[index].as_ref().is_some_and(|it| it.code == code::UNIQUE_CONFLICT)
            });
        }
        Ok(outcomes)
    }

    /// Halves a piece that is refused, until the rows at fault stand alone.
    async fn repair_each(
        &self,
        claims: &RepairClaims,
        rows: &[(&Key, RowComparison)],
    ) -> Result<Vec<Option<Failure>>, Failure> {
        let mut outcomes = Vec::with_capacity(rows.len());
        // The role may have the right to delete but not to write, or the other way round.
        let same = rows.chunk_by(|(_, one), (_, next)| one.source.content.is_some() == next.source.content.is_some());
        let mut pieces: Vec<_> = same.flat_map(|rows| rows.chunks(BATCH.min(self.page() as usize))).rev().collect();
        while let Some(piece) = pieces.pop() {
            match self.repair_all_or_none(claims, piece).await {
                Err(failure) if failure.class == Class::Outage || failure.code == RepairClaims::SINK_RUNNING => {
                    return Err(failure);
                }
                Err(failure) if piece.len() > 1 && !OF_EVERY_ROW.contains(&failure.code) => {
                    let (first, second) = piece.split_at(piece.len() / 2);
                    pieces.extend([second, first]);
                }
                outcome => outcomes.extend(std::iter::repeat_n(outcome.err().map(with_repair_fix), piece.len())),
            }
        }
        Ok(outcomes)
    }

    /// Whether a repair would remove the replica's extra rows.
    pub fn removes_extra_rows(&self) -> bool {
        self.has_key() && self.extra_rows == ExtraRows::Never
    }

    /// How many rows the replica has, up to a limit.
    pub async fn count_replica(&self, limit: u64) -> Result<u64, Failure> {
        let (table, is_live) = (self.replica.table.own_rows(), &self.replica.is_live);
        let sql = format!("SELECT count(*) FROM (SELECT FROM {table} AS t WHERE {is_live} LIMIT {limit}) AS piece");
        let (rows,): (i64,) = self.replica.server.fetch_one(sqlx::query(AssertSqlSafe(sql))).await?;
        Ok(rows.unsigned_abs())
    }

    /// Repairs all of the rows or none.
    async fn repair_all_or_none(&self, claims: &RepairClaims, rows: &[(&Key, RowComparison)]) -> Result<(), Failure> {
        let keys: Vec<_> = rows.iter().map(|(key, _)| *key).collect();
        let [extra, wanted] = [false, true].map(|belongs| {
            let chosen = rows.iter().filter(|(_, last)| last.source.content.is_some() == belongs);
            chosen.map(|(key, _)| *key).collect::<Vec<_>>()
        });
        let written: Vec<_> = self.printed.iter().map(|(_, sql)| sql.clone()).collect();
        let (source, changes) = (self.source_rows(&keys, &written).await?, self.changes_of(&keys).await?);

        let mut tx = self.sink.database.begin(Some(self.sink.owner.lock())).await?;
        if checkpoint::load(&mut tx, &self.sink.owner).await? != claims.0 {
            return Err(Failure::blocked(
                RepairClaims::SINK_RUNNING,
                "the sink was started or moved, so the repair has stopped",
            )
            .with_fix("keep it stopped, and repair again"));
        }
        self.replica.table.ensure_writable(tx.has_replica_role())?;
        let replica = as_stored(tx.fetch(self.replica.lookup(&keys, &[])).await?);
        if rows.iter().any(|(key, last)| {
            *last != RowComparison { source: version(&source, key), replica: version(&replica, key) }
        }) {
            return Err(
                Failure::rejected("changed", "the row has just changed").with_fix("run the sink, and verify again")
            );
        }
        self.remove(&mut tx, &extra).await?;
        self.upsert(&mut tx, &wanted, &source).await?;

        // The server rounds what does not fit, and a trigger may do anything.
        let replica = as_stored(tx.fetch(self.replica.lookup(&keys, &[])).await?);
        if keys.iter().any(|key| version(&source, key).content != version(&replica, key).content) {
            return Err(Failure::rejected("changed", "the replica does not store the values as they are")
                .with_fix("give its columns the source's types"));
        }
        self.supersede_letters(&mut tx, changes).await?;
        tx.commit().await
    }

    fn ensure_repairable(&self, last: &RowComparison) -> Result<(), Failure> {
        let writes = last.source.content.is_some();
        if !self.has_key() {
            return Err(not_comparable("the table has no key").with_fix(KEYLESS_REFILL));
        }
        if self.sink.config.mode == Mode::History || self.replica.table.unique_indexes.iter().any(|it| it.is_temporal) {
            return Err(not_comparable("a repair writes neither versions nor keys WITHOUT OVERLAPS")
                .with_fix("run the sink, and `deltafan backfill` the table"));
        }
        if !writes && self.extra_rows == ExtraRows::FromTruncates {
            return Err(Failure::rejected("kept", "the sink ignores truncates, so the row may be wanted")
                .with_fix("delete it by hand if it is not"));
        }
        let is_stored = |name: &str| {
            Ident::for_source(name, &self.sink.config).is_ok_and(|name| self.replica.table.column(&name).is_some())
        };
        match self.omitted_columns.iter().find(|omitted| writes && is_stored(&omitted.column)) {
            Some(omitted) => {
                Err(not_comparable(format!("what belongs in the column {:?} is not known", omitted.column)))
            }
            None => Ok(()),
        }
    }

    async fn remove(&self, tx: &mut Transaction<'_>, keys: &[&Key]) -> Result<(), Failure> {
        if keys.is_empty() {
            return Ok(());
        }
        let (table, given, found) =
            (self.replica.table.own_rows(), self.replica.given_keys(), self.replica.has_given_key());
        let sql = match Ident::end_column(&self.sink.config)? {
            Some(ended_at) => format!("UPDATE {table} AS t SET {ended_at} = now() FROM {given} WHERE {found}"),
            None => format!("DELETE FROM {table} AS t USING {given} WHERE {found}"),
        };
        tx.execute(self.replica.with_keys(sql, keys)).await.map(drop)
    }

    async fn upsert(&self, tx: &mut Transaction<'_>, keys: &[&Key], source: &Rows) -> Result<(), Failure> {
        if keys.is_empty() {
            return Ok(());
        }
        let columns: Vec<_> = self.compared().enumerate().filter(|(_, column)| !column.target.is_generated).collect();
        let names = join(columns.iter().map(|(_, column)| &column.target.name), ", ");
        let arrays =
            (1..).zip(&columns).map(|(place, (_, column))| format!("unnest(${place})::{}", column.target.cast));
        let key = self.compared().filter(|column| self.table.key.contains(&column.index));
        let updated = columns.iter().map(|(_, column)| &column.target).filter(|column| !column.is_always_identity);
        let undelete = Ident::end_column(&self.sink.config)?.map(|name| format!("{name} = NULL"));
        let assignments = join(updated.map(|column| format!("{0} = excluded.{0}", column.name)).chain(undelete), ", ");
        let sql = format!(
            "INSERT INTO {} AS t ({names}) OVERRIDING SYSTEM VALUE SELECT {} ON CONFLICT ({}) DO {}",
            self.replica.table.name,
            join(arrays, ", "),
            join(key.map(|column| &column.target.name), ", "),
            if assignments.is_empty() { "NOTHING".into() } else { format!("UPDATE SET {assignments}") }
        );
        let cells = |&(cell, _): &(usize, _)| -> Vec<_> {
            keys.iter().map(|key| source.get(*key)?.cells.get(cell)?.as_deref()).collect()
        };
        tx.execute(columns.iter().map(cells).fold(sqlx::query(AssertSqlSafe(sql)), Query::bind)).await.map(drop)
    }

    /// Removes the notes of the rows' dead letters, which are all older than what was just written.
    async fn supersede_letters(&self, tx: &mut Transaction<'_>, changes: Option<Vec<Change>>) -> Result<(), Failure> {
        let (owner, table) = (&self.sink.owner, SourceId::of(&self.table));
        if tx.send(letter_notes::noted_tables(owner, [&table])).await?.is_empty() {
            return Ok(());
        }
        let Some(changes) = changes else {
            return Err(not_comparable(
                "the table has dead letters, and the type of its key hides which rows they are about",
            )
            .with_fix("replay or discard them first"));
        };
        let mut notes = TableNotes::load(tx, owner, &table, &Vec::from_iter(&changes), NoteSequence::END).await?;
        changes.iter().for_each(|change| notes.supersede(change));
        notes.save(tx, owner, &table, NoteSequence::END).await
    }
}

/// The usual advice is about a dead letter.
fn with_repair_fix(failure: Failure) -> Failure {
    match failure.code {
        code::UNIQUE_CONFLICT => failure.with_fix("delete one of the two rows from the replica, and repair again"),
        _ => failure,
    }
}
