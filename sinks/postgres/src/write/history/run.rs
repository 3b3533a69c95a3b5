//! Works out which versions a run of edits closes and adds.

use std::collections::HashMap;

use deltafan_core::{Change, Failure, Op};

use super::place::Place;
use crate::metadata::moved_rows::KeptValues;
use crate::render::Cell;
use crate::schema::mapping::Mapping;
use crate::write::edit::{Edit, EditAction, RowAction, missing_delete, missing_row};
use crate::write::key_overlap::may_meet_another_row;
use crate::write::set_based::with_moved_values;
use crate::write::table_batch::BatchEntry;

/// A large value is sent once for each version of the run that keeps it. Past this many bytes, the server copies it.
const MAX_REPEATED_BYTES: usize = 8 << 20;

/// Edits of one shape that can be written together.
pub struct Run<'a> {
    mapping: &'a Mapping,
    steps: Vec<Step<'a>>,
    /// For each row, the index of its first step.
    firsts: Vec<usize>,
}

pub struct Step<'a> {
    pub entry: BatchEntry<'a>,
    pub action: &'a RowAction,
    pub cells: Vec<Cell<'a>>,
    /// The index of its row.
    row: usize,
}

/// A row's latest version.
#[derive(Clone, Copy)]
pub struct LatestVersion {
    pub place: Place,
    pub valid_to: Option<i64>,
    /// No later version begins before this. It is before its own time if it is backfilled: that row may have been read
    /// ahead of the stream, and gives way to a change from before it.
    pub earliest_successor: i64,
    /// Whether it has the values of the snapshot row with which the row's steps begin.
    pub equals_snapshot: bool,
    /// Its index among the run's own.
    pub added: Option<usize>,
}

/// A version that is to be inserted.
pub struct Version<'a> {
    pub change: &'a Change,
    pub cells: Vec<Cell<'a>>,
    pub place: Place,
    pub valid_to: Option<i64>,
    /// The stored version that has its unknown cells.
    pub base: Option<Place>,
    /// Whether it is the one that closes a stored version.
    pub follows_stored: bool,
}

/// A row, and a time.
pub type KeyAt<'a> = (Vec<Cell<'a>>, i64);

#[derive(Default)]
pub struct Writes<'a> {
    /// The rows whose stored versions end.
    pub closed: Vec<KeyAt<'a>>,
    /// Those whose backfilled versions turn out to be later than a change.
    pub withdrawn: Vec<KeyAt<'a>>,
    pub versions: Vec<Version<'a>>,
    pub late: Vec<Step<'a>>,
}

impl<'a> Version<'a> {
    pub fn new(change: &'a Change, cells: Vec<Cell<'a>>, place: Place) -> Self {
        Self { change, cells, place, valid_to: None, base: None, follows_stored: false }
    }
}

impl<'a> Run<'a> {
    /// Takes the first edit, and those after it that do not depend on what the table holds by then. `kept` is for the
    /// first, if it is the insert of a key change.
    pub fn leading(mapping: &'a Mapping, edits: &'a [Edit<'a>], kept: &'a KeptValues) -> Self {
        let mut run = Self { mapping, steps: Vec::with_capacity(edits.len()), firsts: Vec::new() };
        let (mut rows, mut repeated) = (HashMap::<_, (usize, usize)>::with_capacity(edits.len()), 0);
        for edit in edits {
            let EditAction::Row(shape, cells, action) = &edit.action else { break };
            let (change, is_first) = (edit.entry.change, run.steps.is_empty());
            let unseen = &mut (run.firsts.len(), 0);
            let (row, largest) =
                if change.key.is_empty() { unseen } else { rows.entry(change.key_identity()).or_insert(*unseen) };
            let is_new_row = *row == run.firsts.len();
            let follows_backfill = !is_new_row && run.steps[run.firsts[*row]].entry.change.is_incremental_snapshot();
            let fits = match action {
                _ if follows_backfill => false,
                RowAction::KeyChangeInsert | RowAction::ReplaceOne { .. } | RowAction::DeleteOne => false,
                RowAction::KeyChangeDelete => is_new_row,
                RowAction::PartialUpdate => repeated <= MAX_REPEATED_BYTES,
                _ => is_new_row || !(change.op == Op::Snapshot || may_meet_another_row(change)),
            };
            if !(is_first || (fits && std::ptr::eq(*shape, mapping) && edit.expected.is_none())) {
                break;
            }
            repeated += if matches!(action, RowAction::PartialUpdate) { *largest } else { 0 };
            *largest = cells.bytes().max(*largest);
            run.firsts.extend(is_new_row.then_some(run.steps.len()));
            let cells = if is_first { with_moved_values(mapping, cells, kept) } else { cells.iter().collect() };
            run.steps.push(Step { entry: edit.entry, action, cells, row: *row });
        }
        run
    }

    pub fn len(&self) -> usize {
        self.steps.len()
    }

    /// The first step of each row.
    pub fn firsts(&self) -> Vec<&Step<'a>> {
        self.firsts.iter().map(|&index| &self.steps[index]).collect()
    }

