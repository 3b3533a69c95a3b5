//! The three brokers, each of which is the Kafka of a stack of its own.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::{Result, variable};

/// By node id, from 1.
pub const STACKS: [&str; 3] = ["chaos", "chaos-broker2", "chaos-broker3"];

const TIMEOUT: Duration = Duration::from_secs(30);

pub fn client() -> Result<BaseConsumer> {
    Ok(ClientConfig::new().set("bootstrap.servers", variable("KAFKA_BROKERS")?).set("group.id", "driver").create()?)
}

/// The stack whose broker leads a topic's first partition.
pub fn leader_of(topic: &str) -> Result<&'static str> {
    let metadata = client()?.fetch_metadata(Some(topic), TIMEOUT)?;
    let first = metadata.topics().iter().flat_map(|topic| topic.partitions()).find(|partition| partition.id() == 0);
    let stack = first.and_then(|partition| STACKS.get(usize::try_from(partition.leader() - 1).ok()?));
    Ok(stack.ok_or_else(|| format!("{topic} has no leader"))?)
}

/// How many records a topic has had.
pub fn count(client: &BaseConsumer, topic: &str) -> Result<i64> {
    let metadata = client.fetch_metadata(Some(topic), TIMEOUT)?;
    let found = metadata.topics().iter().find(|topic| topic.error().is_none());
    let partitions = found.ok_or_else(|| format!("the topic {topic} is missing"))?.partitions();
    partitions.iter().map(|partition| Ok(client.fetch_watermarks(topic, partition.id(), TIMEOUT)?.1)).sum()
}
