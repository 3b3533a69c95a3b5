//! The index of one dead-letter topic, as one pipeline sees it.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use deltafan_core::{Failure, Origin, Partition};
use tracing::{debug, warn};

use super::contents::{Contents, Pointer};
use super::{Loaded, saved};
use crate::SinkSpec;
use crate::dead_letter::resolution::LetterFacts;
use crate::dead_letter::topic::{LetterRecords, LetterTopic};
use crate::dead_letter::{ChangeReader, LetterEntry, LetterId, StateTopic};
use crate::ports::{Extents, Kafka, Ranges, appended, spanning, whole};

/// Fewer records than this are read about as fast as a saved index is.
const WORTH_SAVING: i64 = 2_000;

pub struct TopicIndex {
    topic: LetterTopic,
    pub kafka: Arc<dyn Kafka>,
    contents: Contents,
    /// How many offsets were read since it was last loaded or saved.
    unsaved: i64,
}

/// Where the records are that a letter's entry is made of.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Places {
    id: LetterId,
    letter: Origin,
    /// Its resolution and its latest cause.
    facts: [Option<Origin>; 2],
}

impl TopicIndex {
    pub fn new(topic: LetterTopic, kafka: Arc<dyn Kafka>) -> Self {
        Self { topic, kafka, contents: Contents::default(), unsaved: 0 }
    }

    pub async fn refresh(&mut self) -> Result<bool, Failure> {
        let now = self.kafka.extents_of(vec![self.topic.name.clone(), self.state_topic()]).await?;
        if now == self.contents.read {
            return Ok(false);
        }
        if appended(&self.contents.read, &now).is_none() {
            (self.contents, self.unsaved) = (self.saved(&now).await.unwrap_or_default(), 0);
        }
        let unread = appended(&self.contents.read, &now).unwrap_or_else(|| whole(&now));
        let length = length_of(&unread);
        let (letters, facts) = unread.into_iter().partition(|(partition, _)| *partition.topic == *self.topic.name);
        let mut letters = LetterRecords::new(self.kafka.records(&self.topic.group, letters)?);
        let mut facts = self.kafka.records(&self.topic.group, facts)?;
        // Adding the same records again changes nothing, so an interruption does no harm.
        while let Some((stored, letter)) = letters.next(|_| true).await? {
            self.contents.add_letter(&stored, letter);
        }
        while let Some(record) = facts.next().await? {
            self.contents.add_fact(&record)?;
        }
        (self.contents.read, self.unsaved) = (now, self.unsaved + length);
        Ok(true)
    }

    /// The saved index, if it is worth a look and the topics have only grown since.
    async fn saved(&self, now: &Extents) -> Option<Contents> {
        if length_of(&whole(now)) < WORTH_SAVING {
            return None;
        }
        let saved = saved::load(&*self.kafka, &self.topic).await;
        let saved = saved.inspect_err(|failure| debug!("the dead letters' index cannot be read: {failure}"));
        saved.ok()?.filter(|contents| appended(&contents.read, now).is_some())
    }

    pub async fn save(&mut self) {
        if self.unsaved < WORTH_SAVING {
            return;
        }
        self.unsaved = 0;
        if let Err(Failure { message, fix, .. }) = saved::store(&*self.kafka, &self.topic, &self.contents).await {
            warn!(fix, "the dead letters' index is not saved, so each command has to read them all: {message}");
        }
    }

    /// The ids of the pipeline's open letters, or of one sink's.
    pub fn open(&self, sink: Option<&str>) -> impl Iterator<Item = LetterId> {
        let (contents, owners) = (&self.contents, self.owners(sink));
        let is_meant = move |letter: &Pointer| owners.contains(&letter.owner);
        let open =
            contents.letters.iter().filter(move |(id, it)| is_meant(it) && contents.resolution_of(id, it).is_none());
        open.map(|(id, _)| *id)
    }

    pub fn ids_in(&self, range: RangeInclusive<LetterId>) -> impl Iterator<Item = LetterId> {
        let owners = self.owners(None);
        self.contents.letters.range(range).filter(move |(_, letter)| owners.contains(&letter.owner)).map(|(id, _)| *id)
    }

    pub fn is_paused(&self, sink: &SinkSpec) -> bool {
        let order = self.contents.pauses.get(&format!("{} {}", self.topic.pipeline, sink.name));
        sink.letter_topic == self.topic.name && order.is_some_and(|order| order.paused)
    }

    pub fn places_of(&self, id: LetterId) -> Option<Places> {
        let place = |topic: &str, pointer: &Pointer| Partition::new(topic, pointer.partition).at(pointer.offset);
        let letter = self.contents.letters.get(&id)?;
        let facts = [self.contents.resolution_of(&id, letter), self.contents.causes.get(&id)];
        let facts = facts.map(|fact| fact.map(|fact| place(&self.state_topic(), fact)));
        Some(Places { id, letter: place(&self.topic.name, letter), facts })
    }

    /// Reads the records in these places. Only with `changes` is each change summarised.
    pub async fn load(&self, wanted: &[Places], changes: Option<ChangeReader>) -> Result<Loaded, Failure> {
        let by_letter: HashMap<_, _> = wanted.iter().map(|places| (&places.letter, places)).collect();
        let read = |ranges| self.kafka.records(&self.topic.group, ranges);
        let letters = read(spanning(by_letter.keys().copied()))?;
        let facts = read(spanning(wanted.iter().flat_map(|places| places.facts.iter().flatten())))?;
        let mut entries = self.topic.entries(letters, |at| by_letter.contains_key(at), changes).await?;
        LetterFacts::among(facts, &self.topic.pipeline).await?.annotate(&mut entries);
        let with_places = |mut entry: LetterEntry| {
            let places @ Places { facts: [resolution, _], .. } = *by_letter.get(&entry.stored)?;
            // Among the records that were read, there may be a resolution that has since been taken back.
            entry.resolution.take_if(|_| resolution.is_none());
            Some((places.clone(), entry))
        };
        Ok(entries.into_iter().filter_map(with_places).collect())
    }

    /// The numbers of the pipeline's sinks, or of one.
    fn owners(&self, sink: Option<&str>) -> Vec<u32> {
        let own = (0..).zip(&self.contents.owners).filter(|(_, owner)| owner.pipeline == self.topic.pipeline);
        own.filter(|(_, owner)| sink.is_none_or(|sink| owner.sink == sink)).map(|(number, _)| number).collect()
    }

    fn state_topic(&self) -> String {
        StateTopic::name_beside(&self.topic.name)
    }
}

fn length_of(ranges: &Ranges) -> i64 {
    ranges.values().map(|range| range.end.0 - range.start.0).sum()
}
