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

use deltafan_core::{Change, Class, Failure, Offset, Op, Origin, Partition, Position};

use self::checksum::Checksum;
use self::stored_rows::Probe;
use crate::connection::Transaction;
use crate::ledger::notes::Sequence;
use crate::ledger::states::{self, SourceState};
use crate::names::SourceId;
use crate::replica::Replica;
use crate::write::lane::{Entry, Lane};
use crate::write::{self, Outcome, Pace};

/// For each partition that is read again, as after a rewind, the offset at which new records begin.
#[derive(Clone, Debug, Default)]
pub struct Rereads(pub BTreeMap<Partition, Offset>);

impl Rereads {
    fn contains(&self, origin: &Origin) -> bool {
        self.0.get(&origin.partition).is_some_and(|until| origin.offset < *until)
    }
}

/// The entries of one batch, without the snapshot rows that the replica gets under another table's name.
pub struct Intake<'a> {
    all: Vec<Entry<'a>>,
    rereads: Rereads,
    /// The tables whose snapshot rows are left out.
    redundant: HashSet<SourceId>,
}

impl<'a> Intake<'a> {
    pub async fn new(replica: &Replica, all: Vec<Entry<'a>>, rereads: Rereads) -> Result<Self, Failure> {
        let mut intake = Self { all, rereads, redundant: HashSet::new() };
        // Known partitions are left out before they are mapped, which would create their tables again.
        if intake.all.iter().any(is_snapshot) {
            let mut tx = replica.database.begin(None).await?;
            let tables = by_source(replica, &intake.all);
            let mut states = load(&mut tx, replica, &tables).await?;
            tx.rollback().await?;
            for (state, entries) in with_entries(&mut states, &tables) {
                follow_snapshots(state, entries, &intake.rereads);
                intake.redundant.extend(state.partition_of.is_some().then(|| state.source.clone()));
            }
        }
        Ok(intake)
    }

    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.all.iter().map(|entry| entry.change)
    }

    pub async fn lanes(&self, replica: &Replica) -> Result<Vec<Lane<'a>>, Failure> {
        if self.redundant.is_empty() {
            return Lane::all(replica, &self.all).await;
        }
        let is_redundant = |entry: &Entry<'_>| {
            is_initial_snapshot(entry)
                && self.redundant.contains(&SourceId::routed(&entry.change.table, &replica.config))
        };
        Lane::all(replica, &Vec::from_iter(self.all.iter().copied().filter(|entry| !is_redundant(entry)))).await
    }

    /// Like [`write::write`], and then brings the states and the targets up to date with what the changes show.
    pub async fn write(
        &mut self,
        tx: &mut Transaction<'_>,
        replica: &Replica,
        lanes: &[Lane<'_>],
        horizon: Sequence,
        pace: Pace,
    ) -> Result<Outcome, Failure> {
        let tables = by_source(replica, &self.all);
        let stored = load(tx, replica, &tables).await?;
        let state_of = |lane: &Lane<'_>| stored.iter().find(|state| state.source == lane.source);
        let mut probes = Vec::new();
        for (lane, state) in lanes.iter().filter_map(|lane| Some((lane, state_of(lane)?))) {
            // A probe fails on a bad key or an altered table, as the write would, which can also tell why.
            let probe = match pace {
                Pace::Piecewise => Ok(Probe::default()),
                _ => Probe::before_writing(tx, replica, lane, state, &self.rereads).await,
            };
            match probe {
                Ok(probe) => probes.push((lane, state, probe)),
                Err(failure) if failure.class == Class::Outage => return Err(failure),
                Err(_) => return Ok(Outcome::Untraced),
            }
        }
        match write::write(tx, replica, lanes, horizon, pace).await? {
            Outcome::Written => {}
            unwritten => return Ok(unwritten),
        }
        for (lane, state, probe) in probes {
            let refusal = match probe.after_writing(tx, replica, state, &tables).await? {
                None => columns::clear_unsent(tx, replica, lane, state).await?,
                refusal => refusal,
            };
            if let Some(refusal) = refusal {
                return Ok(Outcome::Refused(vec![refusal]));
            }
        }

        let mut states = stored.clone();
        for (state, entries) in with_entries(&mut states, &tables) {
            follow_snapshots(state, entries, &self.rereads);
            columns::record(&mut state.columns, entries);
            partitions::ensure_silent(state, entries)?;
        }
        let is_news = states != stored || self.all.iter().any(is_snapshot);
        if is_news { self.record(tx, replica, &tables).await } else { Ok(Outcome::Written) }
    }

    /// Adds the batch to the states as they are by now, and acts on the partitions that this reveals.
    async fn record(
        &mut self,
        tx: &mut Transaction<'_>,
        replica: &Replica,
        tables: &BySource<'_>,
    ) -> Result<Outcome, Failure> {
        tx.script(&states::lock(&replica.owner).statement()).await?;
        let mut states = load(tx, replica, tables).await?;
        for (state, entries) in with_entries(&mut states, tables) {
            follow_snapshots(state, entries, &self.rereads);
            columns::record(&mut state.columns, entries);
            add_snapshot_rows(state, entries, &self.rereads);
            states::save(tx, &replica.owner, state).await?;
        }
        let known = self.redundant.len();
        let mut families: Vec<(Vec<SourceState>, usize)> = Vec::new();
        for (state, entries) in with_entries(&mut states, tables) {
            let is_member = |(family, _): &(Vec<SourceState>, _)| family.iter().any(|it| it.source == state.source);
            let key_length = entries.iter().map(|entry| entry.change.table.key.len()).max().unwrap_or(0);
            let place = match families.iter().position(is_member) {
                Some(place) => place,
                None => {
                    let family = states::load_alike(tx, &replica.owner, state, checksum::MAX_COMPARED).await?;
                    families.push((family, key_length));
                    families.len() - 1
                }
            };
            if entries.iter().any(is_snapshot) && partitions::is_redundant(state, &families[place].0, key_length)? {
                self.redundant.insert(state.source.clone());
            }
        }
        if self.redundant.len() > known {
            return Ok(Outcome::Altered);
        }
        for (family, key_length) in &families {
            partitions::settle(tx, replica, family, *key_length).await?;
        }
        Ok(Outcome::Written)
    }
}

