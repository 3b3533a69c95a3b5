//! Follows what becomes of the source's tables, of which no record tells directly.
//!
//! Each batch is compared with the stored [state](SourceState) of its tables, in the transaction that writes it, so
//! what is found out holds across restarts and processes.

pub mod checksum;
mod columns;
mod partitions;
mod stored_rows;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use deltafan_core::{Change, Class, Failure, Op, Position};

use self::checksum::Checksum;
use self::stored_rows::RowProbe;
use crate::connection::Transaction;
use crate::metadata::letter_notes::NoteSequence;
use crate::metadata::source_states::{self, SourceState};
use crate::names::SourceId;
use crate::replica::Replica;
use crate::write::table_batch::{BatchEntry, TableBatch};
use crate::write::{self, WriteMode, WriteOutcome};

/// The entries of one batch, without the snapshot rows that the replica gets under another table's name.
pub struct IncomingBatch<'a> {
    all: Vec<BatchEntry<'a>>,
    /// The tables whose snapshot rows are left out.
    redundant: HashSet<SourceId>,
}

impl<'a> IncomingBatch<'a> {
    pub async fn new(replica: &Replica, all: Vec<BatchEntry<'a>>) -> Result<Self, Failure> {
        let mut incoming = Self { all, redundant: HashSet::new() };
        // Known partitions are left out before they are mapped, which would create their tables again.
        if incoming.all.iter().any(is_snapshot) {
            let mut tx = replica.database.begin(None).await?;
            let tables = by_source(replica, &incoming.all);
            let mut states = load(&mut tx, replica, &tables).await?;
            tx.rollback().await?;
            for (state, entries) in with_entries(&mut states, &tables) {
                follow_snapshots(state, entries);
                incoming.redundant.extend(state.partition_of.is_some().then(|| state.source.clone()));
            }
        }
        Ok(incoming)
    }

    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.all.iter().map(|entry| entry.change)
    }

    pub async fn table_batches(&self, replica: &Replica) -> Result<Vec<TableBatch<'a>>, Failure> {
        if self.redundant.is_empty() {
            return TableBatch::all(replica, &self.all).await;
        }
        let is_redundant = |entry: &BatchEntry<'_>| {
            is_initial_snapshot(entry)
                && self.redundant.contains(&SourceId::routed(&entry.change.table, &replica.config))
        };
        TableBatch::all(replica, &Vec::from_iter(self.all.iter().copied().filter(|entry| !is_redundant(entry)))).await
    }

    /// Like [`write::write`], and then brings the states and the targets up to date with what the changes show.
    pub async fn write(
        &mut self,
        tx: &mut Transaction<'_>,
        replica: &Replica,
        table_batches: &[TableBatch<'_>],
        notes_before: NoteSequence,
        mode: WriteMode,
    ) -> Result<WriteOutcome, Failure> {
        let tables = by_source(replica, &self.all);
        let stored = load(tx, replica, &tables).await?;
        let state_of = |table_batch: &TableBatch<'_>| stored.iter().find(|state| state.source == table_batch.source);
        let mut probes = Vec::new();
        for (table_batch, state) in
            table_batches.iter().filter_map(|table_batch| Some((table_batch, state_of(table_batch)?)))
        {
            // A probe fails on a bad key or an altered table, as the write would, which can also tell why.
            let probe = match mode {
                WriteMode::Bisected => Ok(RowProbe::default()),
                _ => RowProbe::before_writing(tx, replica, table_batch, state).await,
            };
            match probe {
                Ok(probe) => probes.push((table_batch, state, probe)),
                Err(failure) if failure.class == Class::Outage => return Err(failure),
                Err(_) => return Ok(WriteOutcome::FailedAtUnknownChange),
            }
        }
        match write::write(tx, replica, table_batches, notes_before, mode).await? {
            WriteOutcome::Written => {}
            unwritten => return Ok(unwritten),
        }
        for (table_batch, state, probe) in probes {
            let refusal = match probe.after_writing(tx, replica, state, &tables).await? {
                None => columns::clear_unsent(tx, replica, table_batch, state).await?,
                refusal => refusal,
            };
            if let Some(refusal) = refusal {
                return Ok(WriteOutcome::Refused(vec![refusal]));
            }
        }

        let mut states = stored.clone();
        for (state, entries) in with_entries(&mut states, &tables) {
            follow_snapshots(state, entries);
            columns::record(&mut state.columns, entries);
            partitions::ensure_no_own_changes(state, entries)?;
        }
        let has_changed = states != stored || self.all.iter().any(is_snapshot);
        if has_changed { self.record(tx, replica, &tables).await } else { Ok(WriteOutcome::Written) }
    }

    /// Adds the batch to the states as they are by now, and acts on the partitions that this reveals.
    async fn record(
        &mut self,
        tx: &mut Transaction<'_>,
        replica: &Replica,
        tables: &BySource<'_>,
    ) -> Result<WriteOutcome, Failure> {
        tx.script(&source_states::lock(&replica.owner).statement()).await?;
        let mut states = load(tx, replica, tables).await?;
        for (state, entries) in with_entries(&mut states, tables) {
            follow_snapshots(state, entries);
            columns::record(&mut state.columns, entries);
            add_snapshot_rows(state, entries);
            source_states::save(tx, &replica.owner, state).await?;
        }
        let known = self.redundant.len();
        let mut groups: Vec<(Vec<SourceState>, usize)> = Vec::new();
        for (state, entries) in with_entries(&mut states, tables) {
            let is_member = |(similar, _): &(Vec<SourceState>, _)| similar.iter().any(|it| it.source == state.source);
            let key_length = entries.iter().map(|entry| entry.change.table.key.len()).max().unwrap_or(0);
            let place = match groups.iter().position(is_member) {
                Some(place) => place,
                None => {
                    let similar =
                        source_states::load_similar(tx, &replica.owner, state, checksum::MAX_COMPARED).await?;
                    groups.push((similar, key_length));
                    groups.len() - 1
                }
            };
            if entries.iter().any(is_snapshot) && partitions::is_redundant(state, &groups[place].0, key_length)? {
                self.redundant.insert(state.source.clone());
            }
        }
        if self.redundant.len() > known {
            return Ok(WriteOutcome::Altered);
        }
        for (similar, key_length) in &groups {
            partitions::reconcile(tx, replica, similar, *key_length).await?;
        }
        Ok(WriteOutcome::Written)
    }
}

