//! Counts one transaction's changes against its END.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use deltafan_debezium::{TableName, TransactionChange, TransactionEnd, TransactionId};

use super::ledger::{Ledger, Proof};
use super::runs::Run;
use super::transaction_intake::TransactionInfo;
use crate::delivery::resend::RESTART_REACH;

/// Where a change's transaction stands among those of an END, and the change in the source's log.
type Place = (Option<usize>, [u64; 3]);

#[derive(Clone, Debug)]
pub struct Tally {
    pub proof: Proof,
    /// The run that sent the END.
    pub run: Run,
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

impl Tally {
    pub fn new(end: &TransactionEnd, run: Run, ledger: &Ledger, mut reads: impl FnMut(&TableName) -> bool) -> Self {
        let awaited = end.counts.iter().filter(|(table, _)| reads(table));
        Self {
            proof: ledger.proof(end, run),
            run,
            gap: None,
            last: BTreeMap::new(),
            committed_us: 0,
            superseded: BTreeSet::new(),
            transactions: ledger.completed_by(end),
            tables: awaited
                .map(|(table, count)| (table.clone(), Count { expected: *count, ..Count::default() }))
                .collect(),
        }
    }

    /// Where a change's transaction stands among those that the END completes.
    pub fn place_of(&self, member: &TransactionChange) -> Option<usize> {
        self.transactions.iter().position(|id| *id == member.transaction)
    }

    /// Whether every earlier change of its table has been taken, if its number tells. One that was counted anew after
    /// a restart is lower than it should be, and never higher.
    pub fn is_next(&mut self, member: &TransactionChange, counts_truly: bool) -> Option<bool> {
        let is_counted = self.proof != Proof::Sweep && self.transactions.last() == Some(&member.transaction);
        let next = self.tables.get(&member.table).filter(|_| is_counted)?.taken + 1;
        self.gap = (member.number > next).then(|| member.table.clone());
        let is_sure = self.proof == Proof::Counts && counts_truly && member.number == next;
        (is_sure || self.gap.is_some()).then_some(is_sure)
    }

    /// Whether a keyless change has been taken already, perhaps from another partition.
    pub fn has_taken(&self, member: &TransactionChange, transaction_info: &TransactionInfo) -> bool {
        let taken = self.tables.get(&member.table).map_or(0, |count| count.taken);
        let order = self.last.get(&member.table).map(|last| (self.place_of(member), member.rank.position).cmp(last));
        match order {
            _ if self.proof == Proof::Sweep && transaction_info.is_behind_mark => true,
            // A binary log's position falls within a transaction when it wraps, or when its events share an offset.
            Some(Ordering::Less) if member.rank.binlog_order.is_some() => {
                member.number <= taken || self.is_of_earlier_event(member)
            }
            // The rows of a `COPY` share a position.
            Some(Ordering::Equal) => member.number <= taken,
            order => order == Some(Ordering::Less),
        }
    }

    fn is_of_earlier_event(&self, member: &TransactionChange) -> bool {
        let [file, offset, _] = member.rank.position;
        self.last.get(&member.table).is_some_and(|&(place, [last_file, last_offset, _])| {
            self.place_of(member) < place
                || (file == last_file && (1..=RESTART_REACH).contains(&last_offset.saturating_sub(offset)))
        })
    }

    /// Whether a change comes after one of its table that is missing.
    pub fn is_overtaken_by(&self, member: &TransactionChange) -> bool {
        let Some(count) = self.tables.get(&member.table).filter(|_| self.proof != Proof::Sweep) else { return false };
        match self.place_of(member) {
            Some(_) => self.transactions.last() == Some(&member.transaction) && member.number > count.taken + 1,
            None => count.taken < count.expected,
        }
    }

    pub fn count(&mut self, member: &TransactionChange, run: Run, is_resent: bool) {
        if !is_resent {
            let place = (self.place_of(member), member.rank.position);
            let last = self.last.entry(member.table.clone()).or_insert(place);
            *last = if member.rank.binlog_order.is_some() { place.max(*last) } else { place };
            self.committed_us = self.committed_us.max(member.committed_us);
        }
        let is_own = self.transactions.last() == Some(&member.transaction);
        let Some(count) = self.tables.get_mut(&member.table).filter(|_| is_own) else { return };
        count.taken += u64::from(!is_resent);
        if run == self.run {
            let (sent, lowest, highest) = count.sent.unwrap_or((0, u64::MAX, 0));
            count.sent = Some((sent + 1, lowest.min(member.number), highest.max(member.number)));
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
            None => taken == expected,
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
