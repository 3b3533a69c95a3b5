//! The open letters, for those who ask again and again. It reads only what is new.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::SystemTime;

use deltafan_core::{Failure, Partition};
use deltafan_debezium::Settings;

use super::resolution::{LetterFacts, Resolution};
use super::topic::{LetterTopic, latest_copies};
use super::{ChangeReader, LetterEntry, LetterId, StateTopic, latest_cause};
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
    /// By dead-letter topic. A process that has lost its partitions may still write a copy of a letter that is
    /// resolved.
    resolved: HashMap<String, Resolved>,
}

/// For each resolved letter, the latest failure that its resolution covers.
type Resolved = HashMap<LetterId, SystemTime>;

/// What a read of a state topic has found.
struct Update {
    /// Whether it began at the topic's start.
    is_whole: bool,
    resolved: Resolved,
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
        Self {
            topics,
            kafka,
            decoding: None,
            read: Extents::new(),
            open: OpenLetters::default(),
            resolved: HashMap::new(),
        }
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
            let (mut open, mut updates) = (Vec::new(), Vec::new());
            for topic in &self.topics {
                let (mut entries, update) = self.open_in(topic, &now).await?;
                open.append(&mut entries);
                updates.push((topic.name.clone(), update));
            }
            for (topic, Update { is_whole, resolved }) in updates {
                let known = self.resolved.entry(topic).or_default();
                if is_whole { *known = resolved } else { known.extend(resolved) }
            }
            open.sort_unstable_by(LetterEntry::by_age);
            (self.read, self.open) = (now, OpenLetters(Arc::new(open)));
        }
        Ok(self.open.clone())
    }

    async fn open_in(&self, topic: &LetterTopic, now: &Extents) -> Result<(Vec<LetterEntry>, Update), Failure> {
        let (state_topic, nothing) = (StateTopic::name_beside(&topic.name), Extents::new());
        let is_ours = |partition: &Partition| [&topic.name, &state_topic].iter().any(|name| **name == *partition.topic);
        let has_only_grown = |(partition, then): (&Partition, &Extent)| {
            now.get(partition).is_some_and(|now| (now.start, &now.topic) == (then.start, &then.topic))
        };
        let mut read = &self.read;
        if !read.iter().filter(|(partition, _)| is_ours(partition)).all(has_only_grown) {
            read = &nothing;
        }
        let earlier = |id: &LetterId| self.resolved.get(&topic.name)?.get(id).copied();
        let mut facts = LetterFacts::among(self.unread(topic, &state_topic, read, now)?, &topic.pipeline).await?;
        let mut resolved = by_id(&facts.resolutions);
        // A resolution that covers less than its predecessor may open a letter which is no longer kept here.
        if !read.is_empty() && resolved.iter().any(|(id, until)| earlier(id) > Some(*until)) {
            read = &nothing;
            facts = LetterFacts::among(self.unread(topic, &state_topic, read, now)?, &topic.pipeline).await?;
            resolved = by_id(&facts.resolutions);
        }
        let is_whole = read.is_empty();

        let (sink, changes) = self.decoding.as_ref().map(|(sink, it)| (sink.as_str(), ChangeReader::new(it))).unzip();
        let new = topic.index(self.unread(topic, &topic.name, read, now)?, sink, changes).await?;
        let mut entries =
            latest_copies(self.open.iter().filter(|old| !is_whole && topic.holds(old)).cloned().chain(new));
        let until = |id: &LetterId| resolved.get(id).copied().or_else(|| earlier(id).filter(|_| !is_whole));
        entries.retain(|entry| until(&entry.id) < Some(entry.failed_at));
        latest_cause::apply(&facts.causes, &mut entries);
        Ok((entries, Update { is_whole, resolved }))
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

fn by_id(resolutions: &BTreeMap<String, Resolution>) -> Resolved {
    resolutions.iter().filter_map(|(id, resolution)| Some((LetterId::parse(id)?, resolution.failed_at))).collect()
}