type BySource<'a> = BTreeMap<SourceId, Vec<BatchEntry<'a>>>;

fn by_source<'a>(replica: &Replica, entries: &[BatchEntry<'a>]) -> BySource<'a> {
    let (mut tables, mut sources) = (BySource::new(), Vec::<(_, SourceId)>::new());
    for run in entries.chunk_by(|a, b| Arc::ptr_eq(&a.change.table, &b.change.table)) {
        let table = &run[0].change.table;
        match sources.iter().find(|(known, _)| Arc::ptr_eq(known, table)) {
            Some((_, source)) => tables.get_mut(source).into_iter().for_each(|entries| entries.extend(run)),
            None => {
                let source = SourceId::routed(table, &replica.config);
                tables.entry(source.clone()).or_default().extend(run);
                sources.push((Arc::clone(table), source));
            }
        }
    }
    tables
}

async fn load(tx: &mut Transaction<'_>, replica: &Replica, tables: &BySource<'_>) -> Result<Vec<SourceState>, Failure> {
    if tables.is_empty() {
        return Ok(Vec::new());
    }
    source_states::load(tx, &replica.owner, &Vec::from_iter(tables.keys().map(SourceId::as_str))).await
}

fn with_entries<'s, 'a>(
    states: &'s mut [SourceState],
    tables: &'s BySource<'a>,
) -> Vec<(&'s mut SourceState, &'s [BatchEntry<'a>])> {
    states.iter_mut().filter_map(|state| tables.get(&state.source).map(|entries| (state, &entries[..]))).collect()
}

/// A filter turns the snapshot rows that it leaves out into deletes.
fn is_snapshot(entry: &BatchEntry<'_>) -> bool {
    entry.change.op == Op::Snapshot || is_initial_snapshot(entry)
}

/// Whether it is of a snapshot that read all tables at one moment.
fn is_initial_snapshot(entry: &BatchEntry<'_>) -> bool {
    snapshot_lsn(entry) > 0
}

/// Which snapshot a row is from. Those without an LSN, such as incremental ones, all count as the oldest.
fn snapshot_lsn(entry: &BatchEntry<'_>) -> i64 {
    match entry.change.source.position {
        Some(Position::WalSnapshot { lsn }) => lsn.cast_signed(),
        _ => 0,
    }
}

/// Notes which snapshot is the latest, and whether changes have followed it.
fn follow_snapshots(state: &mut SourceState, entries: &[BatchEntry<'_>]) {
    if state.is_ordinary {
        state.partition_of = None;
    }
    for entry in entries.iter().filter(|entry| !entry.is_reread) {
        let lsn = snapshot_lsn(entry);
        if !is_snapshot(entry) {
            state.has_streamed = true;
        } else if state.snapshot_lsn < Some(lsn) {
            state.has_streamed &= lsn == 0;
            (state.snapshot_lsn, state.snapshot, state.partition_of) = (Some(lsn), Checksum::default(), None);
        }
    }
}

fn add_snapshot_rows(state: &mut SourceState, entries: &[BatchEntry<'_>]) {
    let Some(lsn) = state.snapshot_lsn else { return };
    let counts = |entry: &&BatchEntry<'_>| is_snapshot(entry) && snapshot_lsn(entry) == lsn && !entry.is_reread;
    for run in entries.chunk_by(|a, b| Arc::ptr_eq(&a.change.table, &b.change.table)) {
        let rows = run.iter().filter(counts).filter_map(|entry| entry.change.after.as_deref());
        state.snapshot.add(lsn.cast_unsigned(), &run[0].change.table, rows);
    }
}
