//! The promises about replayed dead letters.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use deltafan_core::{Change, Origin, StreamLimits};
use tokio::time::Instant;

use super::Checker;
use crate::dead_letter::ReplayCounts;
use crate::simulation::workload::{Kind, Serial, SourceChange};

#[derive(Default)]
pub struct Replays {
    /// The id under which each change was first offered to a stream sink.
    ids: BTreeMap<Serial, String>,
    arrived: BTreeSet<Origin>,
    resolved: BTreeSet<Origin>,
    current: Current,
}

/// The replay that is under way.
#[derive(Default)]
struct Current {
    /// The letters that were durable when it began.
    letters: BTreeSet<Origin>,
    /// Each row's newest change that a worker had delivered and committed by then, if superseded letters are to be
    /// skipped.
    superseding: BTreeMap<i32, Serial>,
    /// Each row's latest letter that has arrived.
    latest: BTreeMap<i32, Origin>,
    /// Those that have arrived. A batch whose answer was lost comes again.
    arrived: BTreeSet<Origin>,
    /// Those that the sink has said it has.
    acknowledged: BTreeSet<Origin>,
    calls: Vec<Instant>,
    resolutions: usize,
    /// Whether the write of a resolution has failed, so that the replay cannot know how many are stored.
    is_count_unknown: bool,
}

impl Checker {
    /// A sink that holds rows makes replays of its own, beside the operator's. A transaction's letters come again if
    /// any of them is open.
    fn is_only_replay(&self) -> bool {
        !self.setup.holds_rows && self.workload.commits.is_empty()
    }

    pub fn begin_replay(&mut self, skips_superseded: bool) {
        let is_passed = |at: &Origin| skips_superseded && self.passed.get(&at.partition) > Some(&at.offset);
        let mut superseding = BTreeMap::new();
        for appended in self.workload.logs.values().flatten().filter(|appended| is_passed(&appended.record.origin)) {
            if let SourceChange { serial, key: Some(key), kind: Kind::Good } = appended.original {
                superseding.entry(key).and_modify(|newest| *newest = serial.max(*newest)).or_insert(serial);
            }
        }
        self.replays.current = Current { letters: self.letters.clone(), superseding, ..Current::default() };
    }

    /// A stream sink is offered a change, which it may refuse.
    pub fn offer(&mut self, change: &Change, id: &str) {
        let serial = self.workload.source_of(change).serial;
        if *self.replays.ids.entry(serial).or_insert_with(|| id.into()) != id {
            self.violate(format!("change {serial} was sent with two ids"));
        }
    }

    /// A replay calls a stream sink.
    pub fn begin_replay_call(&mut self, limits: StreamLimits) {
        if !self.is_only_replay() {
            return;
        }
        let Replays { current, resolved, .. } = &mut self.replays;
        current.calls.push(Instant::now());
        let recent = current.calls.iter().filter(|at| at.elapsed() < Duration::from_secs(1)).count();
        let is_too_fast = limits.per_second.is_some_and(|rate| recent > 1 + rate.get() as usize);
        if current.acknowledged.difference(resolved).count() > limits.batch.get() * (limits.in_flight.get() - 1) {
            self.violate("an interruption would repeat more letters than may be in flight".into());
        }
        if is_too_fast {
            self.violate(format!("a replay made {recent} calls in a second"));
        }
    }

    pub fn acknowledge(&mut self, letter: &Origin) {
        self.replays.current.acknowledged.insert(letter.clone());
    }

    /// A replayed letter has taken effect.
    pub fn replay(&mut self, change: &Change) {
        let (SourceChange { serial, key, .. }, origin) = (self.workload.source_of(change), &change.origin);
        self.replays.arrived.insert(origin.clone());
        // A stream's receiver may get a letter after its row's later changes, unless rows are held. A replica may not.
        if self.setup.is_replica || self.setup.holds_rows {
            self.deliver(change);
        }
        let Some(key) = key.filter(|_| self.is_only_replay()) else { return };
        let Replays { current, arrived, resolved, .. } = &mut self.replays;
        if !current.arrived.insert(origin.clone()) {
            return;
        }
        let is_open = |other: &&Origin| !arrived.contains(other) && !resolved.contains(other);
        let mut earlier = current.letters.range(..origin).filter(is_open);
        let violation = if let Some(open) = earlier.find(|other| self.workload.source_at(other).key == Some(key)) {
            format!("the letter of {origin} overtook the open one of {open}")
        } else if let Some(later) = current.latest.insert(key, origin.clone()).filter(|latest| latest > origin) {
            format!("the letter of {origin} arrived after that of {later}")
        } else if current.superseding.get(&key) > Some(&serial) {
            format!("the letter of {origin} was sent although it is superseded")
        } else {
            return;
        };
        self.violate(violation);
    }

    /// A resolution was stored.
    pub fn resolve(&mut self, letter: &Origin, action: &str) {
        let SourceChange { serial, key, kind } = self.workload.source_at(letter);
        let is_of_row = |other: &Origin| key.is_some() && self.workload.source_at(other).key == key;
        let is_copy = |other: &Origin| self.workload.source_at(other).serial == serial && self.setup.holds_rows;
        let mut replayed = self.replays.arrived.iter().filter(|other| *other == letter || is_of_row(other));
        let is_open_copy = |other: &Origin| {
            other != letter && self.workload.source_at(other).serial == serial && !self.replays.resolved.contains(other)
        };
        let is_true = match action {
            // Two tries of a transaction may take different copies of a keyless change.
            "superseded" if !self.workload.commits.is_empty() && self.letters.iter().any(is_open_copy) => true,
            "delivered" | "superseded" if !self.workload.commits.is_empty() => self.delivered.contains_key(&serial),
            "delivered" => self.replays.arrived.contains(letter),
            // Debezium's re-send of an older change passes for a later one here, but goes on to a copy of this record.
            "superseded" if kind == Kind::Undecodable && self.workload.is_sent_again(letter) => true,
            // So it does for that copy, whose change then has the first one's letter.
            "superseded" if kind == Kind::Undecodable && self.letters.range(..letter).any(is_copy) => true,
            "superseded" => {
                key.and_then(|key| self.newest.get(&key)) >= Some(&serial)
                    || replayed.any(|other| self.workload.source_at(other).serial >= serial)
            }
            _ => action == "discarded" && kind == Kind::Undecodable,
        };
        if !is_true {
            self.violate(format!("the letter of {letter} was resolved as {action}, which it is not"));
        }
        self.replays.resolved.insert(letter.clone());
        self.replays.current.resolutions += 1;
    }

    pub fn fail_resolution(&mut self) {
        self.replays.current.is_count_unknown = true;
    }

    /// A replay has returned.
    pub fn end_replay(&mut self, counts: &ReplayCounts) {
        let Current { resolutions, is_count_unknown, .. } = self.replays.current;
        if counts.delivered + counts.superseded != resolutions && !is_count_unknown && self.is_only_replay() {
            self.violate(format!("a replay stored {resolutions} resolutions, and reported {counts:?}"));
        }
        if counts.unfinished > 0 && counts.stopped.is_empty() {
            self.violate("a replay left letters without an outcome or a reason".into());
        }
    }

    pub fn open_letter(&self) -> Option<String> {
        let open = self.letters.difference(&self.replays.resolved).next()?;
        Some(format!("the letter of {open} was never resolved"))
    }
}
