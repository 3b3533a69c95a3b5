//! Decoding outside the delivery loop.

use deltafan_core::{Change, Class, Destination, Failure, MessageFormat, Record, code};
use deltafan_debezium::{Decoded, Decoder, Settings};

use super::Letter;
use super::entry::{ChangeSummary, Interner};
use crate::delivery::Intake;
use crate::selection::Selection;
use crate::{PipelineSpec, SinkSpec, decoder_for};

/// Decodes records as the pipeline would today, which need not be as it did when it first read them.
pub struct ChangeReader(Intake);

/// What a record is to a sink.
pub(super) enum RecordView {
    /// A tombstone, a heartbeat and the like.
    Nothing,
    /// It cannot be decoded, or the sink's rules fail on it.
    Unreadable,
    /// The source's change, and what the sink takes of it.
    Change { change_summary: ChangeSummary, seen: Option<Box<Change>> },
}

impl RecordView {
    pub fn seen(&self) -> Option<&Change> {
        match self {
            Self::Change { seen, .. } => seen.as_deref(),
            Self::Nothing | Self::Unreadable => None,
        }
    }
}

impl ChangeReader {
    pub fn new(decoding: &Settings) -> Self {
        Self(Intake::new(Decoder::new(decoding), Selection::default(), MessageFormat::default()))
    }

    /// For changes that are to be delivered.
    pub fn for_sink(pipeline: &PipelineSpec, sink: &SinkSpec, destination: &Destination) -> Self {
        Self(Intake::new(decoder_for(&pipeline.decoding, destination), sink.selection.clone(), sink.encoder.format))
    }

    /// A record's change, or `None` for a tombstone, a heartbeat and the like.
    pub async fn of(&mut self, record: &Record) -> Result<Option<Change>, Failure> {
        self.decode(record, &mut false).await
    }

    /// A tombstone becomes a letter only where it is a delete.
    pub async fn of_letter(&mut self, letter: &Letter) -> Result<Option<Change>, Failure> {
        self.decode(&letter.record, &mut true).await.map_err(|failure| about(letter, failure))
    }

    /// `None` too if the letter's record is at fault.
    pub async fn if_decodable(&mut self, letter: &Letter) -> Result<Option<Change>, Failure> {
        match self.of_letter(letter).await {
            Err(failure) if failure.class == Class::Rejected => Ok(None),
            other => other,
        }
    }

    /// A letter's change as its sink is to see it, if at all.
    pub async fn as_seen(&mut self, letter: &Letter) -> Result<Option<Change>, Failure> {
        let Some(change) = self.of_letter(letter).await? else { return Ok(None) };
        self.0.selection.prepare(&change).await?;
        self.0.present(&letter.record, change).map_err(|failure| about(letter, failure))
    }

    /// Takes a record through the sink's rules. `flattened` is its partition's, and is brought up to date.
    pub(super) async fn read(
        &mut self,
        record: &Record,
        flattened: &mut bool,
        destination: &Destination,
    ) -> Result<RecordView, Failure> {
        let is_taken = |seen: &Change| destination.replica().is_none_or(|replica| !replica.ignores(seen));
        let view = async {
            let Some(change) = self.decode(record, flattened).await? else { return Ok(RecordView::Nothing) };
            self.0.selection.prepare(&change).await?;
            let change_summary = ChangeSummary::of(&change, &mut Interner::default());
            Ok(RecordView::Change {
                change_summary,
                seen: self.0.present(record, change)?.filter(is_taken).map(Box::new),
            })
        };
        view.await.or_else(|failure: Failure| match self.0.decoder.table_of(record) {
            Some(table) if !self.0.selection.wants_table(&table) => Ok(RecordView::Nothing),
            _ if failure.class == Class::Rejected => Ok(RecordView::Unreadable),
            _ => Err(failure),
        })
    }

    async fn decode(&mut self, record: &Record, flattened: &mut bool) -> Result<Option<Change>, Failure> {
        Ok(match self.0.decoder.decode(record, flattened).await? {
            Decoded::Change(change) => Some(change),
            Decoded::Skip(_) => None,
        })
    }
}

/// A record that was skipped because it blocked its sink must not block the work on other letters.
fn about(letter: &Letter, failure: Failure) -> Failure {
    let is_known = failure.class == Class::Blocked && letter.code == code::SKIPPED_UNDECODED;
    if is_known { Failure { class: Class::Rejected, ..failure } } else { failure }
}
