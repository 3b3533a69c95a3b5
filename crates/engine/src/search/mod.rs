//! Looks through the source topics for changes, as a sink would read them, without joining a group.
//!
//! What is `wanted` may be one row, whose key tells which `partitions` can hold it. A `sink_view` says what a sink's
//! rules make of a change that is found.

mod partitions;
mod sink_view;
mod wanted;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use deltafan_core::{Change, Class, Failure, MessageFormat, Offset, Partition, Record, TableId};
use deltafan_debezium::{Decoded, Decoder, Settings};

pub use self::partitions::leave_out_other_partitions;
pub use self::sink_view::{SinkView, Verdict};
pub use self::wanted::{Condition, Wanted, parse_table};
use crate::delivery::{Admission, Intake, Outcome, Progress};
use crate::ports::{Extents, Kafka, Ranges, Records, Topic};
use crate::selection::Selection;

/// How many offsets are read before a range, to tell whether it begins with changes that Debezium has sent again.
const LEAD_IN: i64 = 10_000;

pub struct Search {
    wanted: Wanted,
    /// The rows that have met the conditions. A later change may not show the column, as a delete mostly does not.
    followed: HashSet<(TableId, Vec<u8>)>,
    ranges: Ranges,
    records: Box<dyn Records>,
    /// It has no rules, so that a row is found by the source's own values.
    intake: Intake,
    /// The sinks whose rules can give a change another id.
    views: Vec<SinkView>,
    progress: BTreeMap<Partition, Progress>,
    pub counts: Arc<Counts>,
}

/// They can be watched while the search runs.
#[derive(Default)]
pub struct Counts {
    pub read: AtomicU64,
    /// Of those, the ones of which not even the key could be decoded.
    pub unreadable: AtomicU64,
}

pub struct Found {
    pub record: Record,
    /// If the record cannot be decoded, it holds only the table and the key.
    pub change: Change,
    pub is_decoded: bool,
    /// What was known of the partition before the record.
    before: Progress,
}

impl Search {
    /// `group` is named to the brokers, but not joined.
    pub fn new(
        (kafka, group): (&dyn Kafka, &str),
        decoding: &Settings,
        (ranges, extents): (Ranges, &Extents),
        wanted: Wanted,
    ) -> Result<Self, Failure> {
        let mut read = ranges.clone();
        for (partition, range) in read.iter_mut().filter(|(_, range)| range.start < range.end) {
            range.start =
                extents.get(partition).map_or(range.start, |all| all.start.max(Offset(range.start.0 - LEAD_IN)));
        }
        let start = |offset| Progress::at(offset, Topic { id: None, partitions: 1 });
        Ok(Self {
            wanted,
            followed: HashSet::new(),
            ranges,
            progress: read.iter().map(|(partition, range)| (partition.clone(), start(range.start))).collect(),
            records: kafka.records(group, read)?,
            intake: Intake::new(Decoder::new(decoding), Selection::default(), MessageFormat::default()),
            views: Vec::new(),
            counts: Arc::default(),
        })
    }

    /// Has it find a message by the id that it has for one of these sinks, too.
    pub fn with_ids_of(self, views: Vec<SinkView>) -> Self {
        Self { views, ..self }
    }

    /// The next one, in each partition's order.
    pub async fn next(&mut self) -> Result<Option<Found>, Failure> {
        while let Some(mut record) = self.records.next().await? {
            let Some(progress) = self.progress.get_mut(&record.origin.partition) else { continue };
            let (admission, update) = self.intake.admit_alone(&mut record, progress).await?;
            let before = progress.clone();
            progress.pass(record.origin.offset, &update);
            if self.ranges.get(&record.origin.partition).is_some_and(|range| record.origin.offset < range.start) {
                continue;
            }
            self.counts.read.fetch_add(1, Ordering::Relaxed);
            let (change, is_decoded) = match admission {
                Admission::Deliver(change) => (Some(change), true),
                Admission::Skip(Outcome::Resent) => {
                    let forgetful = Progress { marks: Vec::new(), ..before.clone() };
                    match self.intake.admit_alone(&mut record.clone(), &forgetful).await?.0 {
                        Admission::Deliver(change) => (Some(change), true),
                        _ => (None, true),
                    }
                }
                Admission::Refuse(failure) if failure.class == Class::Outage => return Err(failure),
                Admission::Refuse(_) => (key_of(&mut self.intake.decoder, &record).await, false),
                Admission::Skip(_) | Admission::Wait(_) => continue,
            };
            let Some(change) = change else {
                self.counts.unreadable.fetch_add(1, Ordering::Relaxed);
                continue;
            };
            let found = Found { record, change, is_decoded, before };
            if self.is_wanted(&found).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    async fn is_wanted(&mut self, found: &Found) -> Result<bool, Failure> {
        let (change, row) = (&found.change, || (found.change.table.id.clone(), found.change.key_identity()));
        if self.wanted.matches(change) {
            self.followed.extend((!change.key.is_empty() && !self.wanted.names_only_key_of(&change.table)).then(row));
            return Ok(true);
        } else if !self.followed.is_empty() && self.followed.contains(&row()) {
            return Ok(true);
        }
        for view in &mut self.views {
            if matches!(view.verdict(found).await?, Verdict::Takes(seen) if self.wanted.matches(&seen)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// A record's table and key, as a delete.
async fn key_of(decoder: &mut Decoder, record: &Record) -> Option<Change> {
    match decoder.decode(&Record { value: None, ..record.clone() }, &mut true).await {
        Ok(Decoded::Change(change)) => Some(change),
        Ok(Decoded::Skip(_)) | Err(_) => None,
    }
}