    /// `latest` has what is stored for each of the [`firsts`](Self::firsts).
    pub fn plan(self, mut latest: Vec<Option<LatestVersion>>) -> Result<Writes<'a>, Failure> {
        let mut writes = Writes::default();
        for step in self.steps {
            let latest = &mut latest[step.row];
            match (*latest, step.entry.change.op) {
                (Some(version), Op::Snapshot) if step.adds_nothing_to(version) => {}
                (Some(version), _) if Place::of(step.entry).is_not_after(version.place, step.entry.is_reread) => {
                    writes.late.push(step);
                }
                _ => *latest = writes.append(self.mapping, step, *latest)?,
            }
        }
        Ok(writes)
    }
}

impl Step<'_> {
    /// For a snapshot row. One that is read again has left no version if it was equal, and its time tells nothing.
    fn adds_nothing_to(&self, latest: LatestVersion) -> bool {
        let Place { time, offset, .. } = Place::of(self.entry);
        let is_passed = offset <= latest.place.offset || Some(time) <= latest.valid_to;
        latest.equals_snapshot || (self.entry.is_reread && is_passed)
    }

    /// The failure if no version has the cells that it leaves out.
    pub fn incomplete(&self, mapping: &Mapping) -> Failure {
        match self.action {
            RowAction::KeyChangeInsert => missing_delete(mapping, self.entry.change),
            _ => missing_row(mapping, self.entry.change),
        }
    }
}

impl<'a> Writes<'a> {
    /// Puts a change after its row's latest version, and returns the one that is then the latest.
    fn append(
        &mut self,
        mapping: &Mapping,
        mut step: Step<'a>,
        latest: Option<LatestVersion>,
    ) -> Result<Option<LatestVersion>, Failure> {
        let (change, mut place) = (step.entry.change, Place::of(step.entry));
        if let Some(latest) = latest {
            let own_time = if change.op == Op::Snapshot { latest.place.time } else { i64::MIN };
            place.time = place.time.max(latest.earliest_successor).max(own_time);
            place.lsn = place.lsn.or(latest.place.lsn);
        }
        let present = latest.filter(|latest| latest.valid_to.is_none());
        let mut base = None;
        match present.map(|present| (present.added, present.place)) {
            Some((Some(index), _)) => {
                let previous = &mut self.versions[index];
                (previous.valid_to, base) = (Some(place.time), previous.base);
                let unknown = step.cells.iter_mut().zip(&previous.cells).filter(|(cell, _)| **cell == Cell::Unknown);
                if change.op == Op::Update {
                    unknown.for_each(|(cell, previous)| *cell = *previous);
                }
            }
            Some((None, stored)) => {
                let ended = if place.time < stored.time { &mut self.withdrawn } else { &mut self.closed };
                ended.push((step.cells.clone(), place.time));
                base = Some(stored);
            }
            None => {}
        }
        if change.op == Op::Delete {
            let ended = |present: LatestVersion| LatestVersion {
                place: Place { time: place.time.min(present.place.time), ..present.place },
                valid_to: Some(place.time),
                earliest_successor: place.time,
                ..present
            };
            return Ok(present.map(ended).or(latest));
        }
        let is_partial = step.cells.contains(&Cell::Unknown);
        if is_partial && (base.is_none() || change.op != Op::Update) {
            return Err(step.incomplete(mapping));
        }
        self.versions.push(Version {
            base: base.filter(|_| is_partial),
            follows_stored: present.is_some_and(|present| present.added.is_none()),
            ..Version::new(change, step.cells, place)
        });
        let (earliest_successor, added) = (place.time, Some(self.versions.len() - 1));
        Ok(Some(LatestVersion { place, valid_to: None, earliest_successor, equals_snapshot: false, added }))
    }
}
