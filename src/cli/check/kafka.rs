//! Tries the cluster, the topics and the sinks' positions in them.

use std::collections::{BTreeMap, BTreeSet};

use deltafan_core::{Change, Class, Destination, Failure, Finding, Offset, Partition, Severity};

use crate::config::{Config, SinkConfig};
use crate::dead_letter::{Journal, letter_topic};
use crate::debezium::{Decoded, Decoder};
use crate::delivery::ports::{Extent, Topics};
use crate::delivery::{check_checkpoint, scattered};
use crate::kafka::{Cluster, Member, NewTopic, log_topic};
use crate::record::Record;

/// How many of each partition's newest records are decoded.
const SAMPLE: i64 = 5;

/// It stops at a failure that makes the later checks pointless.
pub async fn check(
    config: &Config,
    sinks: &[&SinkConfig],
    findings: &mut Vec<Finding>,
    changes: &mut Vec<(Record, Change)>,
) -> Result<(), Failure> {
    let cluster = Cluster::new(&config.kafka)?;
    let all_names = cluster.topic_names().await?;
    findings.push(Finding::ok(format!("connected to {}", config.kafka.brokers.join(", "))));

    let topics = config.subscription.resolve(&cluster).await?;
    // While it runs, the pipeline waits for a missing topic. Here someone is asking whether all is in place.
    let unmatched = config.subscription.unmatched(&topics, &all_names);
    findings.extend(unmatched.into_iter().map(|finding| Finding { severity: Severity::Error, ..finding }));

    for name in sinks.iter().map(|sink| &sink.letter_topic).collect::<BTreeSet<_>>() {
        findings.push(check_own_topic(&cluster, letter_topic(name), Severity::Error).await);
        findings.push(check_own_topic(&cluster, Journal::topic(&Journal::name_beside(name)), Severity::Warning).await);
    }
    if let Some(name) = &config.log.topic {
        findings.push(check_own_topic(&cluster, log_topic(name), Severity::Warning).await);
    }
    let extents = cluster.extents(&topics.partitions()).await?;
    for sink in sinks {
        if let Err(failure) = check_position(&cluster, sink, &extents).await {
            findings.push(Finding { message: format!("sink {}: {}", sink.name, failure.message), ..failure.into() });
        }
    }
    if let Some(names) = sinks.iter().find_map(|sink| sink.policy.transactions.as_ref()) {
        findings.push(names.check(&config.decoding, &topics));
    }
    let group = sinks.first().map_or(config.name.as_str(), |sink| &sink.group);
    sample(config, (&cluster, group), &topics, extents, findings, changes).await
}

/// Whether a topic that the pipeline writes exists or can be made. `severity` is that of having to do without it.
async fn check_own_topic(cluster: &Cluster, topic: NewTopic<'_>, severity: Severity) -> Finding {
    match cluster.ensure(&topic, true).await {
        Ok(true) => Finding::ok(format!("the topic {} exists", topic.name)),
        Ok(false) => Finding::ok(format!("the topic {} will be created", topic.name)),
        Err(failure) => Finding { severity, ..failure.into() },
    }
}

/// Whether the sink's group can be read, and the sink can go on from where it stands.
async fn check_position(
    cluster: &Cluster,
    sink: &SinkConfig,
    extents: &BTreeMap<Partition, Extent>,
) -> Result<(), Failure> {
    let committed = Member::new(cluster, &sink.group)?.committed(&extents.keys().cloned().collect::<Vec<_>>()).await?;
    let stored = match sink.destination() {
        // A replica that cannot be reached is reported by its own check.
        Ok(Destination::Replica(replica)) => replica.checkpoints().await.unwrap_or_default(),
        _ => committed,
    };
    for (partition, extent) in extents {
        if let Some(checkpoint) = stored.get(partition) {
            check_checkpoint(&sink.name, partition, checkpoint, extent)?;
        }
    }
    Ok(())
}

/// Decodes each partition's newest records, and keeps a change of each table shape.
async fn sample(
    config: &Config,
    (cluster, group): (&Cluster, &str),
    topics: &Topics,
    extents: BTreeMap<Partition, Extent>,
    findings: &mut Vec<Finding>,
    changes: &mut Vec<(Record, Change)>,
) -> Result<(), Failure> {
    let newest = |(partition, Extent { start, end, .. })| (partition, start.max(Offset(end.0 - SAMPLE))..end);
    let (mut decoder, mut undecodable) = (Decoder::new(&config.decoding), BTreeMap::new());
    let mut records = cluster.records(group, extents.into_iter().map(newest).collect())?;
    while let Some(record) = records.next().await? {
        match decoder.decode(&record, &mut false).await {
            Ok(Decoded::Change(change)) if changes.iter().all(|(_, known)| known.table != change.table) => {
                changes.push((record, change))
            }
            Ok(_) => {}
            Err(failure) if failure.class != Class::Rejected => return Err(failure),
            Err(failure) => drop(undecodable.insert(record.origin.partition.topic.clone(), (record.origin, failure))),
        }
    }
    findings.extend(topics.0.iter().map(|(name, topic)| match undecodable.remove(name) {
        None => Finding::ok(format!("the topic {name} can be read (partitions: {})", topic.partitions)),
        Some((at, failure)) => {
            Finding { severity: Severity::Warning, message: format!("{at}: {}", failure.message), fix: failure.fix }
        }
    }));
    let hazard = |(_, change): &(Record, Change)| scattered(change, topics.0.get(&change.origin.partition.topic)?);
    if config.sinks.iter().any(|sink| sink.policy.transactions.is_none()) {
        findings.extend(changes.iter().filter_map(hazard));
    }
    Ok(())
}