type BySource<'a> = BTreeMap<SourceId, Vec<Entry<'a>>>;

fn by_source<'a>(replica: &Replica, entries: &[Entry<'a>]) -> BySource<'a> {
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
    states::load(tx, &replica.owner, &Vec::from_iter(tables.keys().map(SourceId::as_str))).await
}

fn with_entries<'s, 'a>(
    states: &'s mut [SourceState],
    tables: &'s BySource<'a>,
) -> Vec<(&'s mut SourceState, &'s [Entry<'a>])> {
    states.iter_mut().filter_map(|state| tables.get(&state.source).map(|entries| (state, &entries[..]))).collect()
}

/// A filter turns the snapshot rows that it leaves out into deletes.
fn is_snapshot(entry: &Entry<'_>) -> bool {
    entry.change.op == Op::Snapshot || is_initial_snapshot(entry)
}

/// Whether it is of a snapshot that read all tables at one moment.
fn is_initial_snapshot(entry: &Entry<'_>) -> bool {
    snapshot_lsn(entry) > 0
}

/// Which snapshot a row is from. Those without an LSN, such as incremental ones, all count as the oldest.
fn snapshot_lsn(entry: &Entry<'_>) -> i64 {
    match entry.change.source.position {
        Some(Position::WalSnapshot { lsn }) => lsn.cast_signed(),
        _ => 0,
    }
}

/// Notes which snapshot is the latest, and whether changes have followed it.
fn follow_snapshots(state: &mut SourceState, entries: &[Entry<'_>], rereads: &Rereads) {
    if state.is_ordinary {
        state.partition_of = None;
    }
    for entry in entries.iter().filter(|entry| !rereads.contains(&entry.change.origin)) {
        let lsn = snapshot_lsn(entry);
        if !is_snapshot(entry) {
            state.has_streamed = true;
        } else if state.snapshot_lsn < Some(lsn) {
            state.has_streamed &= lsn == 0;
            (state.snapshot_lsn, state.snapshot, state.partition_of) = (Some(lsn), Checksum::default(), None);
        }
    }
}

fn add_snapshot_rows(state: &mut SourceState, entries: &[Entry<'_>], rereads: &Rereads) {
    let Some(lsn) = state.snapshot_lsn else { return };
    let counts = |entry: &&Entry<'_>| {
        is_snapshot(entry) && snapshot_lsn(entry) == lsn && !rereads.contains(&entry.change.origin)
    };
    for run in entries.chunk_by(|a, b| Arc::ptr_eq(&a.change.table, &b.change.table)) {
        let rows = run.iter().filter(counts).filter_map(|entry| entry.change.after.as_deref());
        state.snapshot.add(lsn.cast_unsigned(), &run[0].change.table, rows);
    }
}
