//! Writes a sink's letters to its dead-letter topic.

use std::sync::Arc;

use async_trait::async_trait;
use deltafan_core::{Failure, Record};
use tokio::sync::Mutex;

use super::Letter;
use crate::SinkSpec;
use crate::ports::{DeadLetterWriter, Kafka, NewTopic, Producer};

/// For good, or else for 90, 30 or 7 days.
const RETENTION_MS: &[&str] = &["-1", "7776000000", "2592000000", "604800000"];
/// 128 MiB, which is above what a broker takes in one request, and then the sizes at which hosted clusters stop.
const MESSAGE_BYTES: &[&str] =
    &["134217728", "67108864", "33554432", "20971520", "16777216", "10485760", "8388608", "4194304", "2097152"];

/// A letter is the only copy that is sure to remain, so it is kept for as long as the cluster allows.
pub fn letter_topic(name: &str) -> NewTopic<'_> {
    let preferences =
        &[("retention.ms", RETENTION_MS), ("retention.bytes", &["-1"]), ("max.message.bytes", MESSAGE_BYTES)];
    NewTopic { name, properties: &[("cleanup.policy", "delete")], preferences }
}

/// Writes one sink's letters.
pub struct LetterProducer {
    kafka: Arc<dyn Kafka>,
    producer: Box<dyn Producer>,
    topic: String,
    pipeline: String,
    sink: String,
    rules: Option<u64>,
    /// How the last try at creating the topic went. It is forgotten when a write fails.
    creation: Mutex<Option<Result<(), Failure>>>,
}

impl LetterProducer {
    pub fn new(kafka: Arc<dyn Kafka>, pipeline: &str, sink: &SinkSpec) -> Self {
        Self {
            producer: kafka.producer(),
            kafka,
            topic: sink.letter_topic.clone(),
            pipeline: pipeline.into(),
            sink: sink.name.clone(),
            rules: sink.selection.digest(),
            creation: Mutex::new(None),
        }
    }

    /// Creates the topic if it is missing.
    pub async fn ensure_topic(&self) -> Result<(), Failure> {
        let mut creation = self.creation.lock().await;
        match &*creation {
            Some(result) => result.clone(),
            None => creation.insert(self.kafka.create_if_missing(&letter_topic(&self.topic)).await).clone(),
        }
    }
}

#[async_trait]
impl DeadLetterWriter for LetterProducer {
    async fn write_letter(&self, record: &Record, failure: &Failure, attempts: u32) -> Result<(), Failure> {
        // Where we may not create the topic, the broker may still do so on the first write.
        let created = self.ensure_topic().await;
        let letter = Letter::new(record.clone(), (&self.pipeline, &self.sink), failure, attempts);
        let letter = Letter { rules: self.rules, ..letter };
        let sent =
            self.producer.send(&self.topic, record.key.as_deref(), record.value.as_deref(), &letter.headers()).await;
        let Err(unsent) = sent else { return Ok(()) };
        self.creation.lock().await.take();
        let why = created.err().unwrap_or(unsent);
        Err(Failure { message: format!("a dead letter cannot be written: {}", why.message), ..why })
    }
}
