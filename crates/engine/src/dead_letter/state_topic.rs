//! The compacted topic beside a dead-letter topic: small facts that must outlive a process, each under its own key.

use std::collections::BTreeMap;
use std::sync::Arc;

use deltafan_core::{Failure, Headers, Record};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::ports::{Kafka, NewTopic, Producer, Records};

const FORMAT: u32 = 1;

pub struct StateTopic {
    kafka: Arc<dyn Kafka>,
    producer: Box<dyn Producer>,
    topic: String,
    group: String,
}

/// A value is a JSON object that names its format.
#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    fact: T,
}

impl StateTopic {
    /// `group` is named to the brokers while reading, but not joined.
    pub fn new(kafka: Arc<dyn Kafka>, letter_topic: &str, group: &str) -> Self {
        Self { producer: kafka.producer(), kafka, topic: Self::name_beside(letter_topic), group: group.into() }
    }

    pub fn name_beside(letter_topic: &str) -> String {
        format!("{letter_topic}.resolved")
    }

    pub fn topic(name: &str) -> NewTopic<'_> {
        NewTopic { name, properties: &[("cleanup.policy", "compact")], preferences: &[] }
    }

    /// The latest fact under each key that begins with `prefix`, by the rest of its key.
    pub async fn read<T: DeserializeOwned>(&self, prefix: &str) -> Result<BTreeMap<String, T>, Failure> {
        Self::facts_among(self.records().await?, prefix).await
    }

    /// The same, for some of a state topic's records.
    pub async fn facts_among<T: DeserializeOwned>(
        mut records: Box<dyn Records>,
        prefix: &str,
    ) -> Result<BTreeMap<String, T>, Failure> {
        let mut facts = BTreeMap::new();
        while let Some(record) = records.next().await? {
            Self::collect(&record, prefix, &mut facts)?;
        }
        Ok(facts)
    }

    /// Takes one of a state topic's records into `facts`, if its key begins with `prefix`.
    pub(super) fn collect<T: DeserializeOwned>(
        record: &Record,
        prefix: &str,
        facts: &mut BTreeMap<String, T>,
    ) -> Result<(), Failure> {
        match Self::fact(record, prefix)? {
            Some((name, Some(fact))) => drop(facts.insert(name.to_owned(), fact)),
            Some((name, None)) => drop(facts.remove(name)),
            None => {}
        }
        Ok(())
    }

    /// If a record's key begins with `prefix`: the rest of the key, and its fact unless it removes one.
    pub(super) fn fact<'r, T: DeserializeOwned>(
        record: &'r Record,
        prefix: &str,
    ) -> Result<Option<(&'r str, Option<T>)>, Failure> {
        let key = record.key.as_deref().and_then(|key| std::str::from_utf8(key).ok());
        let Some(name) = key.and_then(|key| key.strip_prefix(prefix)) else { return Ok(None) };
        match record.value.as_deref().map(serde_json::from_slice) {
            Some(Ok(Versioned { version: FORMAT, fact })) => Ok(Some((name, Some(fact)))),
            Some(_) => {
                let message = format!("the record at {} is not in format {FORMAT}", record.origin);
                Err(Failure::blocked("stored_format", message).with_fix("run the newer deltafan that wrote it"))
            }
            None => Ok(Some((name, None))),
        }
    }

    pub(super) async fn records(&self) -> Result<Box<dyn Records>, Failure> {
        self.kafka.records_of(&self.group, &self.topic).await
    }

    pub async fn create_if_missing(&self) -> Result<(), Failure> {
        self.kafka.create_if_missing(&Self::topic(&self.topic)).await
    }

    /// Stores facts under `prefix` and their names, creating the topic if need be.
    pub async fn write<T: Serialize>(&self, prefix: &str, facts: &BTreeMap<String, T>) -> Result<(), Failure> {
        if !facts.is_empty() {
            self.create_if_missing().await?;
        }
        self.append(prefix, facts).await
    }

    pub async fn remove(&self, prefix: &str, name: &str) -> Result<(), Failure> {
        self.producer.send(&self.topic, Some(format!("{prefix}{name}").as_bytes()), None, &Headers::default()).await
    }

    /// Like [`write`](Self::write), for a topic that is known to exist.
    pub async fn append<T: Serialize>(&self, prefix: &str, facts: &BTreeMap<String, T>) -> Result<(), Failure> {
        let send = async |(name, fact)| {
            let value = serde_json::to_vec(&Versioned { version: FORMAT, fact })
                .map_err(|error| Failure::blocked("internal", format!("cannot encode a fact: {error}")))?;
            let key = format!("{prefix}{name}");
            self.producer.send(&self.topic, Some(key.as_bytes()), Some(&value), &Headers::default()).await
        };
        futures_util::future::try_join_all(facts.iter().map(send)).await.map(drop)
    }
}
