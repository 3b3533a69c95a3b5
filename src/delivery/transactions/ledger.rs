//! What the transaction topic has said so far, and its stored form.

use serde::{Deserialize, Serialize};

use super::stamper::Run;
use crate::debezium::{End, Member, TransactionId};

/// Each takes a crash of the connector, with no transaction completed in between.
const MAX_BEGUN: usize = 64;

/// Stored with a checkpoint that lies between two transactions. One without it may lie anywhere.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alignment {
    /// What comes before this offset may belong to transactions of which a part was applied or skipped.
    pub from: i64,
    /// Only for the transaction topic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ledger: Option<Ledger>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    /// The LSN of the last commit that was applied.
    commit: Option<u64>,
    /// The greatest commit time that was applied, and the run that sent it.
    committed_ms: i64,
    run: Run,
    /// The same time as the changes give it, in microseconds.
    committed_us: i64,
    /// The transactions of the BEGIN records that have had no END, repeats included.
    begun: Vec<String>,
}

/// How it can be known that all of a transaction has been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// The END counts all its changes.
    Counts,
    /// The connector restarted inside it, so the END may count only what was sent since.
    CountsSinceRestart,
    /// Some of its changes may have been passed already, so only reading every partition to its end can tell.
    Sweep,
}

impl Ledger {
    /// For a replica that has taken changes as late as this in some other way.
    pub fn after(committed_ms: i64) -> Self {
        Self { committed_ms, ..Self::default() }
    }

    pub fn begin(&mut self, transaction: &str) {
        if self.begun.len() < MAX_BEGUN {
            self.begun.push(transaction.into());
        }
    }

    /// Passes an END that stands for no changes, being a repeat or empty, and says whether it is one.
    pub fn dismiss(&mut self, end: &End) -> bool {
        // A restored source uses positions again, but with later times.
        let is_repeat = end.commit.is_some() && end.commit <= self.commit && end.committed_ms <= self.committed_ms;
        // A connector that had sent every change before it restarted has none left to count.
        let is_empty = end.counts.is_empty() && self.begun.iter().filter(|id| **id == *end.transaction).count() < 2;
        if is_repeat || is_empty {
            self.begun.retain(|id| *id != *end.transaction);
        }
        is_repeat || is_empty
    }

    /// Whether a change belongs to a transaction that is over. Each sign by itself could mislead: transactions
    /// interleave, their times are only nearly in order, and a restarted connector may misstate the previous commit.
    pub fn has_applied(&self, member: &Member) -> bool {
        let is_before = |commit| {
            member.rank.position[1] < commit && member.previous_commit.is_some_and(|previous| previous < commit)
        };
        self.commit.is_some_and(is_before) && member.committed_us <= self.committed_us
    }

    pub fn proof(&self, end: &End, run: Run) -> Proof {
        let has_no_order = end.commit.is_none() || self.commit.is_none();
        if has_no_order && end.committed_ms <= self.committed_ms && (run.is_none() || run != self.run) {
            return Proof::Sweep;
        }
        match self.begun.as_slice() {
            [] => Proof::Counts,
            [only] if *only == *end.transaction => Proof::Counts,
            _ => Proof::CountsSinceRestart,
        }
    }

    /// The transactions that an END completes, in order: its own, and before it any whose END a crash has lost.
    pub fn completed_by(&self, end: &End) -> Vec<TransactionId> {
        let others = self.begun.iter().filter(|id| **id != *end.transaction);
        others.map(Into::into).chain([end.transaction.clone()]).collect()
    }

    pub fn complete(&mut self, end: &End, run: Run, committed_us: i64) {
        self.committed_us = self.committed_us.max(committed_us);
        let is_later = end.committed_ms > self.committed_ms;
        if is_later || self.commit.is_some() {
            self.commit = end.commit;
        }
        if is_later {
            (self.committed_ms, self.run) = (end.committed_ms, run);
        }
        self.begun.clear();
    }
}
