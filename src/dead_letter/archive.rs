//! All of one pipeline's letters, as they stood when it was opened.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use deltafan_core::{Class, Failure, Offset, Partition};
use tracing::warn;

use super::entry::Names;
use super::resolution::{self, Action};
use super::{Changes, Entry, Journal, Letter, LetterId, Signature};
use crate::config::Config;
use crate::kafka::Cluster;

/// How many bytes of letters are in memory at a time, unless one alone is larger.
const CHUNK_BYTES: usize = 16 << 20;

pub struct Archive<'a> {
    pub(super) config: &'a Config,
    pub(super) cluster: Arc<Cluster>,
    /// One for each dead-letter topic.
    shelves: Vec<Shelf<'a>>,
    /// Oldest first.
    pub(super) entries: Vec<Entry>,
}

struct Shelf<'a> {
    topic: &'a str,
    /// A group that the pipeline may name to the brokers.
    group: &'a str,
    journal: Journal,
}

impl<'a> Archive<'a> {
    /// Reads the pipeline's dead-letter topics and their journals. It writes nothing.
    pub async fn open(config: &'a Config, cluster: Arc<Cluster>) -> Result<Self, Failure> {
        let topics: BTreeMap<_, _> = config.sinks.iter().map(|sink| (&*sink.letter_topic, &*sink.group)).collect();
        let mut archive = Self { config, cluster, shelves: Vec::new(), entries: Vec::new() };
        for (topic, group) in topics {
            let shelf = Shelf { topic, group, journal: Journal::new(archive.cluster.clone(), topic, group) };
            let mut entries = archive.index(&shelf).await?;
            if !entries.is_empty() {
                resolution::annotate(&shelf.journal, &config.name, &mut entries).await?;
            }
            archive.entries.append(&mut entries);
            archive.shelves.push(shelf);
        }
        archive.entries.sort_unstable_by(|a, b| (a.failed_at, &a.stored).cmp(&(b.failed_at, &b.stored)));
        Ok(archive)
    }

    async fn index(&self, shelf: &Shelf<'_>) -> Result<Vec<Entry>, Failure> {
        let mut records = self.cluster.records_of(shelf.group, shelf.topic).await?;
        let (mut changes, mut names) = (Changes::new(self.config), Names::default());
        let mut latest = HashMap::<LetterId, Entry>::new();
        let (mut strangers, mut first_stranger) = (0u64, None);
        while let Some(record) = records.next().await? {
            let stored = record.origin.clone();
            let letter = match Letter::open(record) {
                Ok(letter) if letter.pipeline == self.config.name => letter,
                Ok(_) => continue,
                Err(why) => {
                    strangers += 1;
                    first_stranger.get_or_insert((stored, why));
                    continue;
                }
            };
            let change = match changes.of_letter(&letter).await {
                Err(failure) if failure.class == Class::Rejected => None,
                other => other?,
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

    /// Reads these entries' letters again, in the given order.
    pub fn letters<'e>(&'e self, entries: &'e [&'e Entry]) -> Letters<'e> {
        Letters { archive: self, unread: entries, read: VecDeque::new() }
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
            let mut records = self.cluster.records(shelf.group, ranges)?;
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

impl Shelf<'_> {
    fn holds(&self, entry: &Entry) -> bool {
        *entry.stored.partition.topic == *self.topic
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
