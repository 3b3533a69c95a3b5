//! Lets one process read all partitions of a topic whose changes depend on each other.
//!
//! The two halves of a key change, or two rows that hand over a unique value, may lie in different partitions. One
//! process merges those in the source's order, while two could only take turns waiting for each other. So a process
//! that meets such a change marks its partition's checkpoint as the topic's *lead*. For a while, whoever is assigned
//! that partition claims the topic's others too. Their holders notice, and leave them alone.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use deltafan_core::{Advance, ApplyError, Batch, Failure, Partition, ReplicaSink};
use tracing::info;

use super::progress::Progress;
use crate::ports::{Checkpoints, Topics};

/// After this the processes share the topic again, until the next such change.
const TERM: Duration = Duration::from_secs(15 * 60);

/// By topic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leads(BTreeMap<Arc<str>, Partition>);

impl Leads {
    /// If several partitions of a topic are marked, the last one leads.
    pub fn of(stored: &Checkpoints) -> Self {
        let now = SystemTime::now();
        let leads = stored.iter().filter(|(_, checkpoint)| Progress::leads_until(checkpoint) > Some(now));
        Self(leads.map(|(partition, _)| (partition.topic.clone(), partition.clone())).collect())
    }

    /// Reads the leads, and first makes `candidate` one if its topic has none.
    pub async fn read(sink: &dyn ReplicaSink, candidate: Option<&Partition>, topics: &Topics) -> Result<Self, Failure> {
        let mut stored = sink.checkpoints().await?;
        let leads = Self::of(&stored);
        let Some(partition) = candidate.filter(|it| !leads.0.contains_key(&it.topic)) else { return Ok(leads) };
        let Some(topic) = topics.0.get(&partition.topic) else { return Ok(leads) };
        stored.retain(|other, _| other == partition);
        let Some((partition, from)) = sink.claim(&stored).await?.pop_first() else { return Ok(leads) };

        info!(topic = &*partition.topic, "taking all partitions of a topic whose changes depend on each other");
        let progress = Progress::open(&partition, &from.checkpoint, topic)?;
        let to = Progress { leads_until: Some(SystemTime::now() + TERM), ..progress }.checkpoint();
        let advances = vec![Advance { partition, from, to, topic_partitions: topic.partitions }];
        match sink.apply(&Batch { steps: Vec::new(), advances }).await {
            Err(ApplyError::Failed(failure)) => Err(failure),
            _ => sink.checkpoints().await.map(|stored| Self::of(&stored)),
        }
    }

    /// The partitions to read for a process that is assigned these.
    pub fn partitions(&self, assigned: &[Partition], topics: &Topics) -> Vec<Partition> {
        let own = assigned.iter().filter(|partition| !self.0.contains_key(&partition.topic)).cloned();
        let is_led = |partition: &Partition| self.0.get(&partition.topic).is_some_and(|lead| assigned.contains(lead));
        own.chain(topics.partitions().into_iter().filter(is_led)).collect()
    }
}
