//! What is kept in memory of a letter: little, and no row value.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::SystemTime;

use deltafan_core::{Change, Op, Origin, Partition, Position, Record, Timestamp, code};
use sha2::{Digest, Sha256};

use super::latest_cause::LatestCause;
use super::letter::UNDECODABLE;
use super::resolution::{Action, Resolution};
use super::{Letter, LetterId};
use crate::delivery::LetterTransaction;
use crate::delivery::resend::BinlogIdentity;

/// Stands for all duplicates of one letter, and describes the latest.
#[derive(Clone, Debug)]
pub struct LetterEntry {
    pub id: LetterId,
    pub sink: Arc<str>,
    pub code: Arc<str>,
    /// What happened, without the fix and the destination's own words.
    pub summary: Arc<str>,
    pub failed_at: SystemTime,
    /// Where the record was read.
    pub origin: Origin,
    /// Set unless the letter is open.
    pub resolution: Option<Box<Resolution>>,
    /// Set if `code` and `summary` are those of a replay that has failed.
    pub(super) latest_cause: Option<Box<LatestCause>>,
    /// The code that the letter was written with, which is what a replay goes by.
    pub(super) first_code: Arc<str>,
    /// Unless the record cannot be decoded, or nobody has tried.
    pub(super) change_summary: Option<ChangeSummary>,
    pub(super) row: RowId,
    pub(super) rules: Option<u64>,
    /// Set if it is a change of a transaction's message.
    pub(super) transaction: Option<Box<LetterTransaction>>,
    /// Where the letter is, and how large.
    pub(super) stored: Origin,
    pub(super) size: usize,
    /// Whether its topic has since been deleted and made again, so that `origin` now means another record.
    pub(super) of_former_topic: bool,
}

/// What filters and ordering need of a change.
#[derive(Clone, Debug)]
pub struct ChangeSummary {
    pub table: Arc<str>,
    pub op: Op,
    pub committed_at: Timestamp,
    pub position: Option<[u64; 3]>,
    /// Only from a binary log, whose positions may fall or repeat.
    pub binlog_identity: Option<Box<BinlogIdentity>>,
}

impl ChangeSummary {
    pub fn of(change: &Change, names: &mut Interner) -> Self {
        Self {
            table: names.share(&change.table.id.to_string()),
            op: change.op,
            committed_at: change.source.committed_at,
            position: change.source.position.as_ref().map(Position::own),
            binlog_identity: BinlogIdentity::of(change).map(Box::new),
        }
    }
}

/// Names a row by its key's bytes, which even a record that cannot be decoded has. Rows without a key cannot be told
/// apart, so those of one partition count as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RowId {
    Keyed([u8; 16]),
    Keyless([u8; 16]),
}

impl RowId {
    pub fn of(record: &Record) -> Self {
        Self::at(&record.origin.partition, record.key.as_deref())
    }

    pub fn at(Partition { topic, number }: &Partition, key: Option<&[u8]>) -> Self {
        let digest = |bytes: &[u8]| {
            let digest = Sha256::new_with_prefix(format!("{topic} ")).chain_update(bytes).finalize();
            std::array::from_fn(|index| digest[index])
        };
        match key {
            Some(key) => Self::Keyed(digest(key)),
            None => Self::Keyless(digest(&number.to_be_bytes())),
        }
    }
}

/// Lets all entries share one copy of each name.
#[derive(Default)]
pub struct Interner(HashSet<Arc<str>>);

impl Interner {
    fn share(&mut self, name: &str) -> Arc<str> {
        if let Some(known) = self.0.get(name) {
            return known.clone();
        }
        let name = Arc::<str>::from(name);
        self.0.insert(name.clone());
        name
    }
}

impl LetterEntry {
    pub(super) fn new(letter: &Letter, stored: Origin, change: Option<&Change>, names: &mut Interner) -> Self {
        let Origin { partition, offset } = &letter.record.origin;
        Self {
            id: letter.id(),
            sink: names.share(&letter.sink),
            code: names.share(&letter.code),
            summary: names.share(&letter.summary),
            failed_at: letter.failed_at,
            origin: Partition::new(names.share(&partition.topic), partition.number).at(*offset),
            resolution: None,
            latest_cause: None,
            first_code: names.share(&letter.code),
            change_summary: change.map(|change| ChangeSummary::of(change, names)),
            row: RowId::of(&letter.record),
            rules: letter.rules,
            transaction: LetterTransaction::of(&letter.record).map(Box::new),
            stored,
            size: size_of::<Letter>() + letter.record.size() + letter.summary.len() + letter.message.len(),
            of_former_topic: false,
        }
    }

    pub(super) fn by_age(&self, other: &Self) -> Ordering {
        (self.failed_at, &self.stored).cmp(&(other.failed_at, &other.stored))
    }

    pub fn is_open(&self) -> bool {
        self.resolution.is_none()
    }

    pub fn is_discarded(&self) -> bool {
        self.resolution.as_ref().is_some_and(|resolution| resolution.action == Action::Discarded)
    }

    /// Whether it had no cause but an earlier letter of its row.
    pub(super) fn is_held(&self) -> bool {
        *self.first_code == *code::BEHIND_DEAD_LETTER
    }

    /// Whether it has no key, and its record was never decoded, so that nothing has told it from a re-send.
    pub(super) fn may_be_a_resend(&self) -> bool {
        matches!(self.row, RowId::Keyless(_))
            && [UNDECODABLE, code::SKIPPED_UNDECODED].contains(&&*self.first_code)
            && !self.of_former_topic
    }

    pub(super) fn transaction_id(&self) -> Option<&str> {
        self.transaction.as_ref().map(|transaction| transaction.id.as_str())
    }

    pub(super) fn table(&self) -> Option<&Arc<str>> {
        self.change_summary.as_ref().map(|change| &change.table)
    }

    pub(super) fn is_truncate(&self) -> bool {
        self.op() == Some(Op::Truncate)
    }

    pub(super) fn op(&self) -> Option<Op> {
        self.change_summary.as_ref().map(|change| change.op)
    }
}

#[cfg(test)]
impl LetterEntry {
    /// The letter of an update in the topic `t`, with the code `refused` and the sink `erp`.
    pub(super) fn example(partition: i32, offset: i64, key: Option<&str>) -> Self {
        let origin = Partition::new("t", partition).at(deltafan_core::Offset(offset));
        let record = Record {
            origin: origin.clone(),
            timestamp: None,
            key: key.map(Vec::from),
            value: None,
            headers: <_>::default(),
        };
        let letter = Letter::new(record, ("payments", "erp"), &deltafan_core::Failure::rejected("refused", ""), 1);
        let committed_at = Timestamp::from_unix_micros(offset);
        let change_summary = ChangeSummary {
            table: "public.orders".into(),
            op: Op::Update,
            committed_at,
            position: None,
            binlog_identity: None,
        };
        Self { change_summary: Some(change_summary), ..Self::new(&letter, origin, None, &mut Interner::default()) }
    }
}
