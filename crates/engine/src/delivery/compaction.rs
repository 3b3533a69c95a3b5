//! Notices log compaction that has overtaken a sink.
//!
//! Kafka keeps a key's last record, which is not enough: an update leaves out an unchanged TOAST value, and a delete
//! goes altogether. To a reader, removed records are a hole in the offsets. So are a transaction's marker and its
//! aborted records, and only an audit of the log tells them apart.
//!
//! On a [`FirstPass`] holes are expected. The cleaner removes a key's oldest records first, so they do no harm as long
//! as all that the sink has read before them is still there. That is counted once, at the end of the pass.

use std::ops::Range;
use std::sync::Arc;

use deltafan_core::{Change, Failure, Offset, Partition, Timestamp};
use deltafan_debezium::{Decoded, Skip, topic_name};
use futures_util::future::{BoxFuture, FutureExt};
use serde::{Deserialize, Serialize};

use super::continuity::compacted;
use super::window::PartitionQueue;
use crate::ports::{Audit, Log};
use crate::selection::Selection;

/// A sink whose last record is younger than this keeps up, and its holes need no audit once they have proved to be
/// markers. Otherwise each transaction of an exactly-once connector would cost one.
const KEEPING_UP_MS: u64 = 2_000;

/// The way through what a partition held when the sink began there, or was rewound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[i64; 4]", into = "[i64; 4]")]
pub struct FirstPass {
    from: Offset,
    pub until: Offset,
    /// The end of the latest hole.
    holes_until: Offset,
    /// The offsets in all the holes.
    missing: i64,
}

impl FirstPass {
    pub fn over(offsets: Range<Offset>) -> Self {
        Self { from: offsets.start, until: offsets.end, holes_until: offsets.start, missing: 0 }
    }

    pub fn with_hole(self, hole: Range<Offset>) -> Self {
        let end = hole.end.min(self.until);
        if hole.start >= end {
            return self;
        }
        Self { holes_until: end, missing: self.missing.saturating_add(end.0 - hole.start.0), ..self }
    }

    fn records_before_holes(self) -> i64 {
        self.holes_until.0.saturating_sub(self.from.0).saturating_sub(self.missing)
    }
}

impl From<[i64; 4]> for FirstPass {
    fn from([from, until, holes_until, missing]: [i64; 4]) -> Self {
        Self { from: Offset(from), until: Offset(until), holes_until: Offset(holes_until), missing }
    }
}

impl From<FirstPass> for [i64; 4] {
    fn from(pass: FirstPass) -> Self {
        [pass.from.0, pass.until.0, pass.holes_until.0, pass.missing]
    }
}

/// Says which holes a session may pass.
pub struct CompactionGuard {
    log: Arc<dyn Log>,
    sink: Arc<str>,
    /// One for each queue.
    known: Vec<PartitionAudit>,
}

#[derive(Clone, Default)]
struct PartitionAudit {
    /// The latest audit, and the end of the hole that it found harmless.
    audit: Option<(Audit, Offset)>,
    is_first_pass_sound: bool,
    /// Of the latest record, in milliseconds.
    last_timestamp: Option<i64>,
}

/// What has been found out about a queue.
pub struct ReviewResult(usize, Verified);

enum Verified {
    Hole(Audit, Offset),
    FirstPass,
}

impl PartitionAudit {
    fn explains(&self, hole: &Range<Offset>) -> bool {
        let Some((audit, verified_until)) = &self.audit else { return false };
        let is_recent = |millis: i64| millis.abs_diff(Timestamp::now().unix_micros() / 1_000) < KEEPING_UP_MS;
        let has_only_markers = audit.removed.is_none() && !audit.markers.is_empty();
        hole.end <= *verified_until
            || (has_only_markers && (!audit.may_be_compacted || self.last_timestamp.is_some_and(is_recent)))
            || (hole.start.0..hole.end.0).all(|offset| audit.markers.binary_search(&Offset(offset)).is_ok())
    }
}

