//! The partitions' ends at a known moment. Whatever was in Kafka by then has been read once they are reached.

use std::sync::Arc;
use std::time::Duration;

use deltafan_core::{Failure, Offset};
use tokio::task::JoinSet;
use tracing::debug;

use crate::delivery::window::{Arrival, Window};
use crate::ports::Log;

/// A connector writes to its partitions side by side, so a record may land a little after one that it sent later.
const SKEW: Duration = Duration::from_millis(200);

pub struct EndOffsets {
    /// They were fetched after this entry had been read.
    pub after: Arrival,
    /// One for each queue.
    pub ends: Vec<Offset>,
}

pub struct EndOffsetsReader {
    log: Arc<dyn Log>,
    latest: Option<EndOffsets>,
    next: JoinSet<Result<EndOffsets, Failure>>,
}

impl EndOffsetsReader {
    pub fn new(log: Arc<dyn Log>) -> Self {
        Self { log, latest: None, next: JoinSet::new() }
    }

    pub fn latest(&mut self) -> Option<&EndOffsets> {
        match self.next.try_join_next().and_then(Result::ok) {
            Some(Ok(end_offsets)) => self.latest = Some(end_offsets),
            Some(Err(failure)) => debug!("will ask for the partitions' ends again: {failure}"),
            None => {}
        }
        self.latest.as_ref()
    }

    /// Sees to it that the end offsets are read after this entry.
    pub fn ask(&mut self, entry: Arrival, window: &Window) {
        if !self.next.is_empty() || self.latest.as_ref().is_some_and(|end_offsets| end_offsets.after >= entry) {
            return;
        }
        let (log, after) = (self.log.clone(), window.newest());
        let partitions: Vec<_> = window.queues().iter().map(|queue| queue.partition.clone()).collect();
        self.next.spawn(async move {
            tokio::time::sleep(SKEW).await;
            let extents = log.extents(&partitions).await?;
            let end = |partition| extents.get(partition).map_or(Offset(i64::MAX), |extent| extent.end);
            Ok(EndOffsets { after, ends: partitions.iter().map(end).collect() })
        });
    }
}
