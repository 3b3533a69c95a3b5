//! The open letters, for those who ask again and again. It reads only what is new.

use std::sync::Arc;

use deltafan_core::Failure;
use deltafan_debezium::Settings;

use super::index::Loaded;
use super::{ChangeReader, LetterEntry, LetterIndex};
use crate::ports::Kafka;
use crate::{PipelineSpec, SinkSpec};

pub struct OpenLetterIndex {
    pub index: LetterIndex,
    /// Set if one sink's letters are to be decoded, and the others left out.
    decoding: Option<(String, Settings)>,
    loaded: Loaded,
    /// Unset while it may be behind the index.
    open: Option<OpenLetters>,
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
        Self { index: LetterIndex::new(pipeline, sinks, kafka), decoding: None, loaded: Loaded::new(), open: None }
    }

    /// Has one sink's letters only, and summarises each one's change.
    pub(super) fn decoding(pipeline: &PipelineSpec, sink: &SinkSpec, kafka: Arc<dyn Kafka>) -> Self {
        let decoding = Some((sink.name.clone(), pipeline.decoding.clone()));
        Self { decoding, ..Self::new(&pipeline.name, [sink], kafka) }
    }

    /// The letters that are open now. It may be dropped at any point.
    pub async fn refresh(&mut self) -> Result<OpenLetters, Failure> {
        let known = self.open.take();
        if let (false, Some(open)) = (self.index.refresh().await?, known) {
            return Ok(self.open.insert(open).clone());
        }
        let (sink, decoding) = self.decoding.as_ref().map(|(sink, decoding)| (sink.as_str(), decoding)).unzip();
        self.loaded = self.index.load_open(sink, &self.loaded, || decoding.map(ChangeReader::new)).await?;
        let mut open = Vec::from_iter(self.loaded.values().cloned());
        open.sort_unstable_by(LetterEntry::by_age);
        Ok(self.open.insert(OpenLetters(Arc::new(open))).clone())
    }
}
