//! Tries the topics that the pipeline writes.

use std::collections::BTreeSet;
use std::time::Duration;

use deltafan_core::{Failure, Finding, Severity};
use deltafan_engine::dead_letter::{LETTER_OVERHEAD_BYTES, StateTopic, letter_topic};
use deltafan_engine::ports::{NewTopic, Topics};
use deltafan_kafka::{Cluster, TopicLimits, log_topic};

use crate::config::{Config, SinkConfig};
use crate::sink_group::SinkGroup;

pub async fn check(cluster: &Cluster, config: &Config, sinks: &[&SinkConfig], sources: &Topics) -> Vec<Finding> {
    let limits = cluster.limits(&Vec::from_iter(sources.0.keys().map(|name| &**name))).await;
    let largest = limits.iter().filter_map(|(name, limits)| Some((limits.record_bytes?, name.as_str()))).max();
    let mut findings = Vec::new();
    for name in sinks.iter().map(|sink| &sink.letter_topic).collect::<BTreeSet<_>>() {
        let (finding, limits) = own_topic(cluster, letter_topic(name), Severity::Error).await;
        findings.push(finding);
        findings.extend(too_small(name, limits, largest).into_iter().chain(expiring(name, limits)));
        findings.push(own_topic(cluster, StateTopic::topic(&StateTopic::name_beside(name)), Severity::Warning).await.0);
    }
    if let Some(name) = sinks.iter().find_map(|sink| SinkGroup::copy_topic(config, sink)) {
        let (finding, _) = own_topic(cluster, StateTopic::topic(&name), Severity::Warning).await;
        let message = format!("{}; it keeps what the groups have read if dead_letter.topic changes", finding.message);
        findings.push(Finding { message, ..finding });
    }
    if let Some(name) = &config.log.topic {
        findings.push(own_topic(cluster, log_topic(name), Severity::Warning).await.0);
    }
    findings
}

/// Whether a topic exists or can be made, and with which limits. `severity` is that of having to do without it.
async fn own_topic(cluster: &Cluster, topic: NewTopic<'_>, severity: Severity) -> (Finding, TopicLimits) {
    let name = topic.name;
    let found = async {
        if !cluster.exists(name).await? {
            return Ok((Finding::ok(format!("the topic {name} will be created")), cluster.try_out(&topic).await?));
        }
        let finding = match cluster.is_unreplicated(name).await? {
            false => Finding::ok(format!("the topic {name} exists")),
            true => Finding::warning(
                format!("the topic {name} has one replica, so the loss of one broker loses its records"),
                "raise its replication factor with kafka-reassign-partitions; with 3, set min.insync.replicas=2",
            ),
        };
        Ok((finding, cluster.limits(&[name]).await.remove(name).unwrap_or_default()))
    };
    found.await.unwrap_or_else(|failure: Failure| (Finding { severity, ..failure.into() }, TopicLimits::default()))
}

fn too_small(letters: &str, limits: TopicLimits, largest_source: Option<(usize, &str)>) -> Option<Finding> {
    let (room, (record, source)) = (limits.record_bytes?, largest_source?);
    let needed = record + LETTER_OVERHEAD_BYTES;
    (room < needed).then(|| {
        Finding::warning(
            format!(
                "a record of {source} may have {record} bytes, but {letters} takes only {room} with a letter's headers, \
                 so such a record could not become a dead letter, and would block its sink"
            ),
            format!("raise max.message.bytes of {letters} to {needed}, or lower that of {source} to {}", room.saturating_sub(LETTER_OVERHEAD_BYTES)),
        )
    })
}

fn expiring(letters: &str, limits: TopicLimits) -> Option<Finding> {
    let retention = limits.retention.filter(|retention| *retention != Duration::MAX)?;
    Some(Finding::warning(
        format!("{letters} keeps a dead letter for only {} hours", retention.as_secs() / 3_600),
        "set its retention.ms=-1; if the cluster does not allow that, replay or discard letters in time",
    ))
}
