//! How far sinks are behind, as Kafka tells it. It needs no running process.

mod lag_reader;
mod retention;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use deltafan_core::{Failure, Offset, Partition};
use deltafan_engine::delivery::check_checkpoint;
use deltafan_engine::ports::{Checkpoints, Extent, Topics};
use serde::{Deserialize, Serialize};

pub use self::lag_reader::{KnownPosition, LagReader};
pub use self::retention::Retentions;

/// The offsets that a sink has yet to settle, in the partitions that have any.
type Backlog = BTreeMap<Partition, Range<Offset>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LagAmount {
    /// Counted by offsets, so those that compaction or retention has removed count too.
    pub records: u64,
    /// The age in Kafka of the oldest of them that is still there.
    pub seconds: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lag {
    #[serde(flatten)]
    pub total: LagAmount,
    /// Only those in which the sink is behind.
    pub topics: BTreeMap<String, LagAmount>,
    /// Set if records went before the sink had read them.
    #[serde(skip)]
    pub gap: Option<Failure>,
}

pub struct LagSnapshot {
    pub topics: Topics,
    pub lags: BTreeMap<String, Lag>,
}

/// Also says if the sink cannot go on from its position.
fn backlog(sink: &str, position: &Checkpoints, extents: &BTreeMap<Partition, Extent>) -> (Backlog, Option<Failure>) {
    let (mut backlog, mut first_gap) = (Backlog::new(), None);
    for (partition, extent) in extents {
        let mut from = extent.start;
        if let Some(checkpoint) = position.get(partition) {
            let gap = check_checkpoint(sink, partition, checkpoint, extent).err();
            // Any other gap means that the offset is of a former topic.
            if gap.is_none() || checkpoint.offset < extent.start {
                from = checkpoint.offset;
            }
            first_gap = first_gap.or(gap);
        }
        backlog.extend((from < extent.end).then(|| (partition.clone(), from..extent.end)));
    }
    (backlog, first_gap)
}

impl Lag {
    fn of(backlog: &Backlog, age: impl Fn(&Partition) -> Option<Duration>) -> Self {
        let mut lag = Self::default();
        for (partition, range) in backlog {
            let seconds = age(partition).unwrap_or_default().as_secs();
            for behind in [&mut lag.total, lag.topics.entry(partition.topic.to_string()).or_default()] {
                behind.records += range.end.0.abs_diff(range.start.0);
                behind.seconds = behind.seconds.max(seconds);
            }
        }
        lag
    }
}
