//! One dead-letter topic with its state topic.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use deltafan_core::{Failure, Origin};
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

    /// One entry for each of the pipeline's letters among the wanted records. Only with `changes` is each change
    /// summarised.
    pub async fn entries(
        &self,
        records: Box<dyn Records>,
        is_wanted: impl Fn(&Origin) -> bool,
        mut changes: Option<ChangeReader>,
    ) -> Result<Vec<LetterEntry>, Failure> {
        let (mut latest, mut names) = (HashMap::<LetterId, LetterEntry>::new(), Interner::default());
        let mut letters = LetterRecords::new(records);
        while let Some((stored, letter)) = letters.next(&is_wanted).await? {
            if letter.pipeline == self.pipeline {
                let change = match &mut changes {
                    Some(changes) => changes.if_decodable(&letter).await?,
                    None => None,
                };
                keep_later(&mut latest, LetterEntry::new(&letter, stored, change.as_ref(), &mut names));
            }
        }
        Ok(latest.into_values().collect())
    }
}

/// The letters among a dead-letter topic's records. At their end, it warns of the other records.
pub struct LetterRecords {
    records: Box<dyn Records>,
    unreadable: u64,
    first_unreadable: Option<(Origin, String)>,
}

impl LetterRecords {
    pub fn new(records: Box<dyn Records>) -> Self {
        Self { records, unreadable: 0, first_unreadable: None }
    }

    /// The next letter in a wanted place, with that place.
    pub async fn next(&mut self, is_wanted: impl Fn(&Origin) -> bool) -> Result<Option<(Origin, Letter)>, Failure> {
        while let Some(record) = self.records.next().await? {
            let stored = record.origin.clone();
            match is_wanted(&stored).then(|| Letter::open(record)) {
                Some(Ok(letter)) => return Ok(Some((stored, letter))),
                Some(Err(why)) => {
                    self.unreadable += 1;
                    self.first_unreadable.get_or_insert((stored, why));
                }
                None => {}
            }
        }
        if let Some((at, why)) = self.first_unreadable.take() {
            warn!(count = self.unreadable, "passing over records that cannot be read as letters, such as {at}: {why}");
        }
        Ok(None)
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
