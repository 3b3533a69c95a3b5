//! Decides what a freshly read record is to this sink.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use deltafan_core::{Change, Failure, Finding, MessageFormat, Op, Position, Record, TraceContext};
use deltafan_debezium::{Decoded, Decoder, LookupResult, RUN_ID_HEADER, Skip, Undecoded};
use futures_util::future::{BoxFuture, FutureExt, TryFutureExt};
use tracing::warn;

use super::compaction::is_from_ignored_topic;
use super::metrics::Outcome;
use super::progress::{Progress, ProgressUpdate};
use super::resend::{self, ResendCheck};
use crate::ports::Topic;
use crate::selection::Selection;

/// Added to a record whose id depends on those before it, so that its dead letter is replayed under the same id.
const REPEAT_HEADER: &str = "deltafan.repeat";

pub struct Intake {
    pub decoder: Decoder,
    pub selection: Selection,
    /// Those that have proved to hold nothing for the sink.
    pub(super) unwanted_topics: BTreeSet<Arc<str>>,
    format: MessageFormat,
    scattered: HashSet<Arc<str>>,
}

pub enum Admission {
    Deliver(Change),
    Skip(Outcome),
    Refuse(Failure),
    /// It can be looked at again once this has ended, and the decoder has learnt any answer.
    Wait(BoxFuture<'static, Result<Option<LookupResult>, Failure>>),
}

impl Intake {
    pub fn new(decoder: Decoder, selection: Selection, format: MessageFormat) -> Self {
        Self { decoder, selection, unwanted_topics: BTreeSet::new(), format, scattered: HashSet::new() }
    }

    /// A record's change as the sink is to see it, if at all.
    pub fn present(&mut self, record: &Record, mut change: Change) -> Result<Option<Change>, Failure> {
        if let Some(Position::Binlog { repeat, .. }) = &mut change.source.position {
            *repeat = repeat_of(record);
        }
        if self.decoder.guessed_operation() && self.selection.tells_new_rows_apart() && self.selection.wants(&change) {
            let message = format!(
                "the flattened rows of {} do not say their operation, which operations asks for",
                change.table.id
            );
            return Err(Failure::blocked("no_operation", message)
                .with_fix("remove operations; for later rows, put op in the transformation's add.fields"));
        }
        self.selection.rule_out_nulls(&change, self.decoder.zero_or_null())?;
        let Some(mut seen) = self.selection.apply(change)? else { return Ok(None) };
        self.decoder.require_types(&seen.table)?;
        seen.trace = TraceContext::of(&record.headers).map(Box::new);
        if self.format == MessageFormat::Debezium && !seen.table.is_outbox {
            seen.envelope = Some(self.decoder.envelope(record, &seen, &self.selection)?.into());
        }
        Ok(Some(seen))
    }

    /// Warns once for each topic, unless the transaction metadata gives the order.
    fn warn_if_scattered(&mut self, change: &Change, topic: &Topic) {
        let name = &change.origin.partition.topic;
        if change.key.is_empty()
            && !self.decoder.reads_transaction_metadata()
            && !self.scattered.contains(name)
            && let Some(finding) = scattered(change, topic)
        {
            self.scattered.insert(name.clone());
            warn!(fix = finding.fix, "{}", finding.message);
        }
    }

    /// Whether the record's topic holds nothing for this sink. Even a tombstone has a table, as its key or topic says.
    pub(super) fn ignores_topic_of(&mut self, record: &Record) -> Result<bool, Undecoded> {
        self.decoder.try_decode(record, &mut true).map(|decoded| is_from_ignored_topic(&decoded, &self.selection))
    }

    /// The change of a record that has been admitted before. A tombstone that was admitted is a delete.
    pub(super) fn decode_again(&mut self, record: &Record) -> Option<Change> {
        match self.decoder.try_decode(record, &mut record.value.is_none()) {
            Ok(Decoded::Change(change)) if self.selection.lookup(&change).is_none() => {
                self.present(record, change).ok()?
            }
            _ => None,
        }
    }

