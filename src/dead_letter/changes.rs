//! Decoding outside the delivery loop.

use deltafan_core::{Change, Class, Destination, Failure};

use super::Letter;
use crate::config::{Config, SinkConfig};
use crate::debezium::{Decoded, Decoder};
use crate::delivery::Intake;
use crate::message::Format;
use crate::record::Record;
use crate::selection::Selection;

/// Decodes records as the pipeline would today, which need not be as it did when it first read them.
pub struct Changes(Intake);

impl Changes {
    pub fn new(config: &Config) -> Self {
        Self(Intake::new(Decoder::new(&config.decoding), Selection::default(), Format::default()))
    }

    /// For changes that are to be delivered.
    pub fn for_sink(config: &Config, sink: &SinkConfig, destination: &Destination) -> Self {
        Self(Intake::new(Decoder::for_sink(&config.decoding, destination), sink.selection.clone(), sink.format))
    }

    /// A record's change, or `None` for a tombstone, a heartbeat and the like.
    pub async fn of(&mut self, record: &Record) -> Result<Option<Change>, Failure> {
        self.decode(record, false).await
    }

    /// A tombstone becomes a letter only where it is a delete.
    pub async fn of_letter(&mut self, letter: &Letter) -> Result<Option<Change>, Failure> {
        self.decode(&letter.record, true).await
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
        self.of_letter(letter).await?.map_or(Ok(None), |change| self.0.present(&letter.record, change))
    }

    async fn decode(&mut self, record: &Record, mut flattened: bool) -> Result<Option<Change>, Failure> {
        Ok(match self.0.decoder.decode(record, &mut flattened).await? {
            Decoded::Change(change) => Some(change),
            Decoded::Skip(_) => None,
        })
    }
}
