//! Notes what reaches one sink and its dead-letter topic, and checks each event against the promises.

mod replays;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use deltafan_core::{Change, ChangeId, Failure, Offset, Origin, Partition, code};

use self::replays::Replays;
pub use self::transactions::serials_of;
use super::MAX_ATTEMPTS;
use super::deployment::Setup;
use super::faults::RowFault;
use super::workload::{HOT_ROW, Kind, Serial, SourceChange, Workload};
use crate::ports::Offsets;

pub struct Checker {
    pub workload: Arc<Workload>,
    pub violations: Vec<String>,
    setup: Setup,
    delivered: BTreeMap<Serial, ChangeId>,
    /// Each row's newest change that has arrived.
    newest: BTreeMap<i32, Serial>,
    letters: BTreeSet<Origin>,
    lettered: BTreeSet<Serial>,
    transient_failures: BTreeMap<Serial, u32>,
    passed: Offsets,
    replays: Replays,
}

impl Checker {
    pub fn new(workload: Arc<Workload>, setup: Setup) -> Self {
        Self {
            workload,
            violations: Vec::new(),
            setup,
            delivered: BTreeMap::new(),
            newest: BTreeMap::new(),
            letters: BTreeSet::new(),
            lettered: BTreeSet::new(),
            transient_failures: BTreeMap::new(),
            passed: Offsets::new(),
            replays: Replays::default(),
        }
    }

    pub fn violate(&mut self, what: String) {
        self.violations.push(format!("{}: {what}", if self.setup.is_replica { "replica" } else { "stream" }));
    }

    /// Whether a good change may fail once more without running out of attempts.
    pub fn may_fail_transiently(&mut self, serial: Serial) -> bool {
        let transient_failures = self.transient_failures.entry(serial).or_default();
        *transient_failures += 1;
        *transient_failures < MAX_ATTEMPTS
    }

    pub fn deliver(&mut self, change: &Change) {
        let SourceChange { serial, key, .. } = self.workload.source_of(change);
        let newest = key.and_then(|key| self.newest.get(&key).copied());
        // Its record is read again after a crash, and may succeed this time.
        let may_be_late = self.lettered.contains(&serial) && !self.setup.is_replica && !self.setup.holds_rows;
        match self.delivered.insert(serial, change.id()) {
            None if newest > Some(serial) && !may_be_late => {
                self.violate(format!("change {serial} arrived after change {newest:?} of its row"))
            }
            None if !self.workload.commits.is_empty() && !self.setup.is_replica => {
                self.violate(format!("change {serial} came without its transaction"))
            }
            Some(id) if id != change.id() => self.violate(format!("change {serial} arrived with two ids")),
            Some(_) if !self.workload.commits.is_empty() => self.violate(format!("change {serial} was applied again")),
            // A re-send of a row's newest change is let through, and alters nothing.
            Some(_) if self.setup.is_replica && newest != Some(serial) => {
                self.violate(format!("change {serial} was applied twice"))
            }
            _ => {}
        }
        self.newest.extend(key.map(|key| (key, serial.max(newest.unwrap_or(serial)))));
    }

    /// A replica has committed these changes together.
    pub fn commit<'a>(&mut self, changes: impl Iterator<Item = &'a Arc<Change>>) {
        let mut newest_by_table = BTreeMap::new();
        for change in changes {
            self.deliver(change);
            let serial = self.workload.source_of(change).serial;
            if !self.workload.commits.is_empty() && newest_by_table.insert(&change.table.id, serial) > Some(serial) {
                self.violate(format!("change {serial} was applied after a later one of its table"));
            }
        }
        let count = self.delivered.len();
        let is_whole = self.workload.commits.contains(&count) && self.delivered.keys().copied().eq(0..count as Serial);
        if !self.workload.commits.is_empty() && count > 0 && !is_whole {
            self.violate(format!("a reader saw a part of a transaction, after {count} changes"));
        }
    }

    pub fn write_letter(&mut self, origin: &Origin, failure: &Failure, attempts: u32) {
        let original = self.workload.source_at(origin);
        let is_held = self.setup.holds_rows && failure.code == code::BEHIND_DEAD_LETTER;
        let is_of_row = |other: &Origin| original.key.is_some() && self.workload.source_at(other).key == original.key;
        let is_bad_row = original.key == Some(HOT_ROW) && matches!(self.setup.row_fault, Some(RowFault::Ambiguous(_)));
        match original.kind {
            _ if is_held && !self.letters.range(..origin).any(is_of_row) => {
                self.violate(format!("{origin} was held, with no letter of its row before it"))
            }
            // A held letter is written again if it fails when it is released.
            _ if is_held || is_bad_row || (self.setup.holds_rows && self.letters.contains(origin)) => {}
            _ if self.is_in_refused_transaction(original.serial) => {}
            Kind::Good | Kind::Tombstone => self.violate(format!("{origin} is sound, but became a dead letter")),
            Kind::Failing if attempts != MAX_ATTEMPTS => self.violate(format!("{origin} got {attempts} attempts")),
            _ => {}
        }
        self.letters.insert(origin.clone());
        self.lettered.insert(original.serial);
    }

    /// Liveness: names a change of the chosen rows that has not arrived, although it can be decoded.
    pub fn undelivered(&self, is_chosen: impl Fn(Option<i32>) -> bool) -> Option<String> {
        let is_due = |it: &&SourceChange| is_chosen(it.key) && !matches!(it.kind, Kind::Undecodable | Kind::Tombstone);
        let missing = self.workload.changes.iter().filter(is_due).find(|it| !self.delivered.contains_key(&it.serial));
        missing.map(|change| format!("{change:?} was not delivered"))
    }

    pub fn note_dead(&mut self, origin: &Origin) {
        if !self.letters.contains(origin) {
            self.violate(format!("{origin} was noted as dead before its letter was durable"));
        }
    }

    /// A position was stored.
    pub fn pass(&mut self, partition: &Partition, offset: Offset) {
        self.passed.insert(partition.clone(), offset);
        let settled = |original: &SourceChange| {
            original.kind == Kind::Tombstone
                || self.delivered.contains_key(&original.serial)
                || self.lettered.contains(&original.serial)
        };
        let mut passed =
            self.workload.logs[partition].iter().take_while(|appended| appended.record.origin.offset < offset);
        if let Some(lost) =
            passed.find(|appended| !settled(&appended.original) && !self.workload.has_later_copy(appended))
        {
            self.violate(format!("offset {offset} passed a record that is not settled, {}", lost.record.origin));
        }
    }
}
