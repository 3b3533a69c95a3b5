//! All of one pipeline's letters, as they stood when it was opened.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use deltafan_core::{Failure, Offset, Origin, Partition};

use super::resolution::{self, LetterFacts};
use super::topic::{LetterTopic, latest_copies};
use super::{ChangeReader, Letter, LetterEntry};
use crate::ports::{Extent, Kafka, spanning, whole};
use crate::{PipelineSpec, SinkSpec};

/// How many bytes of letters are in memory at a time, unless one alone is larger.
const CHUNK_BYTES: usize = 16 << 20;

pub struct DeadLetterQueue<'a> {
    pub(super) pipeline: &'a PipelineSpec,
    pub(super) kafka: Arc<dyn Kafka>,
    /// One for each dead-letter topic.
    pub(super) topics: Arc<[LetterTopic]>,
    /// Oldest first.
    pub(super) entries: Vec<LetterEntry>,
    /// The letters of which only the fate is left.
    pub(super) purged: Vec<LetterEntry>,
}

impl<'a> DeadLetterQueue<'a> {
    /// Reads the pipeline's dead-letter topics and their state topics. It writes nothing.
    pub async fn open(pipeline: &'a PipelineSpec, kafka: Arc<dyn Kafka>) -> Result<Self, Failure> {
        let mut dlq = Self::of(pipeline, kafka, Vec::new());
        for topic in dlq.topics.iter() {
            let extents = dlq.kafka.extents_of(vec![topic.name.clone()]).await?;
            if extents.values().all(|extent| extent.end == Offset(0)) {
                continue;
            }
            let records = dlq.kafka.records(&topic.group, whole(&extents))?;
            let mut found = topic.entries(records, |_| true, Some(ChangeReader::new(&pipeline.decoding))).await?;
            let facts = LetterFacts::among(topic.state_topic.records().await?, &pipeline.name).await?;
            facts.annotate(&mut found);
            dlq.purged.append(&mut facts.purged_besides(&found));
            dlq.entries.append(&mut found);
        }
        dlq.entries.sort_unstable_by(LetterEntry::by_age);
        Ok(dlq)
    }

    /// For looking only: it adds the letters that the default topic has from before `dead_letter.topic` was set.
    pub async fn with_former_letters(mut self) -> Result<Self, Failure> {
        let (pipeline, letter_topic) = (self.pipeline, format!("{}.dead-letter", self.pipeline.name));
        let has_moved = |_: &&SinkSpec| self.topics.iter().all(|topic| topic.name != letter_topic);
        let Some(sink) = pipeline.sinks.first().filter(has_moved) else { return Ok(self) };
        let sinks = vec![SinkSpec { letter_topic, ..sink.clone() }];
        let former = PipelineSpec { name: pipeline.name.clone(), decoding: pipeline.decoding.clone(), sinks };
        match DeadLetterQueue::open(&former, self.kafka.clone()).await {
            Err(failure) if failure.code == "kafka_forbidden" => {}
            Err(failure) => return Err(failure),
            Ok(former) => {
                self.entries.splice(..0, former.entries);
                self.purged.extend(former.purged);
            }
        }
        Ok(self)
    }

    /// A queue that holds only these known letters.
    pub fn of(pipeline: &'a PipelineSpec, kafka: Arc<dyn Kafka>, entries: Vec<LetterEntry>) -> Self {
        let topics = LetterTopic::all(&pipeline.name, &pipeline.sinks, &kafka).into();
        Self { pipeline, topics, kafka, entries, purged: Vec::new() }
    }

    /// A sink's letters, also the resolved and the purged, by the records that they stand for.
    pub fn by_origin(&self, sink: &str) -> HashMap<&Origin, &LetterEntry> {
        let own =
            self.purged.iter().chain(&self.entries).filter(|entry| *entry.sink == *sink && !entry.of_former_topic);
        own.map(|entry| (&entry.origin, entry)).collect()
    }

