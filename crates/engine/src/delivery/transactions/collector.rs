//! Collects one transaction's changes. Each partition holds its records in commit order, so they are at the fronts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use deltafan_debezium::{ChangeOrder, TransactionChange};

use super::counts::Counts;
use super::cursor::{Cursor, change_of, is_standalone, scattered_change_of};
use super::runs::{Run, Runs};
use super::topic_state::{Completeness, TopicState};
use crate::delivery::window::{Arrival, Slot, Stage};

pub struct Collector<'a, 'w> {
    pub cursor: &'a mut Cursor<'w>,
    pub counts: &'a mut Counts,
    pub topic_state: &'a TopicState,
    pub runs: &'a Runs,
    /// Whether rows of a snapshot may be unread yet, which have to come first.
    pub may_be_in_snapshot: bool,
    /// The entry after which the end offsets must have been fetched. It begins as the END.
    pub since: Arrival,
}

impl Collector<'_, '_> {
    /// Takes changes in order, as far as none can be missing before them, and says whether that was all of them.
    pub fn collect(&mut self) -> bool {
        loop {
            let known = self.counts.superseded.len();
            if self.take_in_order() && self.is_complete() {
                return true;
            }
            self.supersede_what_hides_a_loss();
            if self.counts.superseded.len() == known {
                return false;
            }
        }
    }

    /// Says whether it took all that is there.
    fn take_in_order(&mut self) -> bool {
        let (mut heads, was_renumbered) = (BinaryHeap::new(), self.counts.is_renumbered);
        for index in 0..self.cursor.active.len() {
            heads.extend(self.next_change(self.cursor.active[index]));
        }
        while let Some(Reverse((_, _, slot))) = heads.pop() {
            if self.counts.is_renumbered != was_renumbered {
                return self.take_in_order();
            }
            let entry = &self.cursor.window[slot];
            let Some((change, info)) = change_of(entry).filter(|_| entry.stage != Stage::Pending) else {
                return false;
            };
            // What a later run has come back to, it sends again from there on.
            if info.is_scattered
                && self.supersede(|this, head, run| head.table == change.table && this.precedes(run, info.run))
            {
                return false;
            }
            let is_repeat = info.is_scattered && self.counts.has_taken(change, info);
            // A later run than the END's may have counted from 1 again, and may have ended too.
            let is_of_earlier_run = self.ended_at(info.run).is_some() && !self.precedes(self.counts.run, info.run);
            let counts_truly = info.run == self.counts.run || is_of_earlier_run;
            match self.counts.is_next(change, counts_truly) {
                _ if is_repeat => drop(self.cursor.repeats.insert(slot)),
                Some(false) => return false,
                Some(true) if !self.may_be_in_snapshot => {}
                _ if self.is_caught_up_after(slot.arrival) => {}
                _ => return false,
            }
            self.counts.count(change, info.run, is_repeat);
            self.cursor.take(slot);
            heads.extend(self.next_change(slot.queue));
        }
        true
    }

    fn is_complete(&self) -> bool {
        let Self { cursor, counts, .. } = self;
        // An earlier run's later changes stand before those that were sent again, which therefore cannot be counted.
        let hides_resends =
            || cursor.heads().filter_map(|(_, entry)| change_of(entry)).any(|(_, head)| head.run != counts.run);
        match counts.completeness {
            Completeness::Counts => {
                counts.has_enough() && (!self.may_be_in_snapshot || cursor.is_caught_up(self.since))
            }
            Completeness::CountsSinceRestart => {
                counts.has_enough() && cursor.is_caught_up(self.since) && (counts.has_all_of_run() || hides_resends())
            }
            Completeness::CaughtUp => cursor.is_caught_up(self.since),
        }
    }

    /// A crash may lose a keyless row and keep later ones, and the row may then come again behind those.
    fn supersede_what_hides_a_loss(&mut self) {
        // A later run's copy may be hidden only by an earlier run's rows, so those go first.
        let hides = |this: &Self, head: &TransactionChange, run: Run| {
            let mut others = this.scattered_heads().filter(|(other, _)| other.table == head.table);
            this.counts.is_overtaken_by(head) && others.all(|(_, other)| other == run || this.precedes(run, other))
        };
        let ended_at = self
            .scattered_heads()
            .filter(|&(head, run)| hides(self, head, run))
            .filter_map(|(_, run)| self.ended_at(run));
        // Only once every partition is caught up is the row lost, and not merely unread.
        if ended_at.max().is_some_and(|ended_at| self.is_caught_up_after(ended_at)) {
            self.supersede(|this, head, run| hides(this, head, run) && this.ended_at(run).is_some());
        }
    }

    /// Gives up the run of each chosen head for that head's table, and says whether there was any.
    fn supersede(&mut self, is_chosen: impl Fn(&Self, &TransactionChange, Run) -> bool) -> bool {
        let chosen = self
            .scattered_heads()
            .filter(|&(head, run)| self.counts.completeness != Completeness::CaughtUp && is_chosen(self, head, run));
        let chosen: Vec<_> = chosen.map(|(head, run)| (head.table.clone(), run)).collect();
        self.counts.superseded.extend(chosen.iter().cloned());
        !chosen.is_empty()
    }

    fn scattered_heads(&self) -> impl Iterator<Item = (&TransactionChange, Run)> {
        let changes = self.cursor.heads().filter_map(|(_, entry)| scattered_change_of(entry));
        changes.map(|(change, info)| (change, info.run))
    }

    fn precedes(&self, earlier: Run, later: Run) -> bool {
        let is_latest = self.ended_at(earlier).is_some() && self.ended_at(later).is_none();
        is_latest || self.topic_state.precedes(earlier, later) || self.runs.precedes(earlier, later)
    }

    fn ended_at(&self, run: Run) -> Option<Arrival> {
        if self.topic_state.has_ended(run) { Some(self.since) } else { self.runs.ended_at(run) }
    }

    fn is_caught_up_after(&mut self, entry: Arrival) -> bool {
        self.since = self.since.max(entry);
        self.cursor.is_caught_up(self.since)
    }

    /// Takes a queue's standalone entries, and returns the one after them if it is a change of this transaction.
    fn next_change(&mut self, queue: usize) -> Option<Reverse<(usize, ChangeOrder, Slot)>> {
        loop {
            let (slot, entry) = self.cursor.head(queue)?;
            match change_of(entry) {
                Some((change, info)) if is_standalone(entry) => self.counts.count(change, info.run, true),
                Some((change, info))
                    if scattered_change_of(entry).is_some()
                        && self.counts.superseded.contains(&(change.table.clone(), info.run)) =>
                {
                    self.cursor.repeats.insert(slot);
                }
                Some((change, info)) => match self.counts.place_of(change) {
                    Some(place) => return Some(Reverse((place, self.counts.order_of(change, info.run), slot))),
                    None if self.topic_state.has_applied(entry) => drop(self.cursor.repeats.insert(slot)),
                    None => return None,
                },
                None if is_standalone(entry) => {}
                None => return None,
            }
            self.cursor.take(slot);
        }
    }
}
