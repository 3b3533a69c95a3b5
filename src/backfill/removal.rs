//! Removes a replica's rows of which no record has come since the backfill began.

use std::collections::HashMap;

use deltafan_core::{Class, ColumnView, Failure, Op, Table, TableId, Timestamp};
use deltafan_debezium::{Decoded, Redaction};
use deltafan_engine::decoder_for;
use deltafan_engine::ports::Ranges;
use deltafan_postgres::PostgresSink;
use deltafan_postgres::sweep::{Keys, Sweep};

use super::snapshot::Snapshot;
use super::{Backfiller, refusal};
use crate::connector::DatabaseKind;

/// How much of the changes is kept for one statement.
const MARKED_BYTES: usize = 4 << 20;
/// The connector keeps a signal's condition in each of its offsets.
const KEYS_IN_A_SIGNAL: usize = 2_000;

/// How many rows were removed, or why none are.
type Removal = Result<u64, String>;

impl Backfiller<'_> {
    /// Finds a condition that the replica cannot evaluate, before the source is read for it.
    pub(super) async fn try_removal(&self, postgres: &PostgresSink) -> Result<(), Failure> {
        self.begin_sweep(postgres).await.map(drop)
    }

    pub(super) async fn remove_gone_rows(
        &self,
        postgres: &PostgresSink,
        snapshot: &Snapshot,
    ) -> Result<Removal, Failure> {
        let (mut sweep, mut marked) = match self.marked_sweep(postgres, snapshot).await? {
            Ok(marked) => marked,
            Err(why) => return Ok(Err(why)),
        };
        let (keys, mut is_by_key) = (sweep.unconfirmed(self.max_unconfirmed()).await?, true);
        if !keys.rows.is_empty() {
            // Its transaction must not last as long as the connector may take.
            drop(sweep);
            is_by_key = self.confirm(&keys).await?;
            (sweep, marked) = match self.marked_sweep(postgres, snapshot).await? {
                Ok(marked) => marked,
                Err(why) => return Ok(Err(why)),
            };
        }
        if is_by_key {
            sweep.limit_to(&keys);
        }
        let gone = sweep.count().await?;
        if gone > 0 && !self.observer.allows_removal(gone) {
            return Err(refusal("not confirmed, so no row was removed", "the sink has the snapshot's rows"));
        }

        // Twice, so that the sink is held only for what comes during the first time.
        let marked = self.mark_further(&mut sweep, snapshot, marked).await?;
        sweep.hold_sink().await?;
        let marked = self.mark_further(&mut sweep, snapshot, marked).await?;
        let ended_at =
            snapshot.backfill.timeline.ended_at().map(|at| Timestamp::from_unix_micros(at.saturating_mul(1_000)));
        let removed = sweep.remove(ended_at.unwrap_or_else(Timestamp::now)).await?;
        sweep.finish(marked.iter().map(|(partition, range)| (partition, &range.start))).await.map(|()| Ok(removed))
    }

    /// A sweep with the marks of all records so far, and their ranges.
    async fn marked_sweep<'s>(
        &'s self,
        postgres: &'s PostgresSink,
        snapshot: &Snapshot,
    ) -> Result<Result<(Sweep<'s>, Ranges), String>, Failure> {
        let mut sweep = match self.begin_sweep(postgres).await? {
            Ok(sweep) => sweep,
            Err(why) => return Ok(Err(why)),
        };
        self.observer.progress("looking for rows that the source no longer has");
        let ranges = self.ranges_since(&snapshot.backfill).await?;
        if self.mark(&mut sweep, ranges.clone()).await? == 0 && snapshot.rows > 0 {
            let message = format!("the pipeline's topics hold none of the rows of {}", self.request.table);
            return Err(refusal(message, "no row was removed; check source.topics, and backfill again"));
        }
        Ok(Ok((sweep, ranges)))
    }

    async fn begin_sweep<'s>(&'s self, postgres: &'s PostgresSink) -> Result<Result<Sweep<'s>, String>, Failure> {
        if !self.sink.selection.takes(Op::Delete) {
            return Ok(Err("the sink's operations leave out deletes".into()));
        }
        Sweep::begin(postgres, (self.source, &self.request.table.to_string()), self.request.condition.as_deref()).await
    }

    /// Has the source's rows of these keys sent, if it has any. Of a whole table, a second snapshot will do too.
    /// Returns whether it has asked by key.
    async fn confirm(&self, keys: &Keys) -> Result<bool, Failure> {
        let table = Table { id: self.request.table.clone(), ..Table::default() };
        let is_masked = keys.columns.iter().any(|column| self.sink.selection.view(&table, column) != ColumnView::Plain);
        let is_postgres = matches!(self.factory.config.connector.database_kind(), Some(DatabaseKind::Postgres) | None);
        let obstacles = [
            (keys.rows.len() >= self.max_unconfirmed(), "there are too many"),
            (is_masked, "their key is masked"),
            (!is_postgres, "the source is not PostgreSQL"),
        ];
        let Some((_, why)) = obstacles.into_iter().find(|(holds, _)| *holds) else {
            for condition in keys.conditions(KEYS_IN_A_SIGNAL) {
                self.snapshot(Some(&condition)).await?;
            }
            return Ok(true);
        };
        if self.request.condition.is_some() {
            let message = format!("rows that meet --where here have not come, and cannot be asked for by key: {why}");
            return Err(refusal(message, "no row was removed; backfill without --where"));
        }
        self.observer.advise("reading the table once more, to be sure of the rows that have not come");
        self.snapshot(None).await.map(|_| false)
    }

    fn max_unconfirmed(&self) -> usize {
        KEYS_IN_A_SIGNAL * if self.request.condition.is_some() { 50 } else { 5 }
    }

    /// Marks the rows of the records that have come after these, and returns all that are then marked.
    async fn mark_further(
        &self,
        sweep: &mut Sweep<'_>,
        snapshot: &Snapshot,
        marked: Ranges,
    ) -> Result<Ranges, Failure> {
        let all = self.ranges_since(&snapshot.backfill).await?;
        let new = all.iter().map(|(partition, range)| {
            (partition.clone(), marked.get(partition).map_or(range.start, |it| it.end)..range.end)
        });
        self.mark(sweep, new.collect()).await.map(|_| all)
    }

    /// Returns how many of the records were the table's.
    async fn mark(&self, sweep: &mut Sweep<'_>, ranges: Ranges) -> Result<u64, Failure> {
        let mut decoder = decoder_for(&self.factory.decoding, self.sink.destination.as_ref().map_err(Clone::clone)?);
        let (mut records, mut selection) =
            (self.cluster.records(&self.sink.group, ranges)?, self.sink.selection.clone());
        let is_table = |id: &TableId| (&id.schema, &id.name) == (&self.request.table.schema, &self.request.table.name);
        let is_foreign = |table: &Table| !table.source_name.is_empty() && table.source_name != self.source;
        let (mut flattened, mut changes, mut bytes, mut count) = (HashMap::new(), Vec::new(), 0, 0);
        while let Some(record) = records.next().await? {
            let change = match decoder
                .decode(&record, flattened.entry(record.origin.partition.clone()).or_default())
                .await
            {
                // A flattened row has its source's name only from its topic, which a router may have renamed.
                Ok(Decoded::Change(change)) if !decoder.was_flattened() && is_foreign(&change.table) => continue,
                Ok(Decoded::Change(change)) if !change.key.is_empty() && change.table.names().any(is_table) => change,
                Ok(_) => continue,
                Err(failure) if failure.class != Class::Rejected => return Err(failure),
                Err(_) if decoder.table_of(&record).is_none_or(|id| !is_table(&id)) => continue,
                Err(failure) => {
                    let message = format!("the row of {} is unknown: {}", record.origin, failure.message);
                    return Err(refusal(
                        message,
                        "no row was removed; mend it at the source, or leave it out with --where",
                    ));
                }
            };
            selection.prepare(&change).await?;
            (count, bytes) = (count + 1, bytes + change.size());
            changes.push(selection.project(change)?);
            if bytes >= MARKED_BYTES {
                sweep.mark(&std::mem::take(&mut changes)).await?;
                bytes = 0;
            }
        }
        sweep.mark(&changes).await.map(|()| count)
    }
}
