//! `--until-caught-up`: ending once all is settled that the topics held at the start.

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::time::Duration;

use deltafan_core::{Failure, Offset, Partition};
use deltafan_engine::delivery::{State, Worker};
use deltafan_engine::ports::{Offsets, Topics};
use deltafan_kafka::Cluster;
use tracing::warn;

use super::workers::Workers;
use super::{Ending, Supervisor};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The partitions' ends when Kafka was first reached.
#[derive(Default)]
pub struct Goal(OnceLock<Offsets>);

impl Goal {
    pub(super) async fn set(&self, cluster: &Cluster, topics: &Topics) -> Result<(), Failure> {
        let extents = cluster.extents(&topics.partitions()).await?;
        self.0.get_or_init(|| extents.into_iter().map(|(partition, extent)| (partition, extent.end)).collect());
        Ok(())
    }

    /// How many offsets lie between a position and the goal, in the position's partitions.
    pub fn distance_from(&self, position: &Offsets) -> Option<u64> {
        let left = |(partition, end): (&Partition, &Offset)| u64::try_from(end.0 - position.get(partition)?.0).ok();
        Some(self.0.get()?.iter().filter_map(left).sum())
    }
}

impl Supervisor {
    /// Never ends without a goal. A blocked or paused sink ends it only when no other is still making its way.
    pub(super) async fn catch_up(&self, workers: &Workers) -> Ending {
        let Some(ends) = self.options.goal.as_ref().and_then(|goal| goal.0.get()) else {
            return std::future::pending().await;
        };
        let mut arrived = BTreeSet::new();
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let mut behind = Vec::new();
            for (name, monitor) in &self.loaded().monitors {
                match workers.get(name) {
                    _ if arrived.contains(name) => {}
                    Some(running) if has_reached(&running.worker, ends).await => drop(arrived.insert(name.clone())),
                    _ => behind.push(monitor.status().state()),
                }
            }
            let needs_operator = |state: &State| matches!(state, State::Blocked | State::Paused);
            if behind.is_empty() {
                break;
            } else if behind.iter().any(needs_operator) && behind.iter().all(|it| it.is_halted() || needs_operator(it))
            {
                return Ending::Blocked;
            }
        }
        workers.caught_up.cancel();
        for name in &arrived {
            // A worker that is replaced meanwhile leaves the audit to its successor.
            while let Some(running) = workers.get(name)
                && tokio::time::timeout(POLL_INTERVAL, running.audited.cancelled()).await.is_err()
            {}
        }
        Ending::CaughtUp
    }
}

/// Our own partitions are judged by the worker, since a restored replica may be behind its group's offsets. Those of
/// other processes are judged by what they have committed.
async fn has_reached(worker: &Worker, ends: &Offsets) -> bool {
    let status = worker.monitor.status();
    if let Some(why) = status.stalled {
        warn!(sink = worker.name, fix = why.fix, "left for the next run: {}", why.message);
        return true;
    }
    let Some(settled) = status.settled else { return false };
    let topics = worker.log.topics().borrow().clone();
    let still_there = ends.iter().filter(|(partition, _)| topics.0.contains_key(&partition.topic));
    let (ours, theirs): (Vec<(&Partition, &Offset)>, Vec<_>) =
        still_there.partition(|(partition, _)| settled.contains_key(partition));
    if ours.iter().any(|(partition, end)| settled.get(partition) < Some(end)) {
        return false;
    }
    let partitions: Vec<_> = theirs.iter().map(|(partition, _)| (*partition).clone()).collect();
    let Ok(committed) = worker.group.committed(&partitions).await else { return false };
    theirs.iter().all(|(partition, end)| committed.get(partition).is_some_and(|checkpoint| checkpoint.offset >= **end))
}
