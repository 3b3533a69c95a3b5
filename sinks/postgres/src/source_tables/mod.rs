//! Follows what becomes of the source's tables, of which no record tells directly.
//!
//! Each batch is compared with the stored [state](SourceState) of its tables, in the transaction that writes it, so
//! what is found out holds across restarts and processes.

pub mod checksum;
mod columns;
mod partitions;
mod sample;
mod stored_rows;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use deltafan_core::{Change, Class, Failure, Op, Position};

use self::checksum::Checksum;
use self::stored_rows::RowProbe;
use crate::connection::{Statement, Transaction};
use crate::metadata::letter_notes::{self, NoteSequence};
use crate::metadata::source_states::{self, SourceState};
use crate::names::SourceId;
use crate::replica::Replica;
use crate::schema::plan::ColumnCoverage;
use crate::write::table_batch::{BatchEntry, TableBatch};
use crate::write::{self, WriteMode, WriteOutcome};

/// The entries of one batch, without the snapshot rows that the replica gets under another table's name.
pub struct IncomingBatch<'a> {
    all: Vec<BatchEntry<'a>>,
    tables: BySource<'a>,
    /// The tables whose snapshot rows are left out.
    redundant: HashSet<SourceId>,
}

/// What is stored of a batch's tables: their states, and which of them have notes of dead letters.
pub type Stored = (Vec<SourceState>, Vec<SourceId>);

/// The statements that read what is [`Stored`].
pub type Lookups = (Statement<SourceState>, Statement<SourceId>);

