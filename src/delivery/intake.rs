//! Decides what a freshly read record is to this sink.

use deltafan_core::{Change, Failure};
use tracing::warn;

use super::monitor::Outcome;
use super::resend::{self, Mark};
use super::selection::Selection;
use crate::debezium::{Decoded, Decoder, RUN_ID_HEADER, Skip};
use crate::record::Record;

pub struct Intake {
    pub decoder: Decoder,
    pub selection: Selection,
}

pub enum Admission {
    Deliver(Change),
    Skip(Outcome),
    Refuse(Failure),
}

impl Intake {
    /// Also returns the partition's mark after this record, if it has one.
    pub(super) fn admit(&mut self, record: &Record, marks: &[Mark]) -> (Admission, Option<Mark>) {
        let change = match self.decoder.decode(record) {
            Ok(Decoded::Change(change)) => change,
            Ok(Decoded::Skip(skip)) => return (Admission::Skip(outcome_of(skip)), None),
            Err(failure) => return (Admission::Refuse(failure), None),
        };
        let verdict = resend::judge(marks, &change, record.headers.get(RUN_ID_HEADER));
        if verdict.as_ref().is_some_and(resend::Verdict::is_doubtful) {
            warn!(
                at = %record.origin,
                "dropping keyless rows that a restarted connector has sent again; if it restarted in the middle of a \
                 COPY of identical rows, some of them are new, so compare the table's row count with the source's"
            );
        }
        let admission = match &verdict {
            Some(verdict) if verdict.resent => Admission::Skip(Outcome::Resent),
            _ if !self.selection.wants(&change) => Admission::Skip(Outcome::Filtered),
            _ => Admission::Deliver(change),
        };
        (admission, verdict.map(|verdict| verdict.mark))
    }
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
