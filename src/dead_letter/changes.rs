//! Decoding outside the delivery loop.

use deltafan_core::{Change, Failure};

use crate::config::Config;
use crate::debezium::{Decoded, Decoder};
use crate::record::Record;

/// Decodes records as the pipeline would today, which need not be as it did when it first read them.
pub struct Changes(Decoder);

impl Changes {
    pub fn new(config: &Config) -> Self {
        Self(Decoder::new(&config.connector))
    }

    /// A record's change, or `None` for a tombstone, a heartbeat and the like.
    pub async fn of(&mut self, record: &Record) -> Result<Option<Change>, Failure> {
        Ok(match self.0.decode(record)? {
            Decoded::Change(change) => Some(change),
            Decoded::Skip(_) => None,
        })
    }
}
