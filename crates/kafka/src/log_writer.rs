//! Writes the log's lines to their topic, with clients that share nothing with those of delivery.

use deltafan_core::Failure;
use deltafan_engine::ports::NewTopic;
use futures_util::future::join_all;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::util::Timeout;

use super::client::Handle;
use super::failure::from_error;
use super::{Cluster, Settings};

/// Lines are kept for a week.
pub fn log_topic(name: &str) -> NewTopic<'_> {
    NewTopic { name, properties: &[("cleanup.policy", "delete")], preferences: &[("retention.ms", &["604800000"])] }
}

pub struct LogWriter {
    cluster: Cluster,
    producer: Handle<FutureProducer<Silence>>,
    topic: String,
}

/// Whatever the producer logged would have to be produced in turn.
struct Silence;

impl ClientContext for Silence {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, _: KafkaError, _: &str) {}
}

impl LogWriter {
    pub fn new(settings: &Settings, topic: &str) -> Result<Self, Failure> {
        let cluster = Cluster::new(settings)?;
        let producer = Handle::new(settings, &settings.log_producer(), Silence);
        let producer = producer.map_err(|error| from_error(&error, "make a Kafka client"))?;
        Ok(Self { cluster, producer, topic: topic.into() })
    }

    /// Creates the topic unless it exists.
    pub async fn prepare(&self) -> Result<(), Failure> {
        self.cluster.ensure(&log_topic(&self.topic)).await
    }

    /// One result for each line. Lines under one key stay in order.
    pub async fn write(&self, key: &str, lines: &[String]) -> Vec<Result<(), Failure>> {
        let write = async |line| {
            let record = FutureRecord::<str, String>::to(&self.topic).key(key).payload(line);
            let sent = self.producer.send(record, Timeout::After(std::time::Duration::ZERO)).await;
            sent.map(drop).map_err(|(error, _)| {
                self.cluster.settings.failure(&error, &format!("write to the topic {}", self.topic))
            })
        };
        join_all(lines.iter().map(write)).await
    }
}
