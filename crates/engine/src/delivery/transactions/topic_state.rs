//! What the transaction topic has said so far, and its stored form.

use deltafan_debezium::{TransactionEnd, TransactionId};
use serde::{Deserialize, Serialize};

use super::completed::Completed;
use super::counts::Counts;
use super::cursor::{change_of, scattered_change_of};
use super::runs::Run;
use crate::delivery::window::Entry;

/// Each takes a crash of the connector, with no transaction completed in between.
const MAX_BEGUN: usize = 64;
const MAX_RUNS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicState {
    /// The LSN of the last commit that was applied.
    commit: Option<u64>,
    /// The greatest commit time that was applied, and the run that sent it.
    committed_ms: i64,
    run: Run,
    /// The same time as the changes give it, in microseconds.
    committed_us: i64,
    /// Set from an unaligned start until a transaction is over that is later than this and than all that was taken
    /// unaligned. Any of them may have lost a part, the last because the connector was in the middle of it.
    unaligned_ms: Option<i64>,
    /// The transactions of the BEGIN records that have had no END, repeats included.
    begun: Vec<String>,
    /// The latest runs that have written to the topic, in order. A session that starts past their BEGIN records may
    /// find two of them in no partition together, and must still know whose keyless rows to give up first.
    runs: Vec<Run>,
    /// Only where the END records have no commit position.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    completed: Option<Completed>,
}

/// How it can be known that all of a transaction has been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completeness {
    /// The END counts all its changes.
    Counts,
    /// The connector restarted inside it, so the END may count only what was sent since.
    CountsSinceRestart,
    /// Some of its changes may have been passed already, so only reading every partition to its end can tell.
    CaughtUp,
}

impl TopicState {
    /// For a replica that has taken changes as late as this in some other way.
    pub fn unaligned(committed_us: i64) -> Self {
        Self { committed_us, unaligned_ms: Some(committed_us / 1_000), ..Self::default() }
    }

    pub fn take_unaligned(&mut self, entry: &Entry) {
        if let Some((change, _)) = change_of(entry) {
            self.committed_us = self.committed_us.max(change.committed_us);
            self.unaligned_ms = Some(self.committed_us / 1_000);
        }
    }

    pub fn observe(&mut self, run: Run) {
        if !self.runs.contains(&run) {
            self.runs.drain(..(self.runs.len() + 1).saturating_sub(MAX_RUNS));
            self.runs.push(run);
        }
    }

    pub fn has_ended(&self, run: Run) -> bool {
        self.runs.split_last().is_some_and(|(_, earlier)| earlier.contains(&run))
    }

    pub fn precedes(&self, earlier: Run, later: Run) -> bool {
        self.runs.iter().skip_while(|run| **run != earlier).skip(1).any(|run| *run == later)
    }

    pub fn begin(&mut self, transaction: &str) {
        if self.begun.len() < MAX_BEGUN {
            self.begun.push(transaction.into());
        }
    }

    /// Passes an END that stands for no changes, being a repeat or empty, and says whether it is one.
    pub fn skip_end(&mut self, end: &TransactionEnd) -> bool {
        // A restored source uses positions again, but with later times.
        let is_repeat = end.commit.is_some() && end.commit <= self.commit && end.committed_ms <= self.committed_ms;
        // A connector that had sent every change before it restarted has none left to count.
        let is_empty = end.counts.is_empty() && self.begun.iter().filter(|id| **id == *end.transaction).count() < 2;
        if is_repeat || is_empty {
            self.begun.retain(|id| *id != *end.transaction);
        }
        is_repeat || is_empty
    }

    /// Whether an entry is a keyless change of a transaction that is over, in a partition that may not have had the
    /// first copy. Each sign by itself could mislead: transactions interleave, their times are only nearly in order,
    /// and a restarted connector may misstate the previous commit.
    pub fn has_applied(&self, entry: &Entry) -> bool {
        let Some((change, info)) = scattered_change_of(entry) else { return false };
        let is_before = |lsn: u64| self.commit.is_some_and(|commit| lsn < commit);
        change.committed_us <= self.committed_us
            && match info.is_behind_mark {
                true => self.commit.is_none() || is_before(change.order.position[1]),
                false => is_before(change.order.position[1]) && change.previous_commit.is_some_and(is_before),
            }
    }

    pub fn completeness(&self, end: &TransactionEnd, run: Run) -> Completeness {
        let is_new = self.completed.as_ref().is_some_and(|it| it.excludes(&end.transaction, end.committed_ms));
        let may_be_a_repeat = !is_new
            && end.commit.is_none()
            && end.committed_ms <= self.committed_ms
            && (run.is_none() || run != self.run);
        if may_be_a_repeat || self.unaligned_ms.is_some() {
            return Completeness::CaughtUp;
        }
        match self.begun.as_slice() {
            [] => Completeness::Counts,
            [only] if *only == *end.transaction => Completeness::Counts,
            _ => Completeness::CountsSinceRestart,
        }
    }

    /// The transactions that an END completes, in order: its own, and before it any whose END a crash has lost.
    pub fn completed_by(&self, end: &TransactionEnd) -> Vec<TransactionId> {
        let others = self.begun.iter().filter(|id| **id != *end.transaction && !self.has_passed(end));
        others.map(Into::into).chain([end.transaction.clone()]).collect()
    }

    /// Whether an END without a position lies behind one that is completed. The connector has then gone back, and
    /// will come to the transactions that it had begun by itself.
    fn has_passed(&self, end: &TransactionEnd) -> bool {
        end.committed_ms <= self.committed_ms
            && self.completed.as_ref().is_some_and(|it| it.has_passed(&end.transaction))
    }

    /// `is_aligned` says whether the END came after the start that was unaligned, if one was.
    pub fn complete(&mut self, end: &TransactionEnd, counts: &Counts, is_aligned: bool) {
        self.unaligned_ms.take_if(|until| is_aligned && end.committed_ms > *until);
        let transactions = self.completed_by(end);
        self.begun.retain(|id| transactions.iter().all(|other| other != id));
        if end.commit.is_none() {
            // A restored source uses its ids again, but with later times.
            let is_later = end.committed_ms > self.committed_ms;
            self.completed.take_if(|it| is_later && it.has_passed(&end.transaction));
            let completed = self.completed.get_or_insert_with(|| Completed::after(self.committed_ms));
            transactions.iter().for_each(|id| completed.add(id, end.committed_ms.max(self.committed_ms)));
        }
        self.commit = end.commit;
        self.committed_us = self.committed_us.max(counts.committed_us);
        if end.committed_ms > self.committed_ms {
            (self.committed_ms, self.run) = (end.committed_ms, counts.run);
        }
    }
}
