//! Keeps track of which topics a pipeline reads.
//!
//! librdkafka's own pattern subscriptions could not leave out the pipeline's own topics, nor say what they miss.

use std::sync::Arc;

use deltafan_core::{Failure, Finding};
use deltafan_engine::Subscription;
use deltafan_engine::ports::Topics;
use tokio::sync::watch;
use tracing::{info, warn};

use super::Cluster;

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

    /// Takes on the topics that new sinks imply or write. Those of sinks that are gone stay, so that the others need no
    /// rebalance.
    pub fn extend(&mut self, other: &Subscription) {
        self.subscription.implied.extend(other.implied.iter().cloned());
        self.subscription.own.extend(other.own.iter().cloned());
    }

    /// Looks at the cluster again, and logs what is news.
    pub async fn refresh(&mut self) -> Result<(), Failure> {
        let topics = self.subscription.resolve(&*self.cluster).await?;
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