impl CompactionGuard {
    pub fn new(log: Arc<dyn Log>, sink: &str, queues: usize) -> Self {
        Self { log, sink: sink.into(), known: vec![PartitionAudit::default(); queues] }
    }

    /// What has to be found out before a queue moves on to `next`, the offset of its next record or marker.
    pub fn review(
        &self,
        index: usize,
        PartitionQueue { partition, read, .. }: &PartitionQueue,
        next: Offset,
    ) -> Option<BoxFuture<'static, Result<ReviewResult, Failure>>> {
        let (known, mut hole) = (&self.known[index], read.offset..next);
        if let Some(pass) = read.first_pass {
            let pass = pass.with_hole(hole.clone());
            if next.next() >= pass.until && pass.records_before_holes() > 0 && !known.is_first_pass_sound {
                let recount = recount(self.log.clone(), self.sink.clone(), partition.clone(), pass);
                return Some(async move { recount.await.map(|()| ReviewResult(index, Verified::FirstPass)) }.boxed());
            }
            hole.start = hole.start.max(pass.until);
        }
        if hole.is_empty() || known.explains(&hole) {
            return None;
        }
        let (log, sink, partition) = (self.log.clone(), self.sink.clone(), partition.clone());
        let audit = async move {
            let audit = log.audit(&partition, hole.clone()).await?;
            match audit.removed.as_ref().filter(|removed| removed.start < hole.end) {
                Some(removed) => Err(overtaken(&sink, &partition, removed)),
                None => Ok(ReviewResult(index, Verified::Hole(audit, hole.end))),
            }
        };
        Some(audit.boxed())
    }

    pub fn learn(&mut self, ReviewResult(queue, verified): ReviewResult) {
        match verified {
            Verified::Hole(audit, until) => self.known[queue].audit = Some((audit, until)),
            Verified::FirstPass => self.known[queue].is_first_pass_sound = true,
        }
    }

    pub fn note_record(&mut self, queue: usize, timestamp: Option<i64>) {
        self.known[queue].last_timestamp = timestamp;
    }
}

/// Whether a record shows that its topic holds nothing for the sink, so that compaction there cannot harm it.
pub fn is_from_ignored_topic(decoded: &Decoded, selection: &Selection) -> bool {
    match decoded {
        Decoded::Change(change) => {
            let Change { table, origin, .. } = change;
            let has_own_topic = table.alias.is_none() && origin.partition.topic.ends_with(&topic_name(&table.id.name));
            has_own_topic && !selection.wants(change)
        }
        Decoded::Skip(skip) => matches!(skip, Skip::Heartbeat | Skip::OutboxEvent),
    }
}

/// The gap of offsets that were compacted away unread.
pub fn overtaken(sink: &str, partition: &Partition, removed: &Range<Offset>) -> Failure {
    let what = format!("offsets {} to {} of {partition} before the sink read them", removed.start, removed.end.0 - 1);
    compacted(sink, partition, &what)
}

/// Fails if the cleaner has removed a record that the sink read before one of the pass's holes.
async fn recount(log: Arc<dyn Log>, sink: Arc<str>, partition: Partition, pass: FirstPass) -> Result<(), Failure> {
    let extents = log.extents(std::slice::from_ref(&partition)).await?;
    let start = extents.get(&partition).map_or(pass.from, |extent| extent.start.max(pass.from));
    // Retention may have taken any of the offsets that it has passed.
    let expected = pass.records_before_holes() - (start.0 - pass.from.0);
    if expected <= 0 {
        return Ok(());
    }
    let audit = log.audit(&partition, start..start).await?;
    let is_untouched = audit.removed.is_none() && !audit.may_be_compacted;
    if is_untouched || log.count(&partition, start..pass.holes_until).await? >= expected {
        return Ok(());
    }
    let what = format!(
        "records before offset {} of {partition} while the sink was on its first way through them",
        pass.holes_until
    );
    Err(compacted(&sink, &partition, &what))
}
