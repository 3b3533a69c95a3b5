//! Decides what a freshly read record is to this sink.

use std::collections::HashSet;
use std::sync::Arc;

use deltafan_core::{Change, Failure, Finding, Op};
use tracing::warn;

use super::monitor::Outcome;
use super::ports::Topic;
use super::progress::Progress;
use super::resend::{self, Mark};
use crate::debezium::{Decoded, Decoder, RUN_ID_HEADER, Skip};
use crate::record::Record;
use crate::selection::Selection;

pub struct Intake {
    pub decoder: Decoder,
    pub selection: Selection,
    scattered: HashSet<Arc<str>>,
}

pub enum Admission {
    Deliver(Change),
    Skip(Outcome),
    Refuse(Failure),
}

impl Intake {
    pub fn new(decoder: Decoder, selection: Selection) -> Self {
        Self { decoder, selection, scattered: HashSet::new() }
    }

    /// Warns once for each topic.
    fn warn_if_scattered(&mut self, change: &Change, topic: &Topic) {
        let name = &change.origin.partition.topic;
        if change.key.is_empty()
            && !self.scattered.contains(name)
            && let Some(finding) = scattered(change, topic)
        {
            self.scattered.insert(name.clone());
            warn!(fix = finding.fix, "{}", finding.message);
        }
    }

    /// Also returns the partition's mark after this record, if it has one.
    pub(super) fn admit(&mut self, record: &Record, read: &Progress) -> (Admission, Option<Mark>) {
        let change = match self.decoder.decode(record) {
            Ok(Decoded::Change(change)) => change,
            Ok(Decoded::Skip(skip)) => return (Admission::Skip(outcome_of(skip)), None),
            Err(failure) => return (Admission::Refuse(failure), None),
        };
        let verdict = resend::judge(&read.marks, &change, record.headers.get(RUN_ID_HEADER));
        if verdict.as_ref().is_some_and(resend::Verdict::is_doubtful) {
            warn!(
                at = %record.origin,
                "dropping keyless rows that a restarted connector has sent again; if it restarted in the middle of a \
                 COPY of identical rows, some of them are new, so compare the table's row count with the source's"
            );
        }
        let admission = match &verdict {
            Some(verdict) if verdict.resent => Admission::Skip(Outcome::Resent),
            _ => match self.selection.apply(change) {
                Ok(Some(change)) => {
                    self.warn_if_scattered(&change, &read.topic);
                    Admission::Deliver(change)
                }
                Ok(None) => Admission::Skip(Outcome::Filtered),
                Err(failure) => Admission::Refuse(failure),
            },
        };
        (admission, verdict.map(|verdict| verdict.mark))
    }
}

/// Records without a key go to any partition. Their order is then lost, and a re-send may land behind another mark.
pub fn scattered(change: &Change, topic: &Topic) -> Option<Finding> {
    (change.table.key.is_empty() && change.op != Op::Truncate && topic.partitions > 1).then(|| {
        Finding::warning(
            format!(
                "{} has no key and its topic has {} partitions, so its rows have no order, and a crash of Debezium \
                 can double or drop some",
                change.table.id, topic.partitions
            ),
            "give the table a key, or its topic one partition",
        )
    })
}

fn outcome_of(skip: Skip) -> Outcome {
    match skip {
        Skip::Tombstone => Outcome::Tombstone,
        Skip::Heartbeat => Outcome::Heartbeat,
        Skip::SchemaChange => Outcome::SchemaChange,
        Skip::Transaction => Outcome::Transaction,
        Skip::LogicalMessage => Outcome::LogicalMessage,
    }
}
