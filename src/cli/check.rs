//! `deltafan check`.

use std::collections::{BTreeMap, BTreeSet};

use deltafan_core::{Change, Class, Destination, Failure, Finding, Offset, Partition, Severity};
use futures_util::future::join_all;
use serde::Serialize;

use super::{Error, Global, say, say_json};
use crate::config::{Config, SinkConfig};
use crate::dead_letter::{Journal, letter_topic};
use crate::debezium::{Decoded, Decoder};
use crate::delivery::ports::{Extent, Topics};
use crate::delivery::{Progress, check_continuity, scattered, unstamped};
use crate::kafka::{Cluster, Member, Subscription};
use crate::record::Record;

/// How many of each partition's newest records are decoded.
const SAMPLE: i64 = 5;

#[derive(clap::Args)]
pub struct Args {
    /// Check only this sink; may be repeated
    #[arg(long = "sink", value_name = "NAME")]
    sinks: Vec<String>,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    kafka: Vec<Finding>,
    sinks: BTreeMap<String, Vec<Finding>>,
    acls: Vec<Acl>,
}

#[derive(Serialize)]
struct Acl {
    resource: &'static str,
    name: String,
    operations: &'static str,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let (_, config) = global.load()?;
    let sinks = config.select(&args.sinks)?;
    let destinations = sinks.iter().map(|sink| sink.destination()).collect::<Result<Vec<_>, _>>()?;

    let (mut kafka, mut changes) = (Vec::new(), Vec::new());
    if let Err(failure) = check_kafka(&config, &sinks, &mut kafka, &mut changes).await {
        kafka.push(failure.into());
    }
    let checks =
        sinks.iter().zip(&destinations).map(|(sink, destination)| check_sink(&config, sink, destination, &changes));
    let by_sink: BTreeMap<_, _> = sinks.iter().map(|sink| sink.name.clone()).zip(join_all(checks).await).collect();

    let errors =
        kafka.iter().chain(by_sink.values().flatten()).filter(|finding| finding.severity == Severity::Error).count();
    let report = Report { ok: errors == 0, kafka, sinks: by_sink, acls: acls(&config, &sinks) };
    let printed = if global.json { say_json(&report) } else { print(&report) };
    match errors {
        0 => printed,
        1 => Err(Error::Failed("1 problem would keep changes from flowing".into())),
        _ => Err(Error::Failed(format!("{errors} problems would keep changes from flowing"))),
    }
}

/// It stops at a failure that makes the later checks pointless.
async fn check_kafka(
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
        let journal = Journal::name_beside(name);
        for (topic, severity) in [(letter_topic(name), Severity::Error), (Journal::topic(&journal), Severity::Warning)]
        {
            findings.push(match cluster.ensure(&topic, true).await {
                Ok(true) => Finding::ok(format!("the topic {} exists", topic.name)),
                Ok(false) => Finding::ok(format!("the topic {} will be created", topic.name)),
                Err(failure) => Finding { severity, ..failure.into() },
            });
        }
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
            check_continuity(&sink.name, partition, &Progress::open(partition, checkpoint, &extent.topic)?, extent)?;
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

async fn check_sink(
    config: &Config,
    sink: &SinkConfig,
    destination: &Destination,
    sample: &[(Record, Change)],
) -> Vec<Finding> {
    // A replica gives the types of values that have no schema, so each sink decodes for itself.
    let (mut decoder, mut changes, mut problems) =
        (Decoder::for_sink(&config.decoding, destination), Vec::new(), Vec::new());
    decoder.read_stamps(sink.policy.transactions.is_some());
    for (record, untyped) in sample {
        match decoder.decode(record, &mut false).await {
            Ok(Decoded::Change(change)) => {
                // The sample may be older than the connector's present settings.
                if sink.policy.transactions.is_some()
                    && let Some(failure) = unstamped(&change).filter(|_| decoder.take_stamp().is_none())
                {
                    problems.push(Finding { severity: Severity::Warning, ..failure.into() });
                }
                changes.push(change);
            }
            Err(failure) if failure.class == Class::Blocked && sink.selection.wants(untyped) => {
                problems.push(failure.into())
            }
            // The sink's own check reports an outage.
            _ => {}
        }
    }
    let (mut tables, of_rules) = sink.selection.check(&sink.name, &changes);
    tables.retain(|table| decoder.require_types(table).map_err(|failure| problems.push(failure.into())).is_ok());
    [destination.sink().check(&tables).await, problems, of_rules].concat()
}

fn acls(config: &Config, sinks: &[&SinkConfig]) -> Vec<Acl> {
    let topic = |name: String, operations| Acl { resource: "topic", name, operations };
    let Subscription { patterns, implied, .. } = &config.subscription;
    let sources =
        patterns.iter().map(ToString::to_string).chain(implied.iter().filter(|name| !patterns.matches(name)).cloned());
    let sources = sources.map(|name| topic(name, "Describe, Read"));
    let own: BTreeSet<_> = sinks.iter().flat_map(|sink| sink.own_topics()).collect();
    let own = own.into_iter().map(|name| topic(name, "Describe, Read, Write; Create unless it exists"));
    let groups =
        sinks.iter().map(|sink| Acl { resource: "group", name: sink.group.clone(), operations: "Describe, Read" });
    sources.chain(own).chain(groups).collect()
}

fn print(report: &Report) -> Result<(), Error> {
    let sinks = report.sinks.iter().map(|(name, findings)| (format!("Sink {name}"), findings));
    for (title, findings) in [("Kafka".to_owned(), &report.kafka)].into_iter().chain(sinks) {
        say(title)?;
        for finding in findings {
            let label = match finding.severity {
                Severity::Ok => "ok",
                Severity::Warning => "warning",
                Severity::Error => "error",
            };
            say(format_args!("  {label:<8}{}", finding.message))?;
            finding.fix.iter().try_for_each(|fix| say(format_args!("  {:<8}fix: {fix}", "")))?;
        }
    }
    say("ACLs that the pipeline needs, if the cluster has an authorizer")?;
    report.acls.iter().try_for_each(|acl| say(format_args!("  {} {}: {}", acl.resource, acl.name, acl.operations)))
}
