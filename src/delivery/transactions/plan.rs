//! Chooses the entries of the next write: whole transactions, or the next part of one that does not fit the buffer.
//!
//! Each partition holds its records in commit order, so the changes of the oldest transaction that is not applied are
//! at the fronts. A plan is made anew for each write, and changes nothing.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap};

use deltafan_core::{Offset, Op};

use super::fence::Fence;
use super::ledger::{Ledger, Proof};
use super::stamper::{Run, Stamped};
use super::tally::Tally;
use crate::debezium::{End, Member, Rank, Stamp, TableName};
use crate::delivery::monitor::Outcome;
use crate::delivery::sequence::source_order;
use crate::delivery::window::{Arrival, Entry, Slot, Stage, Window};

/// What stays the same throughout a session.
pub struct Layout {
    /// The track of the transaction topic, if that exists.
    pub boundaries: Option<usize>,
    /// For each track, the offset before which records are applied as they come.
    pub aligned_from: Vec<Offset>,
    pub buffer_bytes: usize,
}

/// What carries over from one write to the next.
#[derive(Clone, Debug)]
pub struct State {
    pub ledger: Ledger,
    /// Whether a snapshot may have rows yet to be read, which must come before the next transaction.
    pub may_be_in_snapshot: bool,
    /// The transaction of which a part has been written.
    pub open: Option<Tally>,
}

pub struct Plan {
    /// In the order of their writing.
    pub slots: Vec<Slot>,
    /// Those that have turned out to be re-sends, and perhaps some that are not in the plan.
    pub repeats: BTreeSet<Slot>,
    pub after: State,
    /// The transactions and the lone changes in it.
    pub units: usize,
    pub wait: Option<Wait>,
}

/// Why a plan goes no further.
pub struct Wait {
    /// An END whose changes have not all come, or else a change whose END has not.
    pub slot: Slot,
    pub tally: Option<Tally>,
    /// The newest entry that has a bearing on it.
    pub since: Arrival,
    /// Whether all that Kafka held after that entry was read has been looked at.
    pub is_swept: bool,
}

/// Remembers of each table whether the sink reads it.
pub struct Awaited {
    pub reads: Box<dyn Fn(&str) -> bool + Send>,
    pub known: HashMap<TableName, bool>,
}

impl Awaited {
    fn contains(&mut self, table: &TableName) -> bool {
        *self.known.entry(table.clone()).or_insert_with(|| (self.reads)(table))
    }
}

pub struct Planner<'a> {
    window: &'a Window,
    layout: &'a Layout,
    fence: Option<&'a Fence>,
    /// The tracks with changes that have any entries.
    active: Vec<usize>,
    /// For each track, how many of its entries are in the plan.
    cursors: Vec<usize>,
    steps: usize,
    plan: Plan,
}

impl<'a> Planner<'a> {
    pub fn new(window: &'a Window, layout: &'a Layout, fence: Option<&'a Fence>, state: State) -> Self {
        let active = window.fronts().map(|(slot, _)| slot.track).filter(|track| Some(*track) != layout.boundaries);
        let (cursors, plan) = (
            vec![0; window.tracks().len()],
            Plan { slots: Vec::new(), repeats: BTreeSet::new(), after: state, units: 0, wait: None },
        );
        Self { window, layout, fence, active: active.collect(), cursors, steps: 0, plan }
    }

    /// It begins no further transaction once it has `most` changes.
    pub fn plan(mut self, most: usize, awaited: &mut Awaited) -> Plan {
        loop {
            let open = self.plan.after.open.take();
            if open.is_none() && !(self.take_unaligned(most) && self.take_lone(most)) {
                break;
            }
            let Some((slot, end, run)) = self.next_end() else {
                let oldest = self.heads().map(|(slot, _)| slot).min();
                self.plan.wait = oldest.map(|slot| self.wait(slot, None, slot.arrival));
                break;
            };
            let (was_open, boundary) = (open.is_some(), self.plan.slots.len());
            let mut tally = open.unwrap_or_else(|| self.new_tally((slot, end, run), awaited));
            let before = was_open.then(|| tally.clone());
            let Err(since) = self.gather(&mut tally, slot.arrival) else {
                self.take(slot);
                self.plan.after.ledger.complete(end, run, tally.committed_us);
                self.plan.after.may_be_in_snapshot = false;
                self.plan.units += 1;
                if was_open {
                    break;
                }
                continue;
            };
            let is_crowded =
                |&track: &usize| self.head(track).is_none() && self.window.is_full(track, self.layout.buffer_bytes);
            if boundary == 0 && self.active.iter().any(is_crowded) {
                self.plan.after.open = Some(tally.clone());
            } else {
                self.plan.slots.truncate(boundary);
                self.plan.after.open = before;
            }
            self.plan.wait = Some(self.wait(slot, Some(tally), since));
            break;
        }
        self.plan
    }