impl<'a> IncomingBatch<'a> {
    pub fn new(replica: &Replica, all: Vec<BatchEntry<'a>>) -> Self {
        Self { tables: by_source(replica, &all), all, redundant: HashSet::new() }
    }

    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.all.iter().map(|entry| entry.change)
    }

    pub fn lookups(&self, replica: &Replica) -> Lookups {
        let (owner, sources) = (&replica.owner, || self.tables.keys());
        (source_states::load(owner, sources()), letter_notes::noted_tables(owner, sources()))
    }

    /// Leaves out the snapshots of the tables that are known to be partitions, and says whether there are new ones.
    fn leave_out_partitions(&mut self, states: &[SourceState]) -> bool {
        let known = self.redundant.len();
        let mut partitions = Vec::from_iter(states.iter().filter(|state| state.partition_of.is_some()).cloned());
        for (state, entries) in with_entries(&mut partitions, &self.tables) {
            if entries.iter().any(is_snapshot) {
                follow_snapshots(state, entries);
                self.redundant.extend(state.partition_of.is_some().then(|| state.source.clone()));
            }
        }
        self.redundant.len() > known
    }

    pub async fn table_batches(&mut self, replica: &Replica) -> Result<Vec<TableBatch<'a>>, Failure> {
        // Known partitions are left out before they are mapped, which would create their tables again.
        let is_unmapped = |run: &[BatchEntry<'_>]| {
            let first = run.iter().find(|entry| is_snapshot(entry)).map(|entry| entry.change);
            first.is_some_and(|change| !replica.mappings.has(&change.table, ColumnCoverage::of(change)))
        };
        if self.tables.values().flat_map(|entries| entries.chunk_by(has_same_shape)).any(is_unmapped) {
            let mut tx = replica.database.begin(None).await?;
            let states = tx.send(source_states::load(&replica.owner, self.tables.keys())).await?;
            tx.rollback().await?;
            self.leave_out_partitions(&states);
        }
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
        ((stored, noted), notes_before): (Stored, NoteSequence),
        mode: WriteMode,
    ) -> Result<WriteOutcome, Failure> {
        if self.leave_out_partitions(&stored) {
            return Ok(WriteOutcome::Altered);
        }
        let tables = &self.tables;
        let state_of = |table_batch: &TableBatch<'_>| stored.iter().find(|state| state.source == table_batch.source);
        let known = Vec::from_iter(table_batches.iter().filter_map(|it| Some((it, state_of(it)?))));
        // A probe fails on a bad key or an altered table, as the write would, which can also tell why.
        let probes = match mode {
            WriteMode::Bisected => Ok(known.iter().map(|_| RowProbe::default()).collect()),
            _ => RowProbe::before_writing(tx, replica, &known).await,
        };
        let probes: Vec<_> = match probes {
            Ok(probes) => probes,
            Err(failure) if failure.class == Class::Outage => return Err(failure),
            Err(_) => return Ok(WriteOutcome::FailedAtUnknownChange),
        };
        match write::write(tx, replica, table_batches, (&noted, notes_before), mode).await? {
            WriteOutcome::Written => {}
            unwritten => return Ok(unwritten),
        }
        for ((table_batch, state), probe) in known.into_iter().zip(probes) {
            let refusal = match probe.after_writing(tx, replica, state, tables).await? {
                None => columns::clear_unsent(tx, replica, table_batch, state).await?,
                refusal => refusal,
            };
            if let Some(refusal) = refusal {
                return Ok(WriteOutcome::Refused(vec![refusal]));
            }
        }

        let mut states = stored.clone();
        for (state, entries) in with_entries(&mut states, tables) {
            follow_snapshots(state, entries);
            columns::record(&mut state.columns, entries);
            partitions::ensure_no_own_changes(state, entries)?;
        }
        let has_changed = states != stored || self.all.iter().any(is_snapshot);
        if has_changed { self.record(tx, replica).await } else { Ok(WriteOutcome::Written) }
    }

    /// Adds the batch to the states as they are by now, and acts on the partitions that this reveals.
    async fn record(&mut self, tx: &mut Transaction<'_>, replica: &Replica) -> Result<WriteOutcome, Failure> {
        let (owner, tables) = (&replica.owner, &self.tables);
        let lock = Statement::<()>::new(&source_states::lock(owner).statement(), &[]);
        let (_, mut states) = tx.send((lock, source_states::load(owner, tables.keys()))).await?;
        for (state, entries) in with_entries(&mut states, tables) {
            follow_snapshots(state, entries);
            columns::record(&mut state.columns, entries);
            add_snapshot_rows(state, entries);
        }
        tx.send(Vec::from_iter(states.iter().map(|state| source_states::save(owner, state)))).await?;
        let known = self.redundant.len();
        let mut groups: Vec<(Vec<SourceState>, usize)> = Vec::new();
        for (state, entries) in with_entries(&mut states, tables) {
            let is_member = |(similar, _): &(Vec<SourceState>, _)| similar.iter().any(|it| it.source == state.source);
            let key_length = entries.iter().map(|entry| entry.change.table.key.len()).max().unwrap_or(0);
            let place = match groups.iter().position(is_member) {
                Some(place) => place,
                None => {
                    let similar = tx.send(source_states::load_similar(owner, state, checksum::MAX_COMPARED)).await?;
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
    let (mut tables, mut by_shape) = (Vec::<(SourceId, Vec<_>)>::new(), foldhash::HashMap::default());
    for run in entries.chunk_by(has_same_shape) {
        let table = &run[0].change.table;
        let place = *by_shape.entry(Arc::as_ptr(table)).or_insert_with(|| {
            let source = SourceId::routed(table, &replica.config);
            tables.iter().position(|(known, _)| *known == source).unwrap_or_else(|| {
                tables.push((source, Vec::new()));
                tables.len() - 1
            })
        });
        tables[place].1.extend(run);
    }
    tables.into_iter().collect()
}

fn has_same_shape(one: &BatchEntry<'_>, other: &BatchEntry<'_>) -> bool {
    Arc::ptr_eq(&one.change.table, &other.change.table)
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
    for run in entries.chunk_by(has_same_shape) {
        let rows = run.iter().filter(counts).filter_map(|entry| entry.change.after.as_deref());
        state.snapshot.add(lsn.cast_unsigned(), &run[0].change.table, rows);
    }
}
