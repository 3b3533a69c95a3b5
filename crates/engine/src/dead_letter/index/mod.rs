//! Where each letter and its resolution are stored, which answers for all letters without reading them again.
//!
//! An index is made of nothing but a dead-letter topic and its state topic, up to known offsets. So one that was `saved`
//! is brought up to date by reading on, and one that is missing or does not fit only costs time.

mod contents;
mod saved;
mod topic_index;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use deltafan_core::Failure;

pub use self::saved::index_topic_beside;
use self::topic_index::{Places, TopicIndex};
use super::topic::LetterTopic;
use super::{ChangeReader, DeadLetterQueue, LetterEntry, LetterId, filter};
use crate::ports::Kafka;
use crate::{PipelineSpec, SinkSpec};

/// It also has the pipeline's other letters that are in its sinks' topics.
pub struct LetterIndex(Vec<TopicIndex>);

/// Entries, each with the places of the records that it was read from.
pub(super) type Loaded = HashMap<Places, LetterEntry>;

impl LetterIndex {
    /// It is empty until it is refreshed.
    pub fn new<'a>(pipeline: &str, sinks: impl IntoIterator<Item = &'a SinkSpec>, kafka: Arc<dyn Kafka>) -> Self {
        let topics = LetterTopic::all(pipeline, sinks, &kafka).into_iter();
        Self(topics.map(|topic| TopicIndex::new(topic, kafka.clone())).collect())
    }

    /// Reads what is new, and says whether anything was. It writes nothing, and may be dropped at any point.
    pub async fn refresh(&mut self) -> Result<bool, Failure> {
        let mut has_changed = false;
        for topic in &mut self.0 {
            has_changed |= topic.refresh().await?;
        }
        Ok(has_changed)
    }

    /// Saves it for later readers, if that spares them much. A failure is only logged.
    pub async fn save(&mut self) {
        for topic in &mut self.0 {
            topic.save().await;
        }
    }

    /// [`refresh`](Self::refresh), and then [`save`](Self::save).
    pub async fn updated(mut self) -> Result<Self, Failure> {
        self.refresh().await?;
        self.save().await;
        Ok(self)
    }

    pub fn count_open(&self, sink: &str) -> usize {
        self.0.iter().map(|topic| topic.open(Some(sink)).count()).sum()
    }

    pub fn is_paused(&self, sink: &SinkSpec) -> bool {
        self.0.iter().any(|topic| topic.is_paused(sink))
    }

    /// A queue of the one letter whose id begins with the given digits.
    pub async fn find<'p>(&self, pipeline: &'p PipelineSpec, digits: &str) -> Result<DeadLetterQueue<'p>, Failure> {
        let id = filter::complete(digits, |range| {
            let ids = self.0.iter().flat_map(|topic| topic.ids_in(range.clone()).take(2));
            BTreeSet::<LetterId>::from_iter(ids).into_iter()
        })?;
        for topic in &self.0 {
            if let Some(places) = topic.places_of(id) {
                let entries = topic.load(&[places], None).await?.into_values().collect();
                return Ok(DeadLetterQueue::of(pipeline, topic.kafka.clone(), entries));
            }
        }
        Err(Failure::blocked("internal", format!("letter {id} has no place in the index")))
    }

    /// The open letters, or one sink's. It reads only those that are not `known` as they stand.
    pub(super) async fn load_open(
        &self,
        sink: Option<&str>,
        known: &Loaded,
        changes: impl Fn() -> Option<ChangeReader>,
    ) -> Result<Loaded, Failure> {
        let mut loaded = Loaded::new();
        for topic in &self.0 {
            let mut missing = Vec::new();
            for places in topic.open(sink).filter_map(|id| topic.places_of(id)) {
                match known.get(&places) {
                    Some(entry) => drop(loaded.insert(places, entry.clone())),
                    None => missing.push(places),
                }
            }
            loaded.extend(topic.load(&missing, changes()).await?);
        }
        Ok(loaded)
    }
}