    fn wait(&self, slot: Slot, tally: Option<Tally>, since: Arrival) -> Wait {
        Wait { slot, tally, since, is_swept: self.is_swept(since) }
    }

    /// Takes what came before the partitions were aligned, in the source's order. Says whether that was all of it.
    fn take_unaligned(&mut self, most: usize) -> bool {
        let is_behind = |this: &Self, track: usize| {
            let next = this.head(track).map_or(this.window.tracks()[track].read.offset, |(_, entry)| entry.offset);
            next < this.layout.aligned_from[track] && Some(track) != this.layout.boundaries
        };
        let mut heads = BinaryHeap::new();
        let mut moved: Vec<_> = (0..self.cursors.len()).filter(|&track| is_behind(self, track)).collect();
        loop {
            for track in moved.drain(..) {
                // What it has yet to bring may be older than all the rest.
                let Some((slot, entry)) = self.head(track) else { return false };
                heads.push(Reverse((source_order(entry), slot)));
            }
            let Some(Reverse((_, slot))) = heads.pop() else { return true };
            if self.steps >= most || self.window[slot].stage == Stage::Pending {
                return false;
            }
            self.take_alone(slot);
            moved.extend(Some(slot.track).filter(|&track| is_behind(self, track)));
        }
    }

    /// Takes what belongs to no transaction: snapshot rows and skipped records. Says whether there is room for more.
    fn take_lone(&mut self, most: usize) -> bool {
        for index in 0..self.active.len() {
            while self.steps < most
                && let Some((slot, _)) =
                    self.head(self.active[index]).filter(|(_, entry)| is_lone(entry) || self.is_stray(entry))
            {
                self.plan.repeats.extend(self.is_stray(&self.window[slot]).then_some(slot));
                self.take_alone(slot);
            }
        }
        self.steps < most
    }

    /// Passes the transaction topic's records up to an END that stands for changes.
    fn next_end(&mut self) -> Option<(Slot, &'a End, Run)> {
        loop {
            let (slot, entry) =
                self.head(self.layout.boundaries?).filter(|(_, entry)| entry.stage != Stage::Pending)?;
            match entry.stamped.as_deref() {
                Some(Stamped { stamp: Stamp::Begin(transaction), .. }) => self.plan.after.ledger.begin(transaction),
                Some(Stamped { stamp: Stamp::End(end), run, .. }) if !self.plan.after.ledger.dismiss(end) => {
                    return Some((slot, end, *run));
                }
                _ => {}
            }
            self.take(slot);
        }
    }

    fn new_tally(&self, (slot, end, run): (Slot, &End, Run), awaited: &mut Awaited) -> Tally {
        let mut tally = Tally::new(end, run, &self.plan.after.ledger, |table| awaited.contains(table));
        if self.window[slot].offset < self.layout.aligned_from[slot.track] {
            tally.proof = Proof::Sweep;
        }
        tally
    }

