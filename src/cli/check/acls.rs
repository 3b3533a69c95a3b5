//! The rights that a pipeline needs on a cluster with an authorizer.

use std::collections::BTreeSet;

use deltafan_engine::Subscription;
use serde::Serialize;

use crate::config::{Config, SinkConfig};
use crate::sink_group::SinkGroup;

#[derive(Serialize)]
pub struct Acl {
    pub resource: &'static str,
    pub name: String,
    /// Those after a semicolon are not always needed.
    pub operations: &'static str,
}

pub fn acls(config: &Config, sinks: &[&SinkConfig]) -> Vec<Acl> {
    let topic = |name: String, operations| Acl { resource: "topic", name, operations };
    let Subscription { patterns, implied, .. } = &config.subscription;
    let sources =
        patterns.iter().map(ToString::to_string).chain(implied.iter().filter(|name| !patterns.matches(name)).cloned());
    let sources = sources.map(|name| {
        topic(
            name,
            "Describe, Read; optionally DescribeConfigs, for the retention metric and to spot compaction cheaply",
        )
    });
    let own: BTreeSet<_> = sinks
        .iter()
        .flat_map(|sink| sink.own_topics().into_iter().chain(SinkGroup::copy_topic(config, sink)))
        .collect();
    let own = own.into_iter().map(|name| match sinks.iter().any(|sink| sink.letter_topic == name) {
        true => topic(name, "Describe, Read, Write; Create unless it exists; Delete for `deltafan dead-letters purge`"),
        false => topic(name, "Describe, Read, Write; Create unless it exists"),
    });
    let log = config.log.topic.clone().map(|name| topic(name, "Describe, Write; Create unless it exists"));
    let groups =
        sinks.iter().map(|sink| Acl { resource: "group", name: sink.group.clone(), operations: "Describe, Read" });
    let signalling = config.connector.signal_topics("").into_iter().flat_map(|topics| {
        [
            topic(topics.notifications.into(), "Describe, Read"),
            topic(topics.signals.into(), "for `deltafan backfill`: Describe, Write; Create unless it exists"),
        ]
    });
    sources.chain(own).chain(log).chain(signalling).chain(groups).collect()
}
