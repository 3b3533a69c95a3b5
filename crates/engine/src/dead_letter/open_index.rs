//! The open letters, for those who ask again and again. It reads only what is new.

use std::collections::HashSet;
use std::sync::Arc;

use deltafan_core::{Failure, Partition};
use deltafan_debezium::Settings;

use super::resolution::{self, Resolution};
use super::topic::LetterTopic;
use super::{ChangeReader, LetterEntry, StateTopic};
use crate::ports::{Extent, Extents, Kafka, Records};
use crate::{PipelineSpec, SinkSpec};

pub struct OpenLetterIndex {
    kafka: Arc<dyn Kafka>,
    topics: Vec<LetterTopic>,
    /// Set if one sink's letters are to be decoded, and the others left out.
    decoding: Option<(String, Settings)>,
    /// Of the dead-letter topics and their state topics, as far as they have been read.
    read: Extents,
    open: OpenLetters,
}

/// Oldest first.
#[derive(Clone, Default)]
pub struct OpenLetters(Arc<Vec<LetterEntry>>);

impl OpenLetters {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &LetterEntry> + Clone {
        self.0.iter()
    }

    pub fn count_of(&self, sink: &str) -> usize {
        self.iter().filter(|entry| *entry.sink == *sink).count()
    }
}

impl OpenLetterIndex {
    /// It also counts the pipeline's other letters that are in these sinks' topics.
    pub fn new<'a>(pipeline: &str, sinks: impl IntoIterator<Item = &'a SinkSpec>, kafka: Arc<dyn Kafka>) -> Self {
        let topics = LetterTopic::all(pipeline, sinks, &kafka);
        Self { topics, kafka, decoding: None, read: Extents::new(), open: OpenLetters::default() }
    }

    /// Has one sink's letters only, and summarises each one's change.
    pub(super) fn decoding(pipeline: &PipelineSpec, sink: &SinkSpec, kafka: Arc<dyn Kafka>) -> Self {
        let decoding = Some((sink.name.clone(), pipeline.decoding.clone()));
        Self { decoding, ..Self::new(&pipeline.name, [sink], kafka) }
    }

    /// The letters that are open now.
    pub async fn refresh(&mut self) -> Result<OpenLetters, Failure> {
        let names = self.topics.iter().flat_map(|topic| [topic.name.clone(), StateTopic::name_beside(&topic.name)]);
        let now = self.kafka.extents(&self.kafka.describe(names.collect()).await?.partitions()).await?;
        if now != self.read {
            let mut open = Vec::new();
            for topic in &self.topics {
                open.append(&mut self.open_in(topic, &now).await?);
            }
            open.sort_unstable_by(LetterEntry::by_age);
            (self.read, self.open) = (now, OpenLetters(Arc::new(open)));
        }
        Ok(self.open.clone())
    }

    async fn open_in(&self, topic: &LetterTopic, now: &Extents) -> Result<Vec<LetterEntry>, Failure> {
        let (state_topic, nothing) = (StateTopic::name_beside(&topic.name), Extents::new());
        let is_ours = |partition: &Partition| [&topic.name, &state_topic].iter().any(|name| **name == *partition.topic);
        let has_only_grown = |(partition, then): (&Partition, &Extent)| {
            now.get(partition).is_some_and(|now| (now.start, &now.topic) == (then.start, &then.topic))
        };
        let mut read = &self.read;
        if !read.iter().filter(|(partition, _)| is_ours(partition)).all(has_only_grown) {
            read = &nothing;
        }
        let mut resolutions = resolution::among(self.unread(topic, &state_topic, read, now)?).await?;
        // That opens a letter which is no longer kept here.
        if !read.is_empty() && resolutions.values().any(Resolution::is_revoked) {
            read = &nothing;
            resolutions = resolution::among(self.unread(topic, &state_topic, read, now)?).await?;
        }

        let (sink, changes) = self.decoding.as_ref().map(|(sink, it)| (sink.as_str(), ChangeReader::new(it))).unzip();
        let mut entries = topic.index(self.unread(topic, &topic.name, read, now)?, sink, changes).await?;
        if !read.is_empty() {
            let renewed: HashSet<_> = entries.iter().map(|entry| entry.id).collect();
            entries.extend(self.open.iter().filter(|old| topic.holds(old) && !renewed.contains(&old.id)).cloned());
        }
        if !resolutions.is_empty() {
            entries.retain(|entry| !resolutions.get(&entry.id.to_string()).is_some_and(|it| it.covers(entry)));
        }
        Ok(entries)
    }

    fn unread(
        &self,
        topic: &LetterTopic,
        name: &str,
        read: &Extents,
        now: &Extents,
    ) -> Result<Box<dyn Records>, Failure> {
        let range = |(partition, now): (&Partition, &Extent)| {
            (partition.clone(), read.get(partition).map_or(now.start, |then| then.end)..now.end)
        };
        let ranges = now.iter().filter(|(partition, _)| *partition.topic == *name).map(range);
        self.kafka.records(&topic.group, ranges.collect())
    }
}