    /// Takes a transaction's changes in order, as far as none can be missing before them. Unless that was all, it
    /// returns the entry after which a fence might help.
    fn gather(&mut self, tally: &mut Tally, end: Arrival) -> Result<(), Arrival> {
        let mut since = end;
        let mut heads = BinaryHeap::new();
        for index in 0..self.active.len() {
            heads.extend(self.next_member(self.active[index], tally));
        }
        while let Some(Reverse((_, _, slot))) = heads.pop() {
            let Some((member, run)) = member_of(&self.window[slot]) else { continue };
            let is_repeat = is_keyless(&self.window[slot]) && tally.has_taken(member, run, slot.track);
            match tally.is_next(member, run) {
                _ if is_repeat => drop(self.plan.repeats.insert(slot)),
                _ if self.window[slot].stage == Stage::Pending => return Err(since),
                Some(false) => return Err(since),
                Some(true) if !self.plan.after.may_be_in_snapshot => {}
                _ => {
                    since = since.max(slot.arrival);
                    if !self.is_swept(since) {
                        return Err(since);
                    }
                }
            }
            tally.count(member, (run, slot.track), is_repeat);
            self.take(slot);
            heads.extend(self.next_member(slot.track, tally));
        }
        // An earlier run's later changes stand before those that were sent again, which therefore cannot be counted.
        let hides_resends = || self.heads().any(|(_, entry)| member_of(entry).is_some_and(|(_, run)| run != tally.run));
        let is_complete = match tally.proof {
            Proof::Counts => tally.has_enough() && (!self.plan.after.may_be_in_snapshot || self.is_swept(since)),
            Proof::CountsSinceRestart => {
                tally.has_enough() && self.is_swept(since) && (tally.has_all_of_run() || hides_resends())
            }
            Proof::Sweep => self.is_swept(since),
        };
        if is_complete { Ok(()) } else { Err(since) }
    }

    /// Takes a track's lone entries, and returns the one after them if it is a change of this transaction.
    fn next_member(&mut self, track: usize, tally: &mut Tally) -> Option<Reverse<(usize, Rank, Slot)>> {
        loop {
            let (slot, entry) = self.head(track)?;
            if self.is_stray(entry) {
                self.plan.repeats.insert(slot);
            } else if !is_lone(entry) {
                let (member, _) = member_of(entry)?;
                return Some(Reverse((tally.place_of(member)?, member.rank, slot)));
            }
            if let Some((member, run)) = member_of(entry) {
                tally.count(member, (run, track), true);
            }
            self.take(slot);
        }
    }

    /// A re-send of an earlier transaction's change, in a partition that did not have the first copy.
    fn is_stray(&self, entry: &Entry) -> bool {
        is_keyless(entry) && member_of(entry).is_some_and(|(member, _)| self.plan.after.ledger.has_applied(member))
    }

    /// Whether each track has been read to a later transaction, or to its end as that was after this entry.
    fn is_swept(&self, entry: Arrival) -> bool {
        let fence = self.fence.filter(|fence| fence.after >= entry);
        let is_read =
            |track: usize| fence.is_some_and(|fence| self.window.tracks()[track].read.offset >= fence.ends[track]);
        (0..self.cursors.len())
            .all(|track| self.head(track).map_or_else(|| is_read(track), |(_, entry)| entry.stamped.is_some()))
    }

    fn head(&self, track: usize) -> Option<(Slot, &'a Entry)> {
        self.window.nth(track, self.cursors[track])
    }

    fn heads(&self) -> impl Iterator<Item = (Slot, &'a Entry)> {
        self.active.iter().filter_map(|&track| self.head(track))
    }

    fn take(&mut self, slot: Slot) {
        self.cursors[slot.track] += 1;
        self.steps += usize::from(self.window[slot].change.is_some());
        self.plan.slots.push(slot);
    }

    fn take_alone(&mut self, slot: Slot) {
        if let Some(change) = &self.window[slot].change {
            self.plan.units += 1;
            // An incremental snapshot's rows have no position, and no end that a transaction could wait for.
            self.plan.after.may_be_in_snapshot |= change.op == Op::Snapshot && change.source.position.is_some();
        }
        self.take(slot);
    }
}

fn member_of(entry: &Entry) -> Option<(&Member, Run)> {
    match entry.stamped.as_deref()? {
        Stamped { stamp: Stamp::Member(member), run, .. } => Some((member, *run)),
        _ => None,
    }
}

fn is_keyless(entry: &Entry) -> bool {
    entry.stage != Stage::Pending && entry.stamped.as_ref().is_some_and(|stamped| stamped.is_keyless)
}

fn is_lone(entry: &Entry) -> bool {
    entry.stage == Stage::Settled(Outcome::Resent) || (entry.stage != Stage::Pending && member_of(entry).is_none())
}
