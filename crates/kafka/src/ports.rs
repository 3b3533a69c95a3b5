//! A cluster as the engine sees it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use deltafan_core::{Failure, Offset, Partition};
use deltafan_engine::ports::{
    Audit, Checkpoints, CommittedOffsets, Extent, Kafka, Log, NewTopic, Offsets, Positions, Prefetch, Producer, Ranges,
    Reader, Records, Topics, Truncations,
};
use tokio::sync::watch;

use super::producer::DurableProducer;
use super::reader::PartitionReader;
use super::{Cluster, GroupMember};

/// The source topics, as one sink reads them.
pub struct SourceLog {
    pub cluster: Arc<Cluster>,
    pub topics: watch::Receiver<Topics>,
    pub group: String,
}

#[async_trait]
impl Log for SourceLog {
    fn topics(&self) -> watch::Receiver<Topics> {
        let mut topics = self.topics.clone();
        topics.mark_unchanged();
        topics
    }

    async fn extents(&self, partitions: &[Partition]) -> Result<BTreeMap<Partition, Extent>, Failure> {
        self.cluster.extents(partitions).await
    }

    fn read(&self, from: Positions, queues: Prefetch) -> Result<Box<dyn Reader>, Failure> {
        Ok(Box::new(PartitionReader::new(&self.cluster.settings, &self.group, from, queues)?))
    }

    async fn truncations(&self, positions: Positions) -> Result<Truncations, Failure> {
        self.cluster.truncations(positions).await
    }

    async fn audit(&self, partition: &Partition, hole: Range<Offset>) -> Result<Audit, Failure> {
        self.cluster.audit(partition, hole).await
    }

    async fn count(&self, partition: &Partition, offsets: Range<Offset>) -> Result<i64, Failure> {
        let (mut records, mut count) = (self.cluster.records(&self.group, [(partition.clone(), offsets)].into())?, 0);
        while records.next().await?.is_some() {
            count += 1;
        }
        Ok(count)
    }
}

#[async_trait]
impl Kafka for Cluster {
    async fn topic_names(&self) -> Result<Vec<String>, Failure> {
        self.topic_names().await
    }

    async fn describe(&self, names: Vec<String>) -> Result<Topics, Failure> {
        self.describe(names).await
    }

    async fn extents(&self, partitions: &[Partition]) -> Result<BTreeMap<Partition, Extent>, Failure> {
        self.extents(partitions).await
    }

    fn records(&self, group: &str, ranges: Ranges) -> Result<Box<dyn Records>, Failure> {
        self.records(group, ranges)
    }

    async fn has_members(&self, group: &str) -> Result<bool, Failure> {
        Ok(!self.members(group).await?.is_empty())
    }

    fn offsets_of(&self, group: &str) -> Result<Box<dyn CommittedOffsets>, Failure> {
        Ok(Box::new(GroupMember::new(self, group)?))
    }

    async fn create_if_missing(&self, topic: &NewTopic<'_>) -> Result<(), Failure> {
        self.ensure(topic).await
    }

    async fn delete_before(&self, offsets: &Offsets) -> Result<(), Failure> {
        self.delete_before(offsets).await
    }

    fn producer(&self) -> Box<dyn Producer> {
        Box::new(DurableProducer::new(self))
    }
}

#[async_trait]
impl CommittedOffsets for GroupMember {
    async fn committed(&self, partitions: &[Partition]) -> Result<Checkpoints, Failure> {
        self.committed(partitions).await
    }
}
