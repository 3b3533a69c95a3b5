//! Keeps track of which topics a pipeline reads.
//!
//! librdkafka's own pattern subscriptions could not leave out the pipeline's own topics, nor say what they miss.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use deltafan_core::{Failure, Finding, Offset, Partition};
use tokio::sync::watch;
use tracing::{info, warn};

use super::Cluster;
use super::reader::PartitionReader;
use crate::config::nearest;
use crate::delivery::ports::{Audit, Extent, Log, Positions, Queues, Reader, Topics, Truncations};
use crate::pattern::{Pattern, Patterns};

#[derive(Clone, Debug, Default)]
pub struct Subscription {
    pub patterns: Patterns,
    /// Transaction topics that are read without the user having named them.
    pub implied: BTreeSet<String>,
    /// The topics that the pipeline writes.
    pub own: BTreeSet<String>,
}

/// Kafka's own topics, whose records are never changes.
const INTERNAL: [&str; 3] = ["__consumer_offsets", "__transaction_state", "__share_group_state"];

impl Subscription {
    pub async fn resolve(&self, cluster: &Cluster) -> Result<Topics, Failure> {
        let mut names: Vec<_> = self.patterns.iter().filter_map(Pattern::literal).map(str::to_owned).collect();
        names.extend(self.implied.iter().cloned());
        if self.patterns.iter().any(|pattern| pattern.literal().is_none()) {
            let wanted = |name: &String| {
                self.patterns.matches(name) && !self.own.contains(name) && !INTERNAL.contains(&name.as_str())
            };
            names.extend(cluster.topic_names().await?.into_iter().filter(wanted));
        }
        cluster.describe(names).await
    }

    /// A warning for each name or wildcard that stands for no topic. `others` are topics to suggest instead.
    pub fn unmatched(&self, topics: &Topics, others: &[String]) -> Vec<Finding> {
        let unmatched = self.patterns.iter().filter(|pattern| !topics.0.keys().any(|name| pattern.matches(name)));
        let finding = |pattern: &Pattern| {
            let message = match pattern.literal() {
                Some(name) => format!("the topic {name} does not exist"),
                None => format!("no topic matches {pattern}"),
            };
            let similar = nearest(pattern.as_str(), others.iter().map(String::as_str));
            let similar = similar.map(|name| format!(" (there is {name})")).unwrap_or_default();
            Finding::warning(
                message,
                format!("check source.topics{similar}, or wait: Debezium makes a topic at its table's first change"),
            )
        };
        unmatched.map(finding).collect()
    }
}

pub struct Catalog {
    cluster: Arc<Cluster>,
    subscription: Subscription,
    topics: watch::Sender<Topics>,
    reported: Vec<Finding>,
}

impl Catalog {
    pub fn new(cluster: Arc<Cluster>, subscription: Subscription) -> Self {
        Self { cluster, subscription, topics: watch::Sender::default(), reported: Vec::new() }
    }

    pub fn topics(&self) -> watch::Receiver<Topics> {
        self.topics.subscribe()
    }

    /// Looks at the cluster again, and logs what is news.
    pub async fn refresh(&mut self) -> Result<(), Failure> {
        let topics = self.subscription.resolve(&self.cluster).await?;
        let unmatched = self.subscription.unmatched(&topics, &[]);
        for finding in unmatched.iter().filter(|finding| !self.reported.contains(finding)) {
            warn!(fix = finding.fix, "{}", finding.message);
        }
        self.reported = unmatched;
        self.topics.send_if_modified(|known| {
            for (name, topic) in topics.0.iter().filter(|(name, _)| !known.0.contains_key(*name)) {
                info!(topic = %name, partitions = topic.partitions, "found a topic");
            }
            for name in known.0.keys().filter(|name| !topics.0.contains_key(*name)) {
                warn!(topic = %name, "a topic was deleted, with whatever had not been read");
            }
            std::mem::replace(known, topics) != *known
        });
        Ok(())
    }
}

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

    fn read(&self, from: Positions, queues: Queues) -> Result<Box<dyn Reader>, Failure> {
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
