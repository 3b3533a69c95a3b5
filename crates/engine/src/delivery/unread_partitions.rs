//! The partitions that can hold nothing for a sink. They are not fetched, and their positions follow their ends.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use deltafan_core::{Failure, Partition};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::debug;

use super::window::Window;
use crate::ports::{Extents, Log, Reader};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

pub struct UnreadPartitions {
    log: Arc<dyn Log>,
    partitions: BTreeSet<Partition>,
    /// How many topics those were chosen by.
    topics: usize,
    look: JoinSet<Result<Extents, Failure>>,
    next_look: Instant,
}

impl UnreadPartitions {
    pub fn new(log: Arc<dyn Log>) -> Self {
        Self { log, partitions: BTreeSet::new(), topics: 0, look: JoinSet::new(), next_look: Instant::now() }
    }

    pub fn contains(&self, partition: &Partition) -> bool {
        self.partitions.contains(partition)
    }

    /// Stops fetching the window's partitions of these topics. The set may only grow.
    pub fn leave(
        &mut self,
        topics: &BTreeSet<Arc<str>>,
        reader: &mut dyn Reader,
        window: &Window,
    ) -> Result<(), Failure> {
        if std::mem::replace(&mut self.topics, topics.len()) == topics.len() {
            return Ok(());
        }
        for partition in window.queues().iter().map(|queue| &queue.partition) {
            if topics.contains(&partition.topic) && self.partitions.insert(partition.clone()) {
                reader.leave(partition)?;
            }
        }
        Ok(())
    }

    /// What the partitions hold, if a look at that has just ended. It starts the next when that is due.
    pub fn extents(&mut self) -> Extents {
        let extents = self.look.try_join_next().and_then(Result::ok).unwrap_or(Ok(Extents::new()));
        if self.look.is_empty() && !self.partitions.is_empty() && Instant::now() >= self.next_look {
            let (log, partitions) = (self.log.clone(), Vec::from_iter(self.partitions.iter().cloned()));
            self.look.spawn(async move { log.extents(&partitions).await });
            self.next_look = Instant::now() + LOOK_INTERVAL;
        }
        extents
            .inspect_err(|failure| debug!("will look for the unread partitions' ends again: {failure}"))
            .unwrap_or_default()
    }
}
