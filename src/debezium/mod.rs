//! From a record's bytes to a [`Change`].
//!
//! A record is split into its schema and its payload (`frame`). Each distinct schema is compiled once into a codec
//! for each column (`schema`, `layout`, `codec`), and the payload is read through them without being copied (`datum`).

mod budget;
mod calendar;
mod codec;
mod container;
mod datum;
mod doubts;
mod envelope;
mod error;
mod frame;
mod iso;
mod layout;
mod number;
mod padding;
mod placeholder;
mod schema;
mod settings;
mod source;
mod spatial;
mod tables;
#[cfg(test)]
mod tests;

use deltafan_core::{Change, Failure};

use self::envelope::Envelopes;
use self::error::DecodeError;
use self::frame::Frames;
use self::layout::Layout;
pub use self::settings::Settings;
use crate::record::Record;

/// Changes with each start of the connector. Older versions lack it.
pub const RUN_ID_HEADER: &str = "__debezium.context.runId";

/// What a record holds.
#[derive(Debug, PartialEq)]
pub enum Decoded {
    Change(Change),
    Skip(Skip),
}

/// The records that Debezium writes besides changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skip {
    Tombstone,
    Heartbeat,
    SchemaChange,
    Transaction,
    /// From `pg_logical_emit_message`.
    LogicalMessage,
}

/// Decodes one sink's records, remembering their schemas.
pub struct Decoder {
    keys: Frames,
    values: Frames,
    envelopes: Envelopes,
}

impl Decoder {
    pub fn new(settings: &Settings) -> Self {
        Self { keys: Frames::default(), values: Frames::default(), envelopes: Envelopes::new(settings) }
    }

    pub fn decode(&mut self, record: &Record) -> Result<Decoded, Failure> {
        self.read(record).map_err(Failure::from)
    }

    fn read(&mut self, record: &Record) -> Result<Decoded, DecodeError> {
        let topic = &record.origin.partition.topic;
        let Some(value) =
            self.values.open(topic, record.value.as_deref()).map_err(|error| error.within("the value"))?
        else {
            return Ok(Decoded::Skip(Skip::Tombstone));
        };
        let compiled = value.schema.ok_or_else(|| {
            DecodeError::new("the value has no schema").with_fix("set value.converter.schemas.enable=true")
        })?;
        match &compiled.layout {
            Layout::Notice(skip) => Ok(Decoded::Skip(*skip)),
            Layout::Envelope(row) => {
                let key = self.keys.open(topic, record.key.as_deref()).map_err(|error| error.within("the key"))?;
                self.envelopes.read(record, (compiled.id, row), &value.payload, key).map(Decoded::Change)
            }
            Layout::Row(_) | Layout::Other => Err(DecodeError::new("the value is not a Debezium change event")
                .with_fix("leave this topic out of source.topics, or remove the transformation that reshapes it")),
        }
    }
}
