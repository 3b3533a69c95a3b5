//! Reads a feed's topics and discards the records.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::debezium::Feed;
use crate::stack::{Stack, fresh_name};
use crate::stopwatch::Gauge;
use crate::workload::Expected;

/// Reads until it is dropped.
pub struct Discarder {
    read: Arc<AtomicUsize>,
    records: usize,
}

impl Discarder {
    pub fn start(stack: &Stack, feed: &Feed, expected: &Expected) -> Result<Self> {
        let consumer: BaseConsumer = ClientConfig::new()
            .set("bootstrap.servers", &stack.brokers)
            .set("group.id", fresh_name("floor"))
            .set("enable.auto.commit", "false")
            // At the default, a full queue stops the fetching for a second.
            .set("fetch.queue.backoff.ms", "10")
            .create()?;
        let mut partitions = TopicPartitionList::new();
        for topic in feed.topic_names() {
            partitions.add_partition_range(topic, 0, feed.workload.partitions as i32 - 1);
        }
        partitions.set_all_offsets(Offset::Beginning)?;
        consumer.assign(&partitions)?;

        let read = Arc::new(AtomicUsize::new(0));
        let counter = Arc::downgrade(&read);
        std::thread::spawn(move || {
            while let Some(read) = counter.upgrade() {
                match consumer.poll(Duration::from_millis(100)) {
                    Some(Ok(_)) => _ = read.fetch_add(1, Ordering::Relaxed),
                    Some(Err(error)) => eprintln!("warning: the bare consumer: {error}"),
                    None => {}
                }
            }
        });
        Ok(Self { read, records: expected.changes + expected.tombstones })
    }
}

impl Gauge for Discarder {
    async fn share(&mut self) -> Result<f64> {
        Ok(self.read.load(Ordering::Relaxed) as f64 / self.records as f64)
    }
}
