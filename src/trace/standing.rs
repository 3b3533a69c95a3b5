//! How far a sink has come, and which records before that it may never have read.

use std::sync::Arc;
use std::time::Duration;

use deltafan_core::{Failure, Origin};
use deltafan_engine::dead_letter::{Skips, StateTopic};
use deltafan_engine::delivery::{Progress, Start};
use deltafan_engine::ports::{Checkpoints, Extents, Group, GroupHistory, Kafka};
use deltafan_engine::{PauseStore, SinkSpec};
use deltafan_kafka::Cluster;

use crate::config::{Config, SinkConfig};
use crate::sink_group::{Beginning, SinkGroup};

const REPLICA_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Standing<'a> {
    extents: &'a Extents,
    pub checkpoints: Checkpoints,
    history: GroupHistory,
    start: Start,
    beginning: Option<Beginning>,
    skips: Skips,
    /// `running`, `paused`, `stopped` or `parked`.
    pub state: &'static str,
}

/// Where a record is, seen from the sink.
pub enum Place {
    Passed,
    /// With the first record of its partition that the sink has not settled.
    Ahead(Origin),
    Unknown(&'static str),
}

impl<'a> Standing<'a> {
    pub async fn read(
        cluster: &Arc<Cluster>,
        (config, sink, spec): (&Config, &SinkConfig, &SinkSpec),
        extents: &'a Extents,
    ) -> Result<Self, Failure> {
        let group = SinkGroup::unjoined(cluster.clone(), (config, sink))?;
        let checkpoints = async {
            let destination = spec.destination.clone()?;
            let Some(replica) = destination.replica() else {
                return group.committed(&Vec::from_iter(extents.keys().cloned())).await;
            };
            let silent = |_| Failure::outage("timeout", "the replica does not answer");
            tokio::time::timeout(REPLICA_TIMEOUT, replica.checkpoints()).await.map_err(silent)?
        };
        let state_topic = StateTopic::new(cluster.clone(), &sink.letter_topic, &sink.group);
        let pauses = PauseStore::new(&config.name, cluster.clone());
        let (checkpoints, history, beginning, skips, is_paused, is_running) = tokio::try_join!(
            checkpoints,
            group.read_history(),
            group.read_beginning(),
            Skips::read(&state_topic, (&config.name, &sink.name)),
            pauses.is_paused(spec),
            cluster.has_members(&sink.group),
        )?;
        let states = [("paused", is_paused), ("running", is_running), ("parked", !sink.enabled)];
        let state = states.into_iter().find_map(|(state, holds)| holds.then_some(state)).unwrap_or("stopped");
        Ok(Self { extents, checkpoints, history, start: sink.policy.start, beginning, skips, state })
    }

    pub fn place_of(&self, origin: &Origin) -> Place {
        let Origin { partition, offset } = origin;
        let Some(extent) = self.extents.get(partition) else { return Place::Unknown("its topic is gone") };
        let began = self.beginning.as_ref().map(|it| it.offsets.get(&partition.to_string()).copied().unwrap_or(0));
        let is_before_start = began.map_or(self.start == Start::Latest, |first| offset.0 < first);
        let position = match self.checkpoints.get(partition).map(|it| Progress::open(partition, it, &extent.topic)) {
            Some(Ok(progress))
                if progress.topic.id.as_ref().zip(extent.topic.id.as_ref()).is_none_or(|(a, b)| a == b) =>
            {
                progress.offset
            }
            Some(Ok(_)) => return Place::Unknown("the topic was made again since the sink read it"),
            Some(Err(_)) => return Place::Unknown("the sink's position cannot be read"),
            None if self.history.partitions.contains_key(partition) => {
                return Place::Unknown("the sink's position is gone");
            }
            None if is_before_start => return Place::Unknown(BEFORE_START),
            None => extent.start,
        };
        if *offset >= position && self.skips.was_once_passed(origin) {
            Place::Unknown("a rewind has put the sink before it again, so it may have come once, and is still to come")
        } else if *offset >= position {
            Place::Ahead(partition.at(position))
        } else if self.skips.contains(origin) {
            Place::Unknown("a rewind has moved the sink past it")
        } else if is_before_start {
            Place::Unknown(BEFORE_START)
        } else {
            Place::Passed
        }
    }
}

const BEFORE_START: &str = "it is from before the sink's known start";
