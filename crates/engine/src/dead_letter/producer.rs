//! Writes a sink's letters to its dead-letter topic.

use std::sync::Arc;

use async_trait::async_trait;
use deltafan_core::{Failure, Record};
use tokio::sync::Mutex;

use super::Letter;
use crate::SinkSpec;
use crate::ports::{DeadLetterWriter, Kafka, NewTopic, Producer};

/// A letter is the only copy that is sure to remain, so it is kept for good.
pub fn letter_topic(name: &str) -> NewTopic<'_> {
    NewTopic { name, properties: &[("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")] }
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
