//! All that delivery needs of Kafka, narrow enough to be simulated.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use deltafan_core::{Checkpoint, Failure, Offset, Partition};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::record::Record;

pub type Checkpoints = BTreeMap<Partition, Checkpoint>;
pub type Offsets = BTreeMap<Partition, Offset>;

/// The source topics.
#[async_trait]
pub trait Log: Send + Sync {
    /// The topics that exist, kept up to date.
    fn topics(&self) -> watch::Receiver<Topics>;

    /// What the partitions hold right now.
    async fn extents(&self, partitions: &[Partition]) -> Result<BTreeMap<Partition, Extent>, Failure>;

    /// Starts to read. It joins no group.
    fn read(&self, from: &Offsets, queues: Queues) -> Result<Box<dyn Reader>, Failure>;
}

/// Where a reader keeps what it has fetched ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queues {
    /// Pausing a partition throws its records away, to be fetched again up to a second after it is resumed.
    Shared,
    /// That takes more memory, but pausing costs nothing.
    PerPartition,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topics(pub BTreeMap<Arc<str>, Topic>);

impl Topics {
    pub fn partitions(&self) -> Vec<Partition> {
        let of_topic = |(name, topic): (&Arc<str>, &Topic)| {
            (0..).take(topic.partitions).map(|number| Partition::new(name.clone(), number)).collect::<Vec<_>>()
        };
        self.0.iter().flat_map(of_topic).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    /// Differs when a topic of the same name is made again. Brokers before Kafka 2.8 have none.
    pub id: Option<String>,
    pub partitions: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The oldest offset that is still there.
    pub start: Offset,
    /// The offset after the newest record that may be read.
    pub end: Offset,
    pub topic: Topic,
}

/// Reads partitions in order. It fetches only a bounded amount ahead, so not calling it is back-pressure enough.
#[async_trait]
pub trait Reader: Send {
    /// Waits for a record, then adds those already fetched up to about `bytes`. Dropping the call loses nothing.
    async fn read(&mut self, bytes: usize) -> Result<Vec<Record>, Failure>;

    /// Offsets before which every record has been returned. They pass holes, such as transaction markers.
    fn positions(&self) -> Offsets;

    fn set_paused(&mut self, partition: &Partition, paused: bool) -> Result<(), Failure>;
}

/// One sink's consumer group.
#[async_trait]
pub trait Group: Send + Sync {
    /// Joins the group if need be, and waits for this member's next share. Dropping the call loses nothing.
    async fn assignment(&self) -> Result<Assignment, Failure>;

    async fn committed(&self, partitions: &[Partition]) -> Result<Checkpoints, Failure>;

    async fn commit(&self, checkpoints: Checkpoints) -> Result<(), Failure>;

    async fn past(&self) -> Result<Past, Failure>;

    /// Notes that the group has run, and has offsets in these partitions. Delivery does not depend on the note, so a
    /// failure is only logged.
    async fn remember(&self, partitions: TopicIds);
}

/// For each partition, the id of its topic.
pub type TopicIds = BTreeMap<Partition, Option<String>>;

/// What is noted of a group apart from its offsets, which expire, and which Kafka deletes with their topic.
#[derive(Clone, Debug, Default)]
pub struct Past {
    pub has_run: bool,
    pub partitions: TopicIds,
}

/// Partitions that are this member's until it drops the assignment.
pub struct Assignment {
    pub partitions: Vec<Partition>,
    /// The group wants them back, and waits for the drop.
    pub revoked: CancellationToken,
    /// The group has already given them to someone else. Never set without `revoked`.
    pub lost: CancellationToken,
    /// Tells the group of the drop.
    pub _release: Box<dyn Send + Sync>,
}

/// One sink's dead-letter topic.
#[async_trait]
pub trait Postbox: Send + Sync {
    /// Returns once the letter is durable.
    async fn post(&self, record: &Record, failure: &Failure, attempts: u32) -> Result<(), Failure>;
}
