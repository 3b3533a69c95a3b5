//! Which topics a pipeline reads.

use std::collections::BTreeSet;

use deltafan_core::{Failure, Finding};

use crate::nearest;
use crate::pattern::{Pattern, Patterns};
use crate::ports::{Kafka, Topics};

#[derive(Clone, Debug, Default)]
pub struct Subscription {
    pub patterns: Patterns,
    /// Transaction topics that are read without the user having named them.
    pub implied: BTreeSet<String>,
    /// The topics that no wildcard stands for: those that the pipeline writes, and the connector's notifications.
    pub own: BTreeSet<String>,
}

/// Kafka's own topics, whose records are never changes.
const INTERNAL: [&str; 3] = ["__consumer_offsets", "__transaction_state", "__share_group_state"];

impl Subscription {
    pub async fn resolve(&self, kafka: &dyn Kafka) -> Result<Topics, Failure> {
        let mut names: Vec<_> = self.patterns.iter().filter_map(Pattern::literal).map(str::to_owned).collect();
        names.extend(self.implied.iter().cloned());
        if self.patterns.iter().any(|pattern| pattern.literal().is_none()) {
            let wanted = |name: &String| {
                self.patterns.matches(name) && !self.own.contains(name) && !INTERNAL.contains(&name.as_str())
            };
            names.extend(kafka.topic_names().await?.into_iter().filter(wanted));
        }
        kafka.describe(names).await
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
