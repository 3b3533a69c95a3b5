//! `--until-caught-up`: ending once all is settled that the topics held at the start.

use std::sync::OnceLock;
use std::time::Duration;

use deltafan_core::{Failure, Offset, Partition};
use deltafan_engine::delivery::State;
use deltafan_engine::ports::{Offsets, Topics};
use deltafan_kafka::Cluster;
use tracing::warn;

use super::{Crew, Ending, Pipeline};

const LOOK: Duration = Duration::from_millis(50);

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

impl Pipeline {
    /// Never ends without a goal. A blocked sink ends it only when no other is still making its way.
    pub(super) async fn catch_up(&self, crews: &[Crew]) -> Ending {
        let Some(ends) = self.goal.as_ref().and_then(|goal| goal.0.get()) else { return std::future::pending().await };
        let mut behind: Vec<_> = crews.iter().collect();
        loop {
            tokio::time::sleep(LOOK).await;
            for crew in std::mem::take(&mut behind) {
                if !crew.has_reached(ends).await {
                    behind.push(crew);
                }
            }
            let states: Vec<_> = behind.iter().map(|crew| crew.worker.monitor.status().state()).collect();
            if states.is_empty() {
                return Ending::CaughtUp;
            }
            if states.contains(&State::Blocked) && states.iter().all(|state| state.is_halted()) {
                return Ending::Blocked;
            }
        }
    }
}

impl Crew {
    /// Our own partitions are judged by the worker, since a restored replica may be behind its group's offsets.
    /// Those of other processes are judged by what they have committed.
    async fn has_reached(&self, ends: &Offsets) -> bool {
        let status = self.worker.monitor.status();
        if let Some(why) = status.stalled {
            warn!(sink = self.worker.name, fix = why.fix, "left for the next run: {}", why.message);
            return true;
        }
        let Some(settled) = status.settled else { return false };
        let topics = self.worker.log.topics().borrow().clone();
        let still_there = ends.iter().filter(|(partition, _)| topics.0.contains_key(&partition.topic));
        let (ours, theirs): (Vec<(&Partition, &Offset)>, Vec<_>) =
            still_there.partition(|(partition, _)| settled.contains_key(partition));
        if ours.iter().any(|(partition, end)| settled.get(partition) < Some(end)) {
            return false;
        }
        let partitions: Vec<_> = theirs.iter().map(|(partition, _)| (*partition).clone()).collect();
        let Ok(committed) = self.group.member.committed(&partitions).await else { return false };
        theirs
            .iter()
            .all(|(partition, end)| committed.get(partition).is_some_and(|checkpoint| checkpoint.offset >= **end))
    }
}
