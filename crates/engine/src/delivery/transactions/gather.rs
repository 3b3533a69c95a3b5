//! Collects one transaction's changes. Each partition holds its records in commit order, so they are at the fronts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use deltafan_debezium::{ChangeOrder, TransactionChange};

use super::cursor::{Cursor, is_lone, member_of, scattered_member_of};
use super::ledger::{Ledger, Proof};
use super::runs::{Run, Runs};
use super::tally::Tally;
use crate::delivery::window::{Arrival, Slot, Stage};

pub struct Gathering<'a, 'w> {
    pub cursor: &'a mut Cursor<'w>,
    pub tally: &'a mut Tally,
    pub ledger: &'a Ledger,
    pub runs: &'a Runs,
    /// Whether rows of a snapshot may be unread yet, which have to come first.
    pub may_be_in_snapshot: bool,
    /// The entry after which a fence counts. It begins as the END.
    pub since: Arrival,
}

impl Gathering<'_, '_> {
    /// Takes changes in order, as far as none can be missing before them, and says whether that was all of them.
    pub fn gather(&mut self) -> bool {
        loop {
            let known = self.tally.superseded.len();
            if self.take_in_order() && self.is_complete() {
                return true;
            }
            self.supersede_what_hides_a_loss();
            if self.tally.superseded.len() == known {
                return false;
            }
        }
    }

    /// Says whether it took all that is there.
    fn take_in_order(&mut self) -> bool {
        let mut heads = BinaryHeap::new();
        for index in 0..self.cursor.active.len() {
            heads.extend(self.next_member(self.cursor.active[index]));
        }
        while let Some(Reverse((_, _, slot))) = heads.pop() {
            let entry = &self.cursor.window[slot];
            let Some((member, transaction_info)) = member_of(entry).filter(|_| entry.stage != Stage::Pending) else {
                return false;
            };
            // What a later run has come back to, it sends again from there on.
            if transaction_info.is_scattered
                && self
                    .supersede(|this, head, run| head.table == member.table && this.precedes(run, transaction_info.run))
            {
                return false;
            }
            let is_repeat = transaction_info.is_scattered && self.tally.has_taken(member, transaction_info);
            let counts_truly = transaction_info.run == self.tally.run || self.ended_at(transaction_info.run).is_some();
            match self.tally.is_next(member, counts_truly) {
                _ if is_repeat => drop(self.cursor.repeats.insert(slot)),
                Some(false) => return false,
                Some(true) if !self.may_be_in_snapshot => {}
                _ if self.is_swept_after(slot.arrival) => {}
                _ => return false,
            }
            self.tally.count(member, transaction_info.run, is_repeat);
            self.cursor.take(slot);
            heads.extend(self.next_member(slot.queue));
        }
        true
    }

    fn is_complete(&self) -> bool {
        let Self { cursor, tally, .. } = self;
        // An earlier run's later changes stand before those that were sent again, which therefore cannot be counted.
        let hides_resends =
            || cursor.heads().filter_map(|(_, entry)| member_of(entry)).any(|(_, head)| head.run != tally.run);
        match tally.proof {
            Proof::Counts => tally.has_enough() && (!self.may_be_in_snapshot || cursor.is_swept(self.since)),
            Proof::CountsSinceRestart => {
                tally.has_enough() && cursor.is_swept(self.since) && (tally.has_all_of_run() || hides_resends())
            }
            Proof::Sweep => cursor.is_swept(self.since),
        }
    }

    /// A crash may lose a keyless row and keep later ones, and the row may then come again behind those.
    fn supersede_what_hides_a_loss(&mut self) {
        // A later run's copy may be hidden only by an earlier run's rows, so those go first.
        let hides = |this: &Self, head: &TransactionChange, run: Run| {
            let mut rivals = this.scattered_heads().filter(|(other, _)| other.table == head.table);
            this.tally.is_overtaken_by(head) && rivals.all(|(_, other)| other == run || this.precedes(run, other))
        };
        let ended_at = self
            .scattered_heads()
            .filter(|&(head, run)| hides(self, head, run))
            .filter_map(|(_, run)| self.ended_at(run));
        // Only after a sweep is the row lost, and not merely unread.
        if ended_at.max().is_some_and(|ended_at| self.is_swept_after(ended_at)) {
            self.supersede(|this, head, run| hides(this, head, run) && this.ended_at(run).is_some());
        }
    }

    /// Gives up the run of each chosen head for that head's table, and says whether there was any.
    fn supersede(&mut self, is_chosen: impl Fn(&Self, &TransactionChange, Run) -> bool) -> bool {
        let chosen = self
            .scattered_heads()
            .filter(|&(head, run)| self.tally.proof != Proof::Sweep && is_chosen(self, head, run));
        let chosen: Vec<_> = chosen.map(|(head, run)| (head.table.clone(), run)).collect();
        self.tally.superseded.extend(chosen.iter().cloned());
        !chosen.is_empty()
    }

    fn scattered_heads(&self) -> impl Iterator<Item = (&TransactionChange, Run)> {
        let members = self.cursor.heads().filter_map(|(_, entry)| scattered_member_of(entry));
        members.map(|(member, transaction_info)| (member, transaction_info.run))
    }

    fn precedes(&self, earlier: Run, later: Run) -> bool {
        let is_latest = self.ended_at(earlier).is_some() && self.ended_at(later).is_none();
        is_latest || self.ledger.precedes(earlier, later) || self.runs.precedes(earlier, later)
    }

    fn ended_at(&self, run: Run) -> Option<Arrival> {
        if self.ledger.has_ended(run) { Some(self.since) } else { self.runs.ended_at(run) }
    }

    fn is_swept_after(&mut self, entry: Arrival) -> bool {
        self.since = self.since.max(entry);
        self.cursor.is_swept(self.since)
    }

    /// Takes a queue's lone entries, and returns the one after them if it is a change of this transaction.
    fn next_member(&mut self, queue: usize) -> Option<Reverse<(usize, ChangeOrder, Slot)>> {
        loop {
            let (slot, entry) = self.cursor.head(queue)?;
            match member_of(entry) {
                Some((member, transaction_info)) if is_lone(entry) => {
                    self.tally.count(member, transaction_info.run, true)
                }
                Some((member, transaction_info))
                    if scattered_member_of(entry).is_some()
                        && self.tally.superseded.contains(&(member.table.clone(), transaction_info.run)) =>
                {
                    self.cursor.repeats.insert(slot);
                }
                Some((member, _)) => match self.tally.place_of(member) {
                    Some(place) => return Some(Reverse((place, member.rank, slot))),
                    None if self.ledger.has_applied(entry) => drop(self.cursor.repeats.insert(slot)),
                    None => return None,
                },
                None if is_lone(entry) => {}
                None => return None,
            }
            self.cursor.take(slot);
        }
    }
}
