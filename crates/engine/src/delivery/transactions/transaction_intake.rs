//! Gives each record its transaction metadata, and drops the re-sends that would be counted twice.

use std::hash::BuildHasher;

use deltafan_core::{Change, Failure, Offset, Op, Record};
use deltafan_debezium::{RUN_ID_HEADER, TableName, TransactionMetadata};
use foldhash::HashSet;

use super::PlaceInMessage;
use super::runs::Run;
use super::topics::METADATA_FIX;
use crate::delivery::intake::{Admission, is_scattered};
use crate::delivery::metrics::Outcome;
use crate::delivery::progress::{Progress, ProgressUpdate};
use crate::delivery::resend::{ResendMark, digest};

#[derive(Clone, Debug)]
pub struct TransactionInfo {
    pub metadata: TransactionMetadata,
    pub run: Run,
    /// It has no key and its topic has several partitions, so a copy of it may be in any of them.
    pub is_scattered: bool,
    /// Its partition's mark takes it for a re-send. If it is scattered, it may still be the only copy.
    pub is_behind_mark: bool,
    /// A stream sink sends it as a plain message, since its transaction is not known to be whole.
    pub is_sent_alone: bool,
    /// Where it is in its transaction's message, once that is next to be sent.
    pub place: Option<PlaceInMessage>,
}

impl TransactionInfo {
    /// The bytes that this takes in memory.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + if let TransactionMetadata::End(end) = &self.metadata { size_of_val(end.counts.as_slice()) } else { 0 }
    }
}

pub struct TransactionIntake {
    queues: Vec<QueueState>,
    reads: Box<dyn Fn(&str) -> bool + Send>,
    /// The tables that have been found to be read.
    tables: HashSet<TableName>,
}

/// A mark lets through what is sent again at its own position, since it cannot tell that from the next row of a
/// `COPY`. Here a second copy would make a transaction seem complete, or wait for one that is long over.
struct QueueState {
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
        let state = |(at, aligned_from)| QueueState {
            aligned_from,
            at_mark: HashSet::default(),
            is_mark_closed: at > aligned_from,
        };
        Self { queues: queues.map(state).collect(), reads: Box::new(reads), tables: HashSet::default() }
    }

    /// Reviews the admission of a queue's next record.
    pub fn review(
        &mut self,
        (queue, read): (usize, &Progress),
        record: &Record,
        (admission, update): (Admission, &ProgressUpdate),
        metadata: Option<TransactionMetadata>,
    ) -> (Admission, Option<Box<TransactionInfo>>) {
        let (state, run) = (&mut self.queues[queue], record.headers.get(RUN_ID_HEADER).map(digest));
        let is_aligned = record.origin.offset >= state.aligned_from;
        let (is_scattered, mut is_behind_mark) = (is_scattered(record, &read.topic), update.is_behind_mark);
        let admission = match (&admission, &metadata) {
            (Admission::Wait(_) | Admission::Skip(Outcome::Resent), _) => admission,
            _ if is_behind_mark && (!is_aligned || metadata.is_none()) => Admission::Skip(Outcome::Resent),
            (Admission::Deliver(change), None) if is_aligned => {
                missing_transaction_metadata(change).map_or(admission, Admission::Refuse)
            }
            (_, Some(TransactionMetadata::Change(change)))
                if !self.tables.contains(&change.table) && !(self.reads)(&change.table) =>
            {
                let message = format!("{} is not in the topic that Debezium names after it", change.table);
                Admission::Refuse(Failure::blocked("transaction_topic", message).with_fix(
                    "check source.connector.\"topic.prefix\", or add a wildcard to source.topics that matches that name",
                ))
            }
            (_, Some(TransactionMetadata::Change(change))) => {
                if !self.tables.contains(&change.table) {
                    self.tables.insert(change.table.clone());
                }
                // Equal rows of a table without a key differ only in their count.
                let keyless = record.key.is_none().then_some((run, change.order.total_order));
                let index = update.mark.as_ref().map(ResendMark::index);
                let identity = (change.order.position, index, change.order.is_no_delete, &record.key, keyless);
                let identity = state.at_mark.hasher().hash_one(identity);
                if update.mark.as_ref().is_some_and(|mark| read.marks.iter().all(|it| !it.is_at_same_position(mark))) {
                    state.at_mark.clear();
                    state.is_mark_closed = false;
                }
                let is_repeat = update.mark.is_some() && (state.is_mark_closed || state.at_mark.contains(&identity));
                // A record that blocks is looked at again, and must not then be taken for its own copy.
                if !matches!(admission, Admission::Refuse(_)) {
                    state.at_mark.extend(update.mark.is_some().then_some(identity));
                }
                is_behind_mark |= is_repeat;
                if is_repeat && !is_scattered { Admission::Skip(Outcome::Resent) } else { admission }
            }
            _ => admission,
        };
        let info = |metadata| TransactionInfo {
            metadata,
            run,
            is_scattered,
            is_behind_mark,
            is_sent_alone: !is_aligned,
            place: None,
        };
        (admission, metadata.map(info).map(Box::new))
    }
}

/// What is wrong with a change that has no transaction metadata. A snapshot's rows and outbox events never have any.
pub fn missing_transaction_metadata(change: &Change) -> Option<Failure> {
    (change.op != Op::Snapshot && !change.table.is_outbox).then(|| {
        let message = format!("a change of {} does not say which transaction it belongs to", change.table.id);
        Failure::blocked("no_transaction_metadata", message).with_fix(METADATA_FIX)
    })
}
