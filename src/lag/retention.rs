//! How near a lag is to the age at which Kafka deletes records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use deltafan_engine::ports::Topics;
use deltafan_kafka::Cluster;

use super::{Lag, LagAmount, LagSnapshot};

/// How soon a changed retention is noticed.
const KEEP: Duration = Duration::from_secs(60);

pub struct Retentions {
    cluster: Arc<Cluster>,
    by_topic: BTreeMap<String, Duration>,
    read: Option<(Instant, Topics)>,
}

impl Retentions {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, by_topic: BTreeMap::new(), read: None }
    }

    /// By sink, the greatest share of a topic's retention that its lag there has used up. A sink that lags in a topic
    /// whose retention may not be read has none, and one that has missed records has at least 1.
    pub async fn used(&mut self, snapshot: &LagSnapshot) -> BTreeMap<String, f64> {
        if self.read.as_ref().is_none_or(|(at, topics)| at.elapsed() > KEEP || *topics != snapshot.topics) {
            let names: Vec<_> = snapshot.topics.0.keys().map(|name| &**name).collect();
            if let Ok(retentions) = self.cluster.retentions(&names).await {
                self.by_topic = retentions;
            }
            self.read = Some((Instant::now(), snapshot.topics.clone()));
        }
        snapshot.lags.iter().filter_map(|(name, lag)| Some((name.clone(), self.used_by(lag)?))).collect()
    }

    fn used_by(&self, lag: &Lag) -> Option<f64> {
        let share = |most: f64, (topic, behind): (&String, &LagAmount)| {
            let retention = Duration::max(*self.by_topic.get(topic)?, Duration::from_millis(1));
            Some(most.max(Duration::from_secs(behind.seconds).div_duration_f64(retention)))
        };
        let used = lag.topics.iter().try_fold(0.0, share);
        if lag.gap.is_some() { Some(used.unwrap_or_default().max(1.0)) } else { used }
    }
}
