//! Tries the cluster, the topics and the sinks' positions in them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use deltafan_core::{Change, Class, Destination, Failure, Finding, Offset, Partition, Record, Severity};
use deltafan_debezium::{Decoded, Decoder};
use deltafan_engine::dead_letter::{StateTopic, letter_topic};
use deltafan_engine::delivery::{
    Progress, Start, check_beginning, check_checkpoint, is_from_ignored_topic, overtaken, scattered, truncated,
    under_former_leaders,
};
use deltafan_engine::ports::{Checkpoints, Extent, Group, NewTopic, Topics};
use deltafan_kafka::{Cluster, log_topic};

use crate::config::SinkConfig;
use crate::factory::Factory;
use crate::sink_group::SinkGroup;

/// How many of each partition's newest records are decoded.
const SAMPLE: i64 = 5;

/// It stops at a failure that makes the later checks pointless.
pub async fn check(
    factory: &Factory,
    sinks: &[&SinkConfig],
    findings: &mut Vec<Finding>,
    changes: &mut Vec<(Record, Change)>,
) -> Result<(), Failure> {
    let config = &factory.config;
    let cluster = Arc::new(Cluster::new(&config.kafka)?);
    let all_names = cluster.topic_names().await?;
    findings.push(Finding::ok(format!("connected to {}", config.kafka.brokers.join(", "))));

    let topics = config.subscription.resolve(&*cluster).await?;
    // While it runs, the pipeline waits for a missing topic. Here someone is asking whether all is in place.
    let unmatched = config.subscription.unmatched(&topics, &all_names);
    findings.extend(unmatched.into_iter().map(|finding| Finding { severity: Severity::Error, ..finding }));

    for name in sinks.iter().map(|sink| &sink.letter_topic).collect::<BTreeSet<_>>() {
        findings.push(check_own_topic(&cluster, letter_topic(name), Severity::Error).await);
        findings.push(
            check_own_topic(&cluster, StateTopic::topic(&StateTopic::name_beside(name)), Severity::Warning).await,
        );
    }
    if let Some(name) = sinks.iter().find_map(|sink| SinkGroup::copy_topic(config, sink)) {
        let finding = check_own_topic(&cluster, StateTopic::topic(&name), Severity::Warning).await;
        let message = format!("{}; it keeps what the groups have read if dead_letter.topic changes", finding.message);
        findings.push(Finding { message, ..finding });
    }
    if let Some(name) = &config.log.topic {
        findings.push(check_own_topic(&cluster, log_topic(name), Severity::Warning).await);
    }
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
    sample(factory, (&cluster, group), &topics, extents, findings, changes).await
}

/// Whether a topic that the pipeline writes exists or can be made. `severity` is that of having to do without it.
async fn check_own_topic(cluster: &Cluster, topic: NewTopic<'_>, severity: Severity) -> Finding {
    match cluster.ensure(&topic, true).await {
        Ok(true) => match cluster.is_unreplicated(topic.name).await {
            Ok(false) => Finding::ok(format!("the topic {} exists", topic.name)),
            Ok(true) => Finding::warning(
                format!("the topic {} has one replica, so the loss of one broker loses its records", topic.name),
                "raise its replication factor with kafka-reassign-partitions; with 3, set min.insync.replicas=2",
            ),
            Err(failure) => Finding { severity, ..failure.into() },
        },
        Ok(false) => Finding::ok(format!("the topic {} will be created", topic.name)),
        Err(failure) => Finding { severity, ..failure.into() },
    }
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

/// Decodes each partition's newest records, and keeps the newest change of each table shape.
async fn sample(
    factory: &Factory,
    (cluster, group): (&Cluster, &str),
    topics: &Topics,
    extents: BTreeMap<Partition, Extent>,
    findings: &mut Vec<Finding>,
    changes: &mut Vec<(Record, Change)>,
) -> Result<(), Failure> {
    let newest = |(partition, Extent { start, end, .. })| (partition, start.max(Offset(end.0 - SAMPLE))..end);
    let (mut decoder, mut undecodable) = (Decoder::new(&factory.decoding), BTreeMap::new());
    let mut records = cluster.records(group, extents.into_iter().map(newest).collect())?;
    while let Some(record) = records.next().await? {
        match decoder.decode(&record, &mut false).await {
            Ok(Decoded::Change(change)) => match changes.iter_mut().find(|(_, known)| known.table == change.table) {
                Some(known) if known.1.source.committed_at > change.source.committed_at => {}
                Some(known) => *known = (record, change),
                None => changes.push((record, change)),
            },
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
    if factory.config.sinks.iter().any(|sink| sink.policy.transactions.is_none()) {
        findings.extend(changes.iter().filter_map(hazard));
    }
    Ok(())
}
