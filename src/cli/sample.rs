//! Decodes each topic's newest records, for `check` and `init`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use deltafan_core::{Change, Class, Failure, Finding, Offset, Origin, Partition, Record, Severity, TableId};
use deltafan_debezium::{Decoded, Decoder, Settings};
use deltafan_engine::ports::{Extent, Extents, Topics};
use deltafan_kafka::Cluster;

/// How many of each partition's newest records are decoded.
const NEWEST: i64 = 10;

#[derive(Default)]
pub struct Sample {
    /// One for each topic: its format, or what keeps it from being read.
    pub findings: Vec<Finding>,
    /// The newest change of each table shape.
    pub changes: Vec<(Record, Change)>,
    /// Those of all changes.
    pub records: Vec<Record>,
    pub has_flattened_rows: bool,
}

#[derive(Default)]
struct TopicSample {
    formats: BTreeSet<String>,
    has_records: bool,
    /// One that blocks, or else the newest.
    failure: Option<(Origin, Failure)>,
}

impl Sample {
    /// `group` is named to the brokers, but not joined. A record of a table that is not wanted may be unreadable.
    pub async fn take(
        decoding: &Settings,
        (cluster, group): (&Cluster, &str),
        (topics, extents): (&Topics, Extents),
        is_wanted: impl Fn(&TableId) -> bool,
    ) -> Result<Self, Failure> {
        let newest = |(partition, Extent { start, end, .. })| (partition, start.max(Offset(end.0 - NEWEST))..end);
        let mut records = cluster.records(group, extents.into_iter().map(newest).collect())?;
        let (mut sample, mut decoder) = (Self::default(), Decoder::new(decoding));
        let (mut by_topic, mut flattened) =
            (BTreeMap::<Arc<str>, TopicSample>::new(), HashMap::<Partition, bool>::new());
        while let Some(record) = records.next().await? {
            let topic = by_topic.entry(record.origin.partition.topic.clone()).or_default();
            topic.has_records = true;
            match decoder.decode(&record, flattened.entry(record.origin.partition.clone()).or_default()).await {
                Ok(Decoded::Change(change)) if record.value.is_some() || change.table.is_outbox => {
                    topic.formats.insert(decoder.detected().map_or("outbox events".into(), |it| it.to_string()));
                    sample.has_flattened_rows |= decoder.was_flattened();
                    sample.add(record, change);
                }
                Ok(Decoded::Change(_)) => sample.records.push(record),
                Ok(Decoded::Skip(_)) => {}
                Err(failure) if failure.class == Class::Outage => return Err(failure),
                Err(_) if decoder.table_of(&record).is_some_and(|table| !is_wanted(&table)) => {}
                Err(_) if topic.failure.as_ref().is_some_and(|(_, known)| known.class == Class::Blocked) => {}
                Err(failure) => topic.failure = Some((record.origin, failure)),
            }
        }
        let finding = |(name, topic): (&Arc<str>, _)| by_topic.remove(name).unwrap_or_default().finding(name, topic);
        sample.findings = topics.0.iter().map(|(name, topic)| (name, topic.partitions)).map(finding).collect();
        Ok(sample)
    }

    fn add(&mut self, record: Record, change: Change) {
        self.records.push(record.clone());
        match self.changes.iter_mut().find(|(_, known)| known.table == change.table) {
            Some(known) if known.1.source.committed_at > change.source.committed_at => {}
            Some(known) => *known = (record, change),
            None => self.changes.push((record, change)),
        }
    }
}

impl TopicSample {
    fn finding(self, name: &str, partitions: usize) -> Finding {
        let formats = Vec::from_iter(self.formats).join("; ");
        let Some((at, Failure { class, message, fix, .. })) = self.failure else {
            let found = match formats.as_str() {
                "" if self.has_records => "its newest records are no changes that a sink takes",
                "" => "it is empty, so its format is not known yet",
                formats => formats,
            };
            return Finding::ok(format!("the topic {name} can be read (partitions: {partitions}): {found}"));
        };
        // One bad record among sound ones is a dead letter, and the others flow.
        let severity = if class == Class::Blocked || formats.is_empty() { Severity::Error } else { Severity::Warning };
        Finding { severity, message: format!("{at}: {message}"), fix }
    }
}
