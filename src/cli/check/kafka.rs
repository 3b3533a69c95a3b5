//! Tries the cluster, the topics and the sinks' positions in them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use deltafan_core::{Change, Destination, Failure, Finding, Partition, Record, Severity};
use deltafan_debezium::Decoder;
use deltafan_engine::delivery::{
    Progress, Start, check_beginning, check_checkpoint, is_from_ignored_topic, overtaken, scattered, truncated,
    under_former_leaders,
};
use deltafan_engine::ports::{Checkpoints, Extent, Group};
use deltafan_kafka::Cluster;

use super::own_topics;
use crate::cli::sample::Sample;
use crate::config::SinkConfig;
use crate::factory::Factory;
use crate::sink_group::SinkGroup;

/// It stops at a failure that makes the later checks pointless.
pub async fn check(factory: &Factory, sinks: &[&SinkConfig], findings: &mut Vec<Finding>) -> Result<Sample, Failure> {
    let config = &factory.config;
    let cluster = Arc::new(Cluster::new(&config.kafka)?);
    let all_names = cluster.topic_names().await?;
    findings.push(Finding::ok(format!("connected to {}", config.kafka.brokers.join(", "))));

    let topics = config.subscription.resolve(&*cluster).await?;
    // While it runs, the pipeline waits for a missing topic. Here someone is asking whether all is in place.
    let unmatched = config.subscription.unmatched(&topics, &all_names);
    findings.extend(unmatched.into_iter().map(|finding| Finding { severity: Severity::Error, ..finding }));

    findings.extend(own_topics::check(&cluster, config, sinks, &topics).await);
    let extents = cluster.extents(&topics.partitions()).await?;
    for sink in sinks {
        let found =
            check_position(&cluster, (factory, sink), &extents).await.unwrap_or_else(|failure| vec![failure.into()]);
        let of_sink =
            |finding: Finding| Finding { message: format!("sink {}: {}", sink.name, finding.message), ..finding };
        findings.extend(found.into_iter().map(of_sink));
    }
    if let Some(names) = sinks.iter().find_map(|sink| sink.policy.transactions.as_ref()) {
        findings.push(names.check(&factory.decoding, &topics));
    }
    let group = sinks.first().map_or(config.name.as_str(), |sink| &sink.group);
    let selections: Vec<_> = sinks.iter().map(|sink| factory.selection(sink)).collect();
    let is_wanted = |table: &_| selections.iter().any(|selection| selection.wants_table(table));
    let mut sample = Sample::take(&factory.decoding, (&cluster, group), (&topics, extents), is_wanted).await?;
    findings.append(&mut sample.findings);
    let hazard = |(_, change): &(Record, Change)| scattered(change, topics.0.get(&change.origin.partition.topic)?);
    if config.sinks.iter().any(|sink| sink.policy.transactions.is_none()) {
        findings.extend(sample.changes.iter().filter_map(hazard));
    }
    Ok(sample)
}

/// Whether the sink's group can be read, and the sink can go on from where it stands.
async fn check_position(
    cluster: &Arc<Cluster>,
    (factory, sink): (&Factory, &SinkConfig),
    extents: &BTreeMap<Partition, Extent>,
) -> Result<Vec<Finding>, Failure> {
    let group = SinkGroup::unjoined(cluster.clone(), (&factory.config, sink))?;
    let committed = group.committed(&extents.keys().cloned().collect::<Vec<_>>()).await?;
    let mut history = group.read_history().await?;
    let starts_at_ends = sink.policy.start == Start::Latest && committed.is_empty() && !history.has_run;
    let stored = match factory.destination(sink) {
        Ok(Destination::Replica(replica)) => {
            history.partitions.clear();
            match replica.checkpoints().await {
                Ok(stored) if stored.is_empty() && sink.policy.start == Start::Latest => committed,
                Ok(stored) => stored,
                // A replica that cannot be reached is reported by its own check.
                Err(_) => return Ok(Vec::new()),
            }
        }
        _ => committed,
    };
    let mut findings = Vec::new();
    for (partition, extent) in extents {
        match stored.get(partition) {
            Some(checkpoint) => check_checkpoint(&sink.name, partition, checkpoint, extent)?,
            None if starts_at_ends => {}
            None => findings.extend(check_beginning(&sink.name, partition, extent, &history.partitions)?),
        }
    }
    if let Some((partition, from)) = cluster.truncations(under_former_leaders(&stored, extents)).await?.pop_first() {
        return Err(truncated(&sink.name, &partition, from));
    }
    check_compaction(cluster, (factory, sink), &stored, extents).await.map(|()| findings)
}

/// Whether the next records that the sink has to read in its compacted topics are all there.
async fn check_compaction(
    cluster: &Cluster,
    (factory, sink): (&Factory, &SinkConfig),
    stored: &Checkpoints,
    extents: &BTreeMap<Partition, Extent>,
) -> Result<(), Failure> {
    let unread = |(partition, extent): (&Partition, &Extent)| {
        let progress = Progress::open(partition, stored.get(partition)?, &extent.topic).ok()?;
        (progress.offset < extent.end && !progress.expects_holes()).then(|| (partition.clone(), progress.offset))
    };
    let behind: Vec<_> = extents.iter().filter_map(unread).collect();
    let topics: BTreeSet<_> = behind.iter().map(|(partition, _)| &*partition.topic).collect();
    let policies = cluster.compaction(&Vec::from_iter(topics)).await;
    for (partition, at) in behind.iter().filter(|(partition, _)| policies.get(&*partition.topic) == Some(&true)) {
        let Some(removed) = cluster.audit(partition, *at..*at).await?.removed else { continue };
        let rest = extents.get(partition).map(|extent| (partition.clone(), removed.end..extent.end));
        let next = match cluster.records(&sink.group, rest.into_iter().collect())?.next().await? {
            Some(record) => Decoder::new(&factory.decoding).decode(&record, &mut true).await.ok(),
            None => None,
        };
        if !next.is_some_and(|decoded| is_from_ignored_topic(&decoded, &factory.selection(sink))) {
            return Err(overtaken(&sink.name, partition, &removed));
        }
    }
    Ok(())
}
