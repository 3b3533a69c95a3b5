//! One dead-letter topic with its state topic.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use deltafan_core::Failure;
use tracing::warn;

use super::entry::Interner;
use super::resolution::{self, Action};
use super::{Attribution, ChangeReader, Letter, LetterEntry, LetterId, StateTopic};
use crate::SinkSpec;
use crate::ports::{Kafka, Records};

pub struct LetterTopic {
    pub pipeline: String,
    pub name: String,
    /// A group that the pipeline may name to the brokers.
    pub group: String,
    pub state_topic: StateTopic,
}

impl LetterTopic {
    pub fn all<'a>(pipeline: &str, sinks: impl IntoIterator<Item = &'a SinkSpec>, kafka: &Arc<dyn Kafka>) -> Vec<Self> {
        let topics: BTreeMap<_, _> = sinks.into_iter().map(|sink| (&sink.letter_topic, &sink.group)).collect();
        let topic = |(topic, group): (&String, &String)| Self {
            pipeline: pipeline.into(),
            name: topic.clone(),
            group: group.clone(),
            state_topic: StateTopic::new(kafka.clone(), topic, group),
        };
        topics.into_iter().map(topic).collect()
    }

    pub fn holds(&self, entry: &LetterEntry) -> bool {
        *entry.stored.partition.topic == *self.name
    }

    /// One entry for each of the pipeline's letters among the records, or for each of one `sink`'s. Only with
    /// `changes` is each change summarised.
    pub async fn index(
        &self,
        mut records: Box<dyn Records>,
        sink: Option<&str>,
        mut changes: Option<ChangeReader>,
    ) -> Result<Vec<LetterEntry>, Failure> {
        let (mut latest, mut names) = (HashMap::<LetterId, LetterEntry>::new(), Interner::default());
        let (mut unreadable, mut first_unreadable) = (0u64, None);
        while let Some(record) = records.next().await? {
            let stored = record.origin.clone();
            let letter = match Letter::open(record) {
                Ok(letter) if letter.pipeline == self.pipeline && sink.is_none_or(|sink| letter.sink == sink) => letter,
                Ok(_) => continue,
                Err(why) => {
                    unreadable += 1;
                    first_unreadable.get_or_insert((stored, why));
                    continue;
                }
            };
            let change = match &mut changes {
                Some(changes) => changes.if_decodable(&letter).await?,
                None => None,
            };
            keep_later(&mut latest, LetterEntry::new(&letter, stored, change.as_ref(), &mut names));
        }
        if let Some((at, why)) = first_unreadable {
            warn!(count = unreadable, "passing over records that cannot be read as letters, such as {at}: {why}");
        }
        Ok(latest.into_values().collect())
    }
}

/// One entry for each letter, of the copy that failed last. That need not be the one that was written last.
pub fn latest_copies(entries: impl Iterator<Item = LetterEntry>) -> Vec<LetterEntry> {
    let mut latest = HashMap::new();
    entries.for_each(|entry| keep_later(&mut latest, entry));
    latest.into_values().collect()
}

fn keep_later(latest: &mut HashMap<LetterId, LetterEntry>, entry: LetterEntry) {
    if latest.get(&entry.id).is_none_or(|earlier| earlier.failed_at <= entry.failed_at) {
        latest.insert(entry.id, entry);
    }
}

/// Creates the state topics in which these letters' resolutions belong.
pub async fn prepare(topics: &[LetterTopic], letters: &[&LetterEntry]) -> Result<(), Failure> {
    for topic in topics.iter().filter(|topic| letters.iter().any(|entry| entry.is_open() && topic.holds(entry))) {
        topic.state_topic.create_if_missing().await?;
    }
    Ok(())
}

/// Records resolutions, each in the state topic beside its letter. [`prepare`] comes first.
pub async fn resolve(
    topics: &[LetterTopic],
    letters: &[(&LetterEntry, Action)],
    attribution: &Attribution,
) -> Result<(), Failure> {
    for topic in topics {
        let letters: Vec<_> = letters.iter().copied().filter(|(entry, _)| topic.holds(entry)).collect();
        resolution::resolve(&topic.state_topic, &letters, attribution).await?;
    }
    Ok(())
}
