//! Which sink the rows of an incremental snapshot are for.
//!
//! The rows do not name the signal that asked for them. So before `deltafan backfill` signals, it stores a [`Backfill`]
//! in the state topics, with the offsets from which rows may be its own. The connector's `notifications` give a
//! `timeline` of when its snapshot ran and when somebody else's did. A stream sink looks both up in its `store` before
//! it takes such a row, so the answer is the same in every process and after every restart.

mod notifications;
mod store;
mod timeline;

use std::collections::BTreeMap;

use deltafan_core::{Change, Offset, Partition};
use serde::{Deserialize, Serialize};

pub use self::notifications::NotificationTopic;
pub use self::store::BackfillStore;
pub use self::timeline::{Phase, Timeline};

/// A fact of the state topic, under the id of its signal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backfill {
    pub sink: String,
    /// The connector's `topic.prefix`.
    pub source: String,
    /// As `schema.table`.
    pub table: String,
    /// A digest of its condition, which may hold a row's values.
    pub condition: Option<u64>,
    /// By topic and partition, the ends before the signal. A partition that is not listed had no record.
    pub from: BTreeMap<String, Vec<i64>>,
    pub notifications: NotificationTopic,
    pub timeline: Timeline,
}

impl Backfill {
    /// Begins the state topic's keys for a pipeline.
    pub fn prefix(pipeline: &str) -> String {
        format!("backfill {pipeline} ")
    }

    pub fn digest(condition: Option<&str>) -> Option<u64> {
        condition.map(|sql| crate::delivery::resend::digest(sql.as_bytes()))
    }

    pub fn first_offset(&self, partition: &Partition) -> Offset {
        let offset = || self.from.get(&*partition.topic)?.get(usize::try_from(partition.number).ok()?);
        Offset(offset().copied().unwrap_or(0))
    }

    /// Debezium takes a table's name in any letter case.
    fn is_about(&self, change: &Change) -> bool {
        change.table.names().any(|name| name.to_string().eq_ignore_ascii_case(&self.table))
    }

    /// Whether a row of an incremental snapshot is one of its own.
    fn covers(&self, row: &Change) -> bool {
        row.origin.offset >= self.first_offset(&row.origin.partition)
            && self.timeline.is_own(row.source.committed_at.unix_micros().div_euclid(1_000))
            && self.is_about(row)
    }
}
