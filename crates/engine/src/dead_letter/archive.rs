//! All of one pipeline's letters, as they stood when it was opened.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use deltafan_core::{Failure, Offset, Partition};

use super::resolution::{self, Action};
use super::shelf::Shelf;
use super::{Changes, Entry, Letter, Signature};
use crate::ports::{Extent, Kafka};
use crate::{PipelineSpec, SinkSpec};

/// How many bytes of letters are in memory at a time, unless one alone is larger.
const CHUNK_BYTES: usize = 16 << 20;

pub struct Archive<'a> {
    pub(super) pipeline: &'a PipelineSpec,
    pub(super) kafka: Arc<dyn Kafka>,
    /// One for each dead-letter topic.
    shelves: Vec<Shelf>,
    /// Oldest first.
    pub(super) entries: Vec<Entry>,
}

impl<'a> Archive<'a> {
    /// Reads the pipeline's dead-letter topics and their journals. It writes nothing.
    pub async fn open(pipeline: &'a PipelineSpec, kafka: Arc<dyn Kafka>) -> Result<Self, Failure> {
        let (shelves, mut entries) = (Shelf::all(&pipeline.name, &pipeline.sinks, &kafka), Vec::new());
        for shelf in &shelves {
            let records = kafka.records_of(&shelf.group, &shelf.topic).await?;
            let mut found = shelf.index(records, Some(Changes::new(&pipeline.decoding))).await?;
            resolution::annotate(&shelf.journal, &pipeline.name, &mut found).await?;
            entries.append(&mut found);
        }
        entries.sort_unstable_by(Entry::by_age);
        Ok(Self { pipeline, kafka, shelves, entries })
    }

    /// An archive of a letter that is known already. It is only for looking at.
    pub fn of_one(pipeline: &'a PipelineSpec, kafka: Arc<dyn Kafka>, entry: Entry) -> Self {
        Self { pipeline, shelves: Shelf::all(&pipeline.name, &pipeline.sinks, &kafka), kafka, entries: vec![entry] }
    }

    /// Reads these entries' letters again, in the given order.
    pub fn letters<'e>(&'e self, entries: &'e [&'e Entry]) -> Letters<'e> {
        Letters { archive: self, unread: entries, read: VecDeque::new() }
    }

    /// The letters that a sink's dead-letter topic has gained since the archive was opened.
    pub(super) async fn written_since(&self, sink: &SinkSpec) -> Result<Vec<Entry>, Failure> {
        let Some(shelf) = self.shelves.iter().find(|shelf| shelf.topic == sink.letter_topic) else {
            return Ok(Vec::new());
        };
        let partitions = self.kafka.describe(vec![shelf.topic.clone()]).await?.partitions();
        let unread = |(partition, extent): (Partition, Extent)| {
            let known = self.entries.iter().map(|entry| &entry.stored).filter(|at| at.partition == partition);
            let start = known.map(|at| at.offset.next()).fold(extent.start, Offset::max);
            (partition, start..extent.end)
        };
        let ranges = self.kafka.extents(&partitions).await?.into_iter().map(unread).collect();
        shelf.index(self.kafka.records(&shelf.group, ranges)?, None).await
    }

    /// Records resolutions, each in the journal beside its letter.
    pub(super) async fn resolve(&self, letters: &[(&Entry, Action)], signature: &Signature) -> Result<(), Failure> {
        for shelf in &self.shelves {
            let letters: Vec<_> = letters.iter().copied().filter(|(entry, _)| shelf.holds(entry)).collect();
            resolution::resolve(&shelf.journal, &letters, signature).await?;
        }
        Ok(())
    }

    /// Takes back the letters' resolutions.
    pub(super) async fn revoke(&self, letters: &[&Entry]) -> Result<(), Failure> {
        for shelf in &self.shelves {
            resolution::revoke(&shelf.journal, letters.iter().copied().filter(|entry| shelf.holds(entry))).await?;
        }
        Ok(())
    }

    async fn load<'e>(&self, entries: &[&'e Entry]) -> Result<VecDeque<(&'e Entry, Letter)>, Failure> {
        let mut letters: HashMap<_, _> = entries.iter().map(|entry| (entry.stored.clone(), None)).collect();
        for shelf in &self.shelves {
            let mut ranges = BTreeMap::<Partition, Range<Offset>>::new();
            for at in entries.iter().filter(|entry| shelf.holds(entry)).map(|entry| &entry.stored) {
                let range = ranges.entry(at.partition.clone()).or_insert(at.offset..at.offset);
                *range = range.start.min(at.offset)..range.end.max(at.offset.next());
            }
            let mut records = self.kafka.records(&shelf.group, ranges)?;
            while let Some(record) = records.next().await? {
                if let Some(letter) = letters.get_mut(&record.origin) {
                    *letter = Letter::open(record).ok();
                }
            }
        }
        let pair = |entry: &&'e Entry| match letters.remove(&entry.stored).flatten() {
            Some(letter) if letter.id() == entry.id => Ok((*entry, letter)),
            _ => Err(Failure::blocked("letter_gone", format!("letter {} is no longer at {}", entry.id, entry.stored))
                .with_fix("give the topic cleanup.policy=delete and retention.ms=-1, and try again")),
        };
        entries.iter().map(pair).collect()
    }
}

/// Letters that are read a bounded amount at a time.
pub struct Letters<'e> {
    archive: &'e Archive<'e>,
    unread: &'e [&'e Entry],
    read: VecDeque<(&'e Entry, Letter)>,
}

impl<'e> Letters<'e> {
    pub async fn next(&mut self) -> Result<Option<(&'e Entry, Letter)>, Failure> {
        if self.read.is_empty() {
            let mut bytes = 0;
            let has_room = |entry: &&&Entry| {
                let before = bytes;
                bytes += entry.size;
                before < CHUNK_BYTES
            };
            let (chunk, rest) = self.unread.split_at(self.unread.iter().take_while(has_room).count());
            self.read = self.archive.load(chunk).await?;
            self.unread = rest;
        }
        Ok(self.read.pop_front())
    }
}
