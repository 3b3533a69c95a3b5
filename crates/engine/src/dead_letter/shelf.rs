//! One dead-letter topic with its journal.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use deltafan_core::Failure;
use tracing::warn;

use super::entry::Names;
use super::{Changes, Entry, Journal, Letter, LetterId};
use crate::SinkSpec;
use crate::ports::{Kafka, Records};

pub struct Shelf {
    pub pipeline: String,
    pub topic: String,
    /// A group that the pipeline may name to the brokers.
    pub group: String,
    pub journal: Journal,
}

impl Shelf {
    pub fn all<'a>(pipeline: &str, sinks: impl IntoIterator<Item = &'a SinkSpec>, kafka: &Arc<dyn Kafka>) -> Vec<Self> {
        let topics: BTreeMap<_, _> = sinks.into_iter().map(|sink| (&sink.letter_topic, &sink.group)).collect();
        let shelf = |(topic, group): (&String, &String)| Self {
            pipeline: pipeline.into(),
            topic: topic.clone(),
            group: group.clone(),
            journal: Journal::new(kafka.clone(), topic, group),
        };
        topics.into_iter().map(shelf).collect()
    }

    pub fn holds(&self, entry: &Entry) -> bool {
        *entry.stored.partition.topic == *self.topic
    }

    /// One entry for each of the pipeline's letters among the records. Only with `changes` do they get their gist.
    pub async fn index(
        &self,
        mut records: Box<dyn Records>,
        mut changes: Option<Changes>,
    ) -> Result<Vec<Entry>, Failure> {
        let (mut latest, mut names) = (HashMap::<LetterId, Entry>::new(), Names::default());
        let (mut strangers, mut first_stranger) = (0u64, None);
        while let Some(record) = records.next().await? {
            let stored = record.origin.clone();
            let letter = match Letter::open(record) {
                Ok(letter) if letter.pipeline == self.pipeline => letter,
                Ok(_) => continue,
                Err(why) => {
                    strangers += 1;
                    first_stranger.get_or_insert((stored, why));
                    continue;
                }
            };
            let change = match &mut changes {
                Some(changes) => changes.if_decodable(&letter).await?,
                None => None,
            };
            let entry = Entry::new(&letter, stored, change.as_ref(), &mut names);
            if latest.get(&entry.id).is_none_or(|earlier| earlier.failed_at <= entry.failed_at) {
                latest.insert(entry.id, entry);
            }
        }
        if let Some((at, why)) = first_stranger {
            warn!(count = strangers, "passing over records that cannot be read as letters, such as {at}: {why}");
        }
        Ok(latest.into_values().collect())
    }
}
