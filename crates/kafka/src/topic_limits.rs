//! How large a record topics take, how long they keep it, and whether they are compacted.

use std::collections::BTreeMap;
use std::time::Duration;

use deltafan_core::Failure;
use rdkafka::admin::{AdminOptions, ConfigResource, OwnedResourceSpecifier, ResourceSpecifier};

use super::Cluster;
use super::client::TIMEOUT;

/// As far as they are known.
#[derive(Clone, Copy, Debug, Default)]
pub struct TopicLimits {
    pub record_bytes: Option<usize>,
    /// `Duration::MAX` if records are kept for good.
    pub retention: Option<Duration>,
}

impl TopicLimits {
    pub(super) fn new<'a>(setting: impl Fn(&str) -> Option<&'a str>) -> Self {
        Self {
            record_bytes: setting("max.message.bytes").and_then(|it| it.parse().ok()),
            retention: retention(setting),
        }
    }
}

impl Cluster {
    /// A topic whose settings cannot be read is left out.
    pub async fn limits(&self, topics: &[&str]) -> BTreeMap<String, TopicLimits> {
        let limits = |resource: &ConfigResource| Some(TopicLimits::new(|key| resource.get(key)?.value.as_deref()));
        self.settings_of(topics, limits).await.unwrap_or_default()
    }

    /// The age at which a record may be gone, which is `Duration::MAX` if never. A topic whose settings we may not
    /// read is left out.
    pub async fn retentions(&self, topics: &[&str]) -> Result<BTreeMap<String, Duration>, Failure> {
        self.settings_of(topics, |resource| retention(|key| resource.get(key)?.value.as_deref())).await
    }

    /// Whether a topic is compacted. One whose settings cannot be read is left out: not every cluster tells them.
    pub async fn compaction(&self, topics: &[&str]) -> BTreeMap<String, bool> {
        let is_compacted =
            |resource: &ConfigResource| Some(resource.get("cleanup.policy")?.value.as_ref()?.contains("compact"));
        self.settings_of(topics, is_compacted).await.unwrap_or_default()
    }

    async fn settings_of<T>(
        &self,
        topics: &[&str],
        read: impl Fn(&ConfigResource) -> Option<T>,
    ) -> Result<BTreeMap<String, T>, Failure> {
        const DOING: &str = "read the topics' settings";
        if topics.is_empty() || self.is_built_in().await {
            return Ok(BTreeMap::new());
        }
        let (admin, options) = (self.admin(DOING)?, AdminOptions::new().request_timeout(Some(TIMEOUT)));
        let wanted: Vec<_> = topics.iter().map(|name| ResourceSpecifier::Topic(name)).collect();
        let described =
            admin.describe_configs(&wanted, &options).await.map_err(|error| self.settings.failure(&error, DOING))?;
        let settings = described.into_iter().flatten().filter_map(|resource| {
            let OwnedResourceSpecifier::Topic(name) = &resource.specifier else { return None };
            Some((name.clone(), read(&resource)?))
        });
        Ok(settings.collect())
    }
}

fn retention<'a>(setting: impl Fn(&str) -> Option<&'a str>) -> Option<Duration> {
    let limit = |policy: &str| {
        // Compaction keeps each row's last record, but a deleted row's tombstone only for a while.
        let key = if policy.trim() == "compact" { "delete.retention.ms" } else { "retention.ms" };
        Some(u64::try_from(setting(key)?.parse::<i64>().ok()?).map_or(Duration::MAX, Duration::from_millis))
    };
    setting("cleanup.policy")?.split(',').filter_map(limit).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortest_limit_that_applies_counts() {
        for (policy, retention_ms, expected) in [
            ("delete", "5000", Duration::from_secs(5)),
            ("delete", "-1", Duration::MAX),
            ("compact", "1000", Duration::from_secs(2)),
            ("compact,delete", "1000", Duration::from_secs(1)),
            ("compact, delete", "-1", Duration::from_secs(2)),
        ] {
            let settings =
                [("cleanup.policy", policy), ("retention.ms", retention_ms), ("delete.retention.ms", "2000")];
            let settings = BTreeMap::from(settings);
            assert_eq!(retention(|key| settings.get(key).copied()), Some(expected), "{policy} {retention_ms}");
        }
        assert_eq!(retention(|_| None), None);
    }
}
