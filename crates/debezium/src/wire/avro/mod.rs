//! Avro in Confluent's wire format: a zero byte, the schema's id in a registry, then the value.
//!
//! A value is turned into the JSON that Kafka Connect's own converter would have written, and its schema into
//! Connect's, so that everything after this is the same for both encodings.

mod binary;
mod json_encoding;
mod translate;

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use self::binary::Encoding;
pub use self::json_encoding::unwrap_unions;
use crate::Registered;
use crate::error::DecodeError;

/// The most schema text that is remembered. Past it the cache starts afresh, which costs only time.
const MAX_CACHED_BYTES: usize = 16 << 20;
/// An id that was unknown may be registered a moment later.
const REFUSAL_TTL: Duration = Duration::from_secs(5);

/// The schema's id and the value, if the bytes are in the wire format. No JSON begins with a zero byte.
pub fn split(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (id, value) = bytes.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), value))
}

pub struct AvroSchema {
    /// As the JSON converter would write it.
    pub connect: String,
    encoding: Encoding,
}

/// What the registry has said so far.
#[derive(Default)]
pub struct Schemas {
    known: HashMap<u32, Arc<AvroSchema>>,
    cached_bytes: usize,
    refused: HashMap<u32, (DecodeError, Instant)>,
}

impl Schemas {
    /// `None` if the registry has to be asked.
    pub fn get(&self, id: u32) -> Option<Result<Arc<AvroSchema>, DecodeError>> {
        let refusal =
            || self.refused.get(&id).filter(|(_, at)| at.elapsed() < REFUSAL_TTL).map(|(why, _)| Err(why.clone()));
        self.known.get(&id).cloned().map(Ok).or_else(refusal)
    }

    pub fn store(&mut self, id: u32, registered: Option<Registered>) {
        let unknown = || {
            DecodeError::new("the registry does not know it")
                .with_fix("check that schema_registry.url is the connector's registry")
        };
        match registered.ok_or_else(unknown).and_then(|registered| translate::translate(&registered)) {
            Ok(schema) => {
                if self.cached_bytes > MAX_CACHED_BYTES {
                    (self.known, self.cached_bytes) = Default::default();
                }
                self.cached_bytes += schema.connect.len();
                self.known.insert(id, Arc::new(schema));
            }
            Err(error) => {
                self.refused.retain(|_, (_, at)| at.elapsed() < REFUSAL_TTL);
                self.refused.insert(id, (error.within(format_args!("schema {id}")), Instant::now()));
            }
        }
    }
}

impl AvroSchema {
    pub fn to_json(&self, bytes: &[u8]) -> Result<String, DecodeError> {
        self.encoding.to_json(bytes).ok_or_else(|| DecodeError::new("not valid Avro for its schema"))
    }
}
