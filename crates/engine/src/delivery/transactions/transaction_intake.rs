//! Gives each record its stamp, and drops the re-sends that would be counted twice.

use std::hash::BuildHasher;

use deltafan_core::{Change, Failure, Offset, Op, Record};
use deltafan_debezium::{RUN_ID_HEADER, TableName, TransactionMetadata};
use foldhash::HashSet;

use super::runs::Run;
use super::topics::METADATA_FIX;
use crate::delivery::intake::{Admission, is_scattered};
use crate::delivery::metrics::Outcome;
use crate::delivery::progress::{Progress, ProgressUpdate};
use crate::delivery::resend::{ResendMark, digest};

#[derive(Clone, Debug)]
pub struct TransactionInfo {
    pub stamp: TransactionMetadata,
    pub run: Run,
    /// It has no key and its topic has several partitions, so a copy of it may be in any of them.
    pub is_scattered: bool,
    /// Its partition's mark takes it for a re-send. If it is scattered, it may still be the only copy.
    pub is_behind_mark: bool,
}

impl TransactionInfo {
    /// The bytes that this takes in memory.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + if let TransactionMetadata::End(end) = &self.stamp { size_of_val(end.counts.as_slice()) } else { 0 }
    }
}

pub struct TransactionIntake {
    queues: Vec<Memory>,
    reads: Box<dyn Fn(&str) -> bool + Send>,
    /// The tables that have been found to be read.
    tables: HashSet<TableName>,
}

/// A mark lets through what is sent again at its own position, since it cannot tell that from the next row of a
/// `COPY`. Here a second copy would make a transaction seem complete, or wait for one that is long over.
struct Memory {
    aligned_from: Offset,
    /// The changes that were read at the mark's position.
    at_mark: HashSet<u64>,
    /// Whether the mark is that of a transaction that an earlier session has applied whole.
    is_mark_closed: bool,
}

impl TransactionIntake {
    /// Each queue comes with its position and the offset from which it is aligned.
    pub(super) fn new(
        queues: impl Iterator<Item = (Offset, Offset)>,
        reads: impl Fn(&str) -> bool + Send + 'static,
    ) -> Self {
        let memory = |(at, aligned_from)| Memory {
            aligned_from,
            at_mark: HashSet::default(),
            is_mark_closed: at > aligned_from,
        };
        Self { queues: queues.map(memory).collect(), reads: Box::new(reads), tables: HashSet::default() }
    }

    /// Reviews the admission of a queue's next record.
    pub fn review(
        &mut self,
        (queue, read): (usize, &Progress),
        record: &Record,
        (admission, update): (Admission, &ProgressUpdate),
        stamp: Option<TransactionMetadata>,
    ) -> (Admission, Option<Box<TransactionInfo>>) {
        let (memory, run) = (&mut self.queues[queue], record.headers.get(RUN_ID_HEADER).map(digest));
        let is_aligned = record.origin.offset >= memory.aligned_from;
        let (is_scattered, mut is_behind_mark) = (is_scattered(record, &read.topic), update.is_behind_mark);
        let admission = match (&admission, &stamp) {
            (Admission::Wait(_) | Admission::Skip(Outcome::Resent), _) => admission,
            _ if is_behind_mark && (!is_aligned || stamp.is_none()) => Admission::Skip(Outcome::Resent),
            (Admission::Deliver(change), None) if is_aligned => {
                missing_transaction_metadata(change).map_or(admission, Admission::Refuse)
            }
            (_, Some(TransactionMetadata::Change(member)))
                if !self.tables.contains(&member.table) && !(self.reads)(&member.table) =>
            {
                let message = format!("{} is not in the topic that Debezium names after it", member.table);
                Admission::Refuse(Failure::blocked("transaction_topic", message).with_fix(
                    "check source.connector.\"topic.prefix\", or add a wildcard to source.topics that matches that name",
                ))
            }
            (_, Some(TransactionMetadata::Change(member))) => {
                if !self.tables.contains(&member.table) {
                    self.tables.insert(member.table.clone());
                }
                // Equal rows of a table without a key differ only in their count.
                let keyless = record.key.is_none().then_some((run, member.rank.total_order));
                let index = update.mark.as_ref().map(ResendMark::index);
                let identity = (member.rank.position, index, member.rank.is_no_delete, &record.key, keyless);
                let identity = memory.at_mark.hasher().hash_one(identity);
                if update.mark.is_some_and(|mark| read.marks.iter().all(|earlier| !earlier.is_at_same_position(&mark)))
                {
                    memory.at_mark.clear();
                    memory.is_mark_closed = false;
                }
                let is_repeat = update.mark.is_some() && (memory.is_mark_closed || memory.at_mark.contains(&identity));
                // A record that blocks is looked at again, and must not then be taken for its own copy.
                if !matches!(admission, Admission::Refuse(_)) {
                    memory.at_mark.extend(update.mark.map(|_| identity));
                }
                is_behind_mark |= is_repeat;
                if is_repeat && !is_scattered { Admission::Skip(Outcome::Resent) } else { admission }
            }
            _ => admission,
        };
        (admission, stamp.map(|stamp| Box::new(TransactionInfo { stamp, run, is_scattered, is_behind_mark })))
    }
}

/// What is wrong with a change that has no stamp. A snapshot's rows never have one.
pub fn missing_transaction_metadata(change: &Change) -> Option<Failure> {
    (change.op != Op::Snapshot).then(|| {
        let message = format!("a change of {} does not say which transaction it belongs to", change.table.id);
        Failure::blocked("no_transaction_metadata", message).with_fix(METADATA_FIX)
    })
}
