//! Keeps the group's offsets up with the window, one commit at a time.

use std::sync::Arc;
use std::time::Duration;

use deltafan_core::{Class, Failure};
use tokio::task::JoinSet;
use tracing::{debug, warn};

use super::window::Window;
use crate::ports::{Checkpoints, Group, Offsets};

/// The time for the last commit, even when draining has used up its own.
const LAST_COMMIT: Duration = Duration::from_secs(3);

pub struct Commits {
    group: Arc<dyn Group>,
    committed: Offsets,
    in_flight: JoinSet<Result<Offsets, Failure>>,
    warned: bool,
}

impl Commits {
    pub fn new(group: Arc<dyn Group>) -> Self {
        Self { group, committed: Offsets::new(), in_flight: JoinSet::new(), warned: false }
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
        let moved = window
            .queues()
            .iter()
            .filter(|queue| self.committed.get(&queue.partition) != Some(&queue.position().offset));
        moved.map(|queue| (queue.partition.clone(), queue.position().checkpoint())).collect()
    }
}