    /// Reads these entries' letters again, in the given order.
    pub fn letters<'e>(&'e self, entries: &'e [&'e LetterEntry]) -> Letters<'e> {
        Letters { dlq: self, unread: entries, read: VecDeque::new() }
    }

    /// The queue as it stands now for one sink. Of the letters, it reads only the new ones.
    pub(super) async fn refreshed(&self, sink: &SinkSpec) -> Result<Self, Failure> {
        let new = self.written_since(sink, Some(ChangeReader::new(&self.pipeline.decoding))).await?;
        let mut entries = latest_copies(self.entries.iter().cloned().chain(new));
        for topic in self.topics.iter() {
            let mut own: Vec<_> = entries.extract_if(.., |entry| topic.holds(entry)).collect();
            if !own.is_empty() {
                LetterFacts::among(topic.state_topic.records().await?, &self.pipeline.name).await?.annotate(&mut own);
            }
            entries.append(&mut own);
        }
        entries.sort_unstable_by(LetterEntry::by_age);
        Ok(Self {
            entries,
            purged: self.purged.clone(),
            kafka: self.kafka.clone(),
            topics: self.topics.clone(),
            ..*self
        })
    }

    /// The letters that a sink's dead-letter topic has gained since the queue was opened.
    pub(super) async fn written_since(
        &self,
        sink: &SinkSpec,
        changes: Option<ChangeReader>,
    ) -> Result<Vec<LetterEntry>, Failure> {
        let Some(topic) = self.topics.iter().find(|topic| topic.name == sink.letter_topic) else {
            return Ok(Vec::new());
        };
        let unread = |(partition, extent): (Partition, Extent)| {
            let known = self.entries.iter().map(|entry| &entry.stored).filter(|at| at.partition == partition);
            let start = known.map(|at| at.offset.next()).fold(extent.start, Offset::max);
            (partition, start..extent.end)
        };
        let ranges = self.kafka.extents_of(vec![topic.name.clone()]).await?.into_iter().map(unread).collect();
        topic.entries(self.kafka.records(&topic.group, ranges)?, |_| true, changes).await
    }

    /// Takes back the letters' resolutions.
    pub(super) async fn revoke(&self, letters: &[&LetterEntry]) -> Result<(), Failure> {
        for topic in self.topics.iter() {
            resolution::revoke(&topic.state_topic, letters.iter().copied().filter(|entry| topic.holds(entry))).await?;
        }
        Ok(())
    }

    async fn load<'e>(&self, entries: &[&'e LetterEntry]) -> Result<VecDeque<(&'e LetterEntry, Letter)>, Failure> {
        let mut letters: HashMap<_, _> = entries.iter().map(|entry| (entry.stored.clone(), None)).collect();
        for topic in self.topics.iter() {
            let ranges = spanning(entries.iter().filter(|entry| topic.holds(entry)).map(|entry| &entry.stored));
            let mut records = self.kafka.records(&topic.group, ranges)?;
            // A purge has deleted the offsets, and each letter that is then missing is named below.
            let unless_gone =
                |failure: Failure| if failure.code == "kafka_offset_gone" { Ok(None) } else { Err(failure) };
            while let Some(record) = records.next().await.or_else(unless_gone)? {
                if let Some(letter) = letters.get_mut(&record.origin) {
                    *letter = Letter::open(record).ok();
                }
            }
        }
        let pair = |entry: &&'e LetterEntry| match letters.remove(&entry.stored).flatten() {
            Some(letter) if letter.id() == entry.id => Ok((*entry, letter)),
            _ => Err(Failure::blocked("letter_gone", format!("letter {} is no longer at {}", entry.id, entry.stored))
                .with_fix(
                    "try again; unless a purge has moved it, give the topic cleanup.policy=delete and retention.ms=-1",
                )),
        };
        entries.iter().map(pair).collect()
    }
}

/// Letters that are read a bounded amount at a time.
pub struct Letters<'e> {
    dlq: &'e DeadLetterQueue<'e>,
    unread: &'e [&'e LetterEntry],
    read: VecDeque<(&'e LetterEntry, Letter)>,
}

impl<'e> Letters<'e> {
    pub async fn next(&mut self) -> Result<Option<(&'e LetterEntry, Letter)>, Failure> {
        if self.read.is_empty() {
            let mut bytes = 0;
            let has_room = |entry: &&&LetterEntry| {
                let before = bytes;
                bytes += entry.size;
                before < CHUNK_BYTES
            };
            let (chunk, rest) = self.unread.split_at(self.unread.iter().take_while(has_room).count());
            self.read = self.dlq.load(chunk).await?;
            self.unread = rest;
        }
        Ok(self.read.pop_front())
    }
}
