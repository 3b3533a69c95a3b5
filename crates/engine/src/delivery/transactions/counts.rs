//! Counts one transaction's changes against its END.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use deltafan_debezium::{ChangeOrder, TableName, TransactionChange, TransactionEnd, TransactionId};

use super::runs::Run;
use super::topic_state::{Completeness, TopicState};
use super::transaction_intake::TransactionInfo;
use crate::delivery::resend::MAX_RESTART_REWIND;

/// Where a change's transaction stands among those of an END, and the change in the source's log.
type Place = (Option<usize>, [u64; 3]);

#[derive(Clone, Debug)]
pub struct Counts {
    pub completeness: Completeness,
    /// The run that sent the END.
    pub run: Run,
    /// The run and the binary log's file of the first change that was seen.
    first_seen: Option<(Run, u64)>,
    /// Whether another run has sent changes from that file too, which it may have numbered anew.
    pub is_renumbered: bool,
    /// The END's own is the last.
    transactions: Vec<TransactionId>,
    tables: BTreeMap<TableName, Count>,
    /// The table whose next change is known to be missing, as a later one has come.
    gap: Option<TableName>,
    /// The furthest place of a change that was taken, for each table.
    last: BTreeMap<TableName, Place>,
    pub committed_us: i64,
    /// The keyless tables whose remaining changes from a run are left to the copies that a later run sends.
    pub superseded: BTreeSet<(TableName, Run)>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Count {
    expected: u64,
    /// Without re-sends.
    taken: u64,
    /// The numbers that the END's own run has sent, re-sends included: how many, the lowest and the highest.
    sent: Option<(u64, u64, u64)>,
}

impl Counts {
    pub fn new(
        end: &TransactionEnd,
        run: Run,
        topic_state: &TopicState,
        mut reads: impl FnMut(&TableName) -> bool,
    ) -> Self {
        let awaited = end.counts.iter().filter(|(table, _)| reads(table));
        Self {
            completeness: topic_state.completeness(end, run),
            run,
            first_seen: None,
            is_renumbered: false,
            gap: None,
            last: BTreeMap::new(),
            committed_us: 0,
            superseded: BTreeSet::new(),
            transactions: topic_state.completed_by(end),
            tables: awaited
                .map(|(table, count)| (table.clone(), Count { expected: *count, ..Count::default() }))
                .collect(),
        }
    }

    /// Where a change's transaction stands among those that the END completes.
    pub fn place_of(&self, change: &TransactionChange) -> Option<usize> {
        self.transactions.iter().position(|id| *id == change.transaction)
    }

    /// Sorts the changes of one transaction as the source made them.
    pub fn order_of(&mut self, change: &TransactionChange, run: Run) -> ChangeOrder {
        let ChangeOrder { binlog_order: Some(_), position: [file, offset, _], .. } = change.order else {
            return change.order;
        };
        let (first_run, first_file) = *self.first_seen.get_or_insert((run, file));
        self.is_renumbered |= run != first_run && file == first_file;
        if !self.is_renumbered {
            return change.order;
        }
        // Events that share an offset each number their rows from 0.
        ChangeOrder { binlog_order: None, position: [file, offset, 0], is_no_delete: true, ..change.order }
    }

    /// Whether every earlier change of its table has been taken, if its number tells. One that was counted anew after
    /// a restart is lower than it should be, and never higher.
    pub fn is_next(&mut self, change: &TransactionChange, counts_truly: bool) -> Option<bool> {
        let is_counted =
            self.completeness != Completeness::CaughtUp && self.transactions.last() == Some(&change.transaction);
        let next = self.tables.get(&change.table).filter(|_| is_counted)?.taken + 1;
        self.gap = (change.number > next).then(|| change.table.clone());
        let is_sure = self.completeness == Completeness::Counts && counts_truly && change.number == next;
        (is_sure || self.gap.is_some()).then_some(is_sure)
    }

    /// Whether a keyless change has been taken already, perhaps from another partition.
    pub fn has_taken(&self, change: &TransactionChange, info: &TransactionInfo) -> bool {
        let taken = self.tables.get(&change.table).map_or(0, |count| count.taken);
        let order = self.last.get(&change.table).map(|last| (self.place_of(change), change.order.position).cmp(last));
        match order {
            _ if self.completeness == Completeness::CaughtUp && info.is_behind_mark => true,
            // A binary log's position falls within a transaction when it wraps, or when its events share an offset.
            Some(Ordering::Less) if change.order.binlog_order.is_some() => {
                change.number <= taken || self.is_of_earlier_event(change)
            }
            // The rows of a `COPY` share a position.
            Some(Ordering::Equal) => change.number <= taken,
            order => order == Some(Ordering::Less),
        }
    }

    fn is_of_earlier_event(&self, change: &TransactionChange) -> bool {
        let [file, offset, _] = change.order.position;
        self.last.get(&change.table).is_some_and(|&(place, [last_file, last_offset, _])| {
            self.place_of(change) < place
                || (file == last_file && (1..=MAX_RESTART_REWIND).contains(&last_offset.saturating_sub(offset)))
        })
    }

    /// Whether a change comes after one of its table that is missing.
    pub fn is_overtaken_by(&self, change: &TransactionChange) -> bool {
        let Some(count) = self.tables.get(&change.table).filter(|_| self.completeness != Completeness::CaughtUp) else {
            return false;
        };
        match self.place_of(change) {
            Some(_) => self.transactions.last() == Some(&change.transaction) && change.number > count.taken + 1,
            None => count.taken < count.expected,
        }
    }

    pub fn count(&mut self, change: &TransactionChange, run: Run, is_resent: bool) {
        if !is_resent {
            let place = (self.place_of(change), change.order.position);
            let last = self.last.entry(change.table.clone()).or_insert(place);
            *last = if change.order.binlog_order.is_some() { place.max(*last) } else { place };
            self.committed_us = self.committed_us.max(change.committed_us);
        }
        let is_own = self.transactions.last() == Some(&change.transaction);
        let Some(count) = self.tables.get_mut(&change.table).filter(|_| is_own) else { return };
        count.taken += u64::from(!is_resent);
        if run == self.run {
            let (sent, lowest, highest) = count.sent.unwrap_or((0, u64::MAX, 0));
            count.sent = Some((sent + 1, lowest.min(change.number), highest.max(change.number)));
        }
    }

    pub fn has_enough(&self) -> bool {
        self.tables.values().all(|count| count.taken >= count.expected)
    }

    /// Whether all that a restarted connector has sent is there, whether it counted on or began again at 1.
    pub fn has_all_of_run(&self) -> bool {
        self.tables.values().all(|&Count { expected, taken, sent }| match sent {
            Some((sent, 1, highest)) => highest >= expected && sent >= expected,
            Some((sent, lowest, highest)) => highest >= expected && sent > highest - lowest && taken == expected,
            // The END may have no run id, although its changes have.
            None => taken == expected || self.run.is_none(),
        })
    }

    pub fn what_is_missing(&self) -> String {
        if let Some((table, count)) = self.gap.as_ref().and_then(|table| self.tables.get_key_value(table)) {
            return format!("change {} of {table}", count.taken + 1);
        }
        let short = self.tables.iter().filter(|(_, count)| count.taken < count.expected);
        let short: Vec<_> = short
            .map(|(table, count)| format!("{} of {} changes of {table}", count.expected - count.taken, count.expected))
            .collect();
        if short.is_empty() { "changes that the connector sent after its restart".into() } else { short.join(", ") }
    }
}
