//! Makes a feed's topics, and appends its records.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::OwnedHeaders;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use tokio::process::Command;

use crate::debezium::{Encoding, Feed, Record};
use crate::stack::{PATIENCE, Stack, output, wait_until};
use crate::workload::{Change, Expected, Op};

pub struct Topics<'a> {
    feed: &'a Feed,
    headers: OwnedHeaders,
    admin: AdminClient<DefaultClientContext>,
    producer: ThreadedProducer<DefaultProducerContext>,
}

/// Leaves the topics as they are if an earlier trial, or a run with `--keep`, has filled them.
pub async fn fill(stack: &Stack, feed: &Feed, expected: &Expected) -> Result<()> {
    let topics = Topics::open(stack, feed, Duration::from_millis(20))?;
    let records = Some((expected.changes + expected.tombstones) as i64);
    if topics.records().ok() == records {
        return Ok(());
    }
    eprintln!("filling the topics of {}", feed.source);
    topics.recreate().await?;
    for change in feed.workload.stream() {
        topics.append(&change).await?;
    }
    if let Some(topic) = feed.transaction_topic() {
        topics.fill_with_boundaries(&topic).await?;
    }
    topics.producer.flush(PATIENCE)?;
    ensure!(Some(topics.records()?) == records, "Kafka has not taken all the records");
    // Or the kernel would write them out in the middle of the first trial.
    output(&mut Command::new("sync")).await.map(drop)
}

impl<'a> Topics<'a> {
    pub fn open(stack: &Stack, feed: &'a Feed, linger: Duration) -> Result<Self> {
        let mut config = ClientConfig::new();
        let admin = config.set("bootstrap.servers", &stack.brokers).create()?;
        let producer = config
            .set("enable.idempotence", "true")
            .set("linger.ms", linger.as_millis().to_string())
            .set("queue.buffering.max.kbytes", "65536")
            .set("compression.type", if feed.encoding == Encoding::ZstdJson { "zstd" } else { "none" })
            .create()?;
        Ok(Self { feed, headers: feed.headers(), admin, producer })
    }

    pub async fn recreate(&self) -> Result<()> {
        self.create(&self.feed.topic_names(), self.feed.workload.partitions as i32).await?;
        wait_until("the new topics have leaders", async || Ok(self.records().ok() == Some(0))).await
    }

    async fn create(&self, names: &[&str], partitions: i32) -> Result<()> {
        let options = AdminOptions::new().operation_timeout(Some(PATIENCE));
        // Those that did not exist are reported one by one, and need no answer.
        self.admin.delete_topics(names, &options).await?;
        let topics: Vec<_> =
            names.iter().map(|name| NewTopic::new(name, partitions, TopicReplication::Fixed(1))).collect();
        for result in self.admin.create_topics(&topics, &options).await? {
            result.map_err(|(_, code)| code).context("cannot create a topic")?;
        }
        Ok(())
    }

    async fn fill_with_boundaries(&self, topic: &str) -> Result<()> {
        self.create(&[topic], 1).await?;
        let changes: Vec<_> = self.feed.workload.stream().collect();
        for transaction in changes.chunk_by(|one, other| one.position.transaction == other.position.transaction) {
            for Record { key, value } in self.feed.boundaries(&transaction[0], &transaction[transaction.len() - 1]) {
                let record = BaseRecord::to(topic).partition(0).key(key.as_slice()).payload(value.as_slice());
                self.send(record.headers(self.headers.clone())).await?;
            }
        }
        Ok(())
    }

    /// A delete is followed by its tombstone.
    pub async fn append(&self, change: &Change) -> Result<()> {
        let record = self.feed.record(change);
        let tombstone = || {
            BaseRecord::to(&self.feed.topics[change.table].name)
                .partition(change.partition as i32)
                .key(record.key.as_slice())
                .headers(self.headers.clone())
        };
        self.send(tombstone().payload(&record.value)).await?;
        if change.op == Op::Delete {
            self.send(tombstone()).await?;
        }
        Ok(())
    }

    async fn send(&self, mut record: BaseRecord<'_, [u8], [u8]>) -> Result<()> {
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), returned)) => record = returned,
                Err((error, _)) => return Err(error.into()),
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// Fails if a topic is missing.
    fn records(&self) -> Result<i64> {
        let client = self.admin.inner();
        let mut records = 0;
        for topic in self.feed.topic_names() {
            let metadata = client.fetch_metadata(Some(topic), PATIENCE)?;
            ensure!(metadata.topics().iter().all(|topic| topic.error().is_none()), "{topic} is missing");
            for partition in 0..self.feed.workload.partitions {
                let (first, end) = client.fetch_watermarks(topic, partition as i32, PATIENCE)?;
                records += end - first;
            }
        }
        Ok(records)
    }
}
