//! All that a release has stored in Kafka and in a replica, as files.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::{NAME, SINKS};
use crate::real_kafka::continuity::cluster::Cluster;
use crate::support::database::Database;
use crate::support::kafka::{self, Record};
use crate::support::{MAX_WAIT, eventually};

#[derive(Serialize, Deserialize)]
pub struct Stored {
    topics: BTreeMap<String, Topic>,
    pub commits: Vec<Commit>,
    /// As `pg_dump` prints it.
    #[serde(skip)]
    replica: String,
}

#[derive(Serialize, Deserialize)]
struct Topic {
    id: String,
    records: Vec<Text>,
}

#[derive(Serialize, Deserialize)]
struct Text {
    key: String,
    value: String,
    headers: Vec<(String, String)>,
}

#[derive(Serialize, Deserialize)]
pub struct Commit {
    pub sink: String,
    topic: String,
    offset: i64,
    metadata: String,
}

impl Stored {
    pub async fn take(cluster: &Cluster, replica: &Database) -> Self {
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
        let names = ["public.payments", "public.refunds", "dead-letter", "dead-letter.resolved"];
        let names = names.map(|name| format!("{NAME}.{name}"));
        let mut topics = BTreeMap::new();
        for name in &names {
            let records =
                kafka::read_topic_with(&cluster.consumer("test-reader"), name).into_iter().map(|record| Text {
                    key: text(record.key.unwrap()),
                    value: text(record.value.unwrap()),
                    headers: record.headers.into_iter().map(|(name, value)| (name, text(value))).collect(),
                });
            topics.insert(name.clone(), Topic { id: cluster.topic_id(name).await, records: records.collect() });
        }
        let mut commits = Vec::new();
        for sink in SINKS {
            let mut list = TopicPartitionList::new();
            for name in &names {
                list.add_partition(name, 0);
            }
            for element in
                cluster.consumer(&format!("{NAME}.{sink}")).committed_offsets(list, MAX_WAIT).unwrap().elements()
            {
                if let Offset::Offset(offset) = element.offset() {
                    let (topic, metadata) = (element.topic().into(), element.metadata().into());
                    commits.push(Commit { sink: sink.into(), topic, offset, metadata });
                }
            }
        }
        let dump = Command::new("pg_dump").args(["--inserts", "--no-owner", &replica.url]).output().unwrap();
        assert!(dump.status.success());
        let dump = text(dump.stdout);
        // Comments, and commands that only psql knows.
        let statements = dump.lines().filter(|line| !line.is_empty() && !line.starts_with(['\\', '-']));
        let replica = statements.flat_map(|line| [line, "\n"]).collect();
        Self { topics, commits, replica }
    }

    pub fn save(&self, folder: &Path) {
        fs::create_dir_all(folder).unwrap();
        fs::write(folder.join("kafka.json"), serde_json::to_string_pretty(self).unwrap() + "\n").unwrap();
        fs::write(folder.join("replica.sql"), &self.replica).unwrap();
    }

    pub fn load(folder: &Path) -> Self {
        let read = |name| fs::read_to_string(folder.join(name)).unwrap();
        Self { replica: read("replica.sql"), ..serde_json::from_str(&read("kafka.json")).unwrap() }
    }

    /// Kafka chooses a topic's id, so the recorded ids are replaced. Nothing else is.
    pub async fn restore(&self, cluster: &Cluster, replica: &Database) {
        let mut ids = Vec::new();
        for (name, topic) in &self.topics {
            cluster.create_topic(name, &[0], &[]).await;
            ids.push((&topic.id, cluster.topic_id(name).await));
        }
        let renew = |text: &str| ids.iter().fold(text.to_owned(), |text, (then, now)| text.replace(*then, now));
        for name in self.topics.keys() {
            let renewed = |record: Record| {
                let value = record.value.as_deref().map(|value| renew(str::from_utf8(value).unwrap()).into_bytes());
                Record { value, ..record }
            };
            cluster.produce(&Vec::from_iter(self.records(name).into_iter().map(renewed))).await;
        }
        for Commit { sink, topic, offset, metadata } in &self.commits {
            let mut list = TopicPartitionList::new();
            let mut element = list.add_partition(topic, 0);
            element.set_offset(Offset::Offset(*offset)).unwrap();
            element.set_metadata(renew(metadata));
            let consumer = cluster.consumer(&format!("{NAME}.{sink}"));
            eventually("the offset is committed", async || consumer.commit(&list, CommitMode::Sync).is_ok()).await;
        }
        replica.sql(&renew(&self.replica)).await;
    }

    pub fn records(&self, topic: &str) -> Vec<Record> {
        let record = |text: &Text| Record {
            topic: topic.into(),
            partition: 0,
            key: Some(text.key.clone().into()),
            value: Some(text.value.clone().into()),
            headers: text.headers.iter().map(|(name, value)| (name.clone(), value.clone().into())).collect(),
        };
        self.topics[topic].records.iter().map(record).collect()
    }
}
