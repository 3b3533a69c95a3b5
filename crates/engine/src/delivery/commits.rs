//! Keeps the group's offsets up with the window, one commit at a time.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use deltafan_core::{Class, Failure};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::{debug, warn};

use super::window::{PartitionQueue, Window};
use crate::ports::{Checkpoints, Group, Offsets};

/// The time for the last commit, even when draining has used up its own.
const LAST_COMMIT: Duration = Duration::from_secs(3);
/// A process that has lost a partition to its topic's lead is still in the group, so a late commit of its own may undo
/// the lead's. The lead therefore repeats its commits this often.
const REPEAT_AS_LEAD: Duration = Duration::from_secs(5);

pub struct Commits {
    group: Arc<dyn Group>,
    committed: Offsets,
    in_flight: JoinSet<Result<Offsets, Failure>>,
    warned: bool,
    repeated_at: Instant,
}

impl Commits {
    pub fn new(group: Arc<dyn Group>) -> Self {
        Self { group, committed: Offsets::new(), in_flight: JoinSet::new(), warned: false, repeated_at: Instant::now() }
    }

    /// Starts a commit of what has moved, unless one is under way. What fails is committed with the next.
    pub fn advance(&mut self, window: &Window) {
        match self.in_flight.try_join_next().and_then(Result::ok) {
            Some(Ok(offsets)) => self.committed.extend(offsets),
            Some(Err(failure)) if failure.class == Class::Blocked && !std::mem::replace(&mut self.warned, true) => {
                warn!(code = failure.code, fix = failure.fix, "{}", failure.message);
            }
            Some(Err(failure)) => debug!("will commit again: {failure}"),
            None => {}
        }
        if !self.in_flight.is_empty() {
            return;
        }
        let is_lead = |queue: &PartitionQueue| queue.passed.leads_until > Some(SystemTime::now());
        if self.repeated_at.elapsed() >= REPEAT_AS_LEAD {
            self.repeated_at = Instant::now();
            if window.queues().iter().any(is_lead) {
                self.committed.clear();
            }
        }
        let checkpoints = self.uncommitted(window);
        if !checkpoints.is_empty() {
            let offsets = checkpoints.iter().map(|(partition, at)| (partition.clone(), at.offset)).collect();
            let group = self.group.clone();
            self.in_flight.spawn(async move { group.commit(checkpoints).await.map(|()| offsets) });
        }
    }

    pub async fn finish(&mut self, window: &Window) {
        let commit = async {
            // An earlier commit must not land after the last one.
            if let Some(Ok(Ok(offsets))) = self.in_flight.join_next().await {
                self.committed.extend(offsets);
            }
            let checkpoints = self.uncommitted(window);
            if checkpoints.is_empty() { Ok(()) } else { self.group.commit(checkpoints).await }
        };
        let late = |_| Err(Failure::outage("kafka_unavailable", "Kafka did not answer in time"));
        if let Err(failure) = tokio::time::timeout(LAST_COMMIT, commit).await.unwrap_or_else(late) {
            warn!("the last offsets were not committed, so a webhook or a queue may see changes again: {failure}");
        }
    }

    fn uncommitted(&self, window: &Window) -> Checkpoints {
        let has_moved = |queue: &PartitionQueue| self.committed.get(&queue.partition) != Some(&queue.position().offset);
        let has_any_moved = window.queues().iter().any(has_moved);
        let changed = window.queues().iter().filter(|it| has_moved(it) || (has_any_moved && it.has_topic_state()));
        changed.map(|queue| (queue.partition.clone(), queue.checkpoint())).collect()
    }
}