    /// Admits a record outside a session, where nothing else has to go on while it waits for look-ups.
    pub(crate) async fn admit_alone(
        &mut self,
        record: &mut Record,
        read: &Progress,
    ) -> Result<(Admission, ProgressUpdate), Failure> {
        loop {
            match self.admit(record, read) {
                (Admission::Wait(lookup), _) => lookup.await?.into_iter().for_each(|it| self.decoder.learn(it)),
                admitted => return Ok(admitted),
            }
        }
    }

    pub(super) fn admit(&mut self, record: &mut Record, read: &Progress) -> (Admission, ProgressUpdate) {
        let mut flattened = read.flattened;
        if read.has_table_field {
            self.decoder.table_names().expect_table_field(&record.origin.partition.topic);
        }
        let (admission, check) = match self.decoder.try_decode(record, &mut flattened) {
            Ok(Decoded::Change(change)) => match self.selection.lookup(&change) {
                Some(lookup) => (Admission::Wait(lookup.map_ok(|()| None).boxed()), None),
                None => self.admit_change(record, change, read),
            },
            Ok(Decoded::Skip(skip)) => (Admission::Skip(outcome_of(skip)), None),
            Err(Undecoded::NeedsLookup(answer)) => (Admission::Wait(answer.map_ok(Some).boxed()), None),
            Err(Undecoded::Failed(failure)) => match self.decoder.table_of(record) {
                Some(table) if !self.selection.wants_table(&table) => (Admission::Skip(Outcome::Filtered), None),
                _ => (Admission::Refuse(failure), None),
            },
        };
        let is_behind_mark = check.as_ref().is_some_and(|check| check.resent);
        let (mark, flattened) = (check.map(|check| check.mark), Some(flattened));
        let has_table_field = self.decoder.table_names().has_table_field(&record.origin.partition.topic);
        (admission, ProgressUpdate { mark, flattened, has_table_field, is_behind_mark })
    }

    fn admit_change(
        &mut self,
        record: &mut Record,
        change: Change,
        read: &Progress,
    ) -> (Admission, Option<ResendCheck>) {
        if self.selection.rules_out_topic_of(&change) {
            self.unwanted_topics.insert(change.origin.partition.topic.clone());
        }
        let check = resend::check(&read.marks, &change, record.headers.get(RUN_ID_HEADER));
        if let Some(ResendCheck { mark, .. }) = &check
            && matches!(change.source.position, Some(Position::Binlog { .. }))
            && !change.key.is_empty()
            && mark.repeat() != repeat_of(record)
        {
            record.headers.push(REPEAT_HEADER.as_bytes(), Some(mark.repeat().to_string().as_bytes()));
        }
        if check.as_ref().is_some_and(|check| check.is_ambiguous) {
            warn!(
                at = %record.origin,
                "dropping keyless rows that a restarted connector has sent again; if it restarted in the middle of a \
                 COPY or a transaction of identical rows, some of them are new, so compare the table's row count \
                 with the source's"
            );
        }
        // Of a keyless record on several partitions, a transaction's counts know better than one partition's mark.
        let is_left_to_counts = self.decoder.reads_transaction_metadata() && is_scattered(record, &read.topic);
        let admission = match &check {
            Some(check) if check.resent && !is_left_to_counts => Admission::Skip(Outcome::Resent),
            _ if self.selection.is_for_another_sink(&change) => Admission::Skip(Outcome::OtherBackfill),
            _ => match self.present(record, change) {
                Ok(Some(change)) => {
                    self.warn_if_scattered(&change, &read.topic);
                    Admission::Deliver(change)
                }
                Ok(None) => Admission::Skip(Outcome::Filtered),
                Err(failure) => Admission::Refuse(failure),
            },
        };
        (admission, check)
    }
}

fn repeat_of(record: &Record) -> u32 {
    let text = record.headers.get(REPEAT_HEADER).and_then(|bytes| str::from_utf8(bytes).ok());
    text.and_then(|text| text.parse().ok()).unwrap_or(0)
}

/// Whether a copy of this record may be in any of several partitions.
pub(super) fn is_scattered(record: &Record, topic: &Topic) -> bool {
    record.key.is_none() && topic.partitions > 1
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
        Skip::OutboxEvent => Outcome::OutboxEvent,
    }
}
