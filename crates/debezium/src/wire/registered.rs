//! The schemas that a registry has given, each ready to turn payloads into JSON.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde_json::Value;
use tokio::time::Instant;

use super::avro::AvroSchema;
use super::frame::utf8;
use super::protobuf::ProtobufSchema;
use super::schema_id::SchemaId;
use super::{Encoding, json_schema};
use crate::Registered;
use crate::error::DecodeError;

/// The most schema text that is remembered. Past it the cache starts afresh, which costs only time.
const MAX_CACHED_BYTES: usize = 16 << 20;
/// An id that was unknown may be registered a moment later.
const REFUSAL_TTL: Duration = Duration::from_secs(5);

/// A named type is written out wherever it is used. This bounds one that uses itself, or others many times over.
#[derive(Default)]
pub struct TypeLimit(usize);

impl TypeLimit {
    pub fn count(&mut self, depth: usize) -> Result<(), DecodeError> {
        self.0 += 1;
        if depth > 24 || self.0 > 50_000 {
            return Err(DecodeError::new("it is recursive, nested too deeply, or too large"));
        }
        Ok(())
    }
}

pub enum RegisteredSchema {
    Avro(AvroSchema),
    Protobuf(ProtobufSchema),
    /// Its payloads are JSON already, and this is the schema in Connect's form.
    Json(String, Encoding),
}

/// A payload as Kafka Connect's JSON converter would have written it.
pub struct Converted<'s, 'a> {
    pub schema: &'s str,
    pub json: Cow<'a, str>,
}

impl RegisteredSchema {
    fn new(registered: &Registered) -> Result<Self, DecodeError> {
        // Apicurio keeps Connect's own schemas too, and does not say which are such.
        let is_connects = || serde_json::from_str(&registered.text).is_ok_and(|it: Value| it["optional"].is_boolean());
        match registered.format.as_deref() {
            None if is_connects() => Ok(Self::Json(registered.text.clone(), Encoding::Json)),
            None | Some("AVRO") => AvroSchema::new(registered).map(Self::Avro),
            Some("PROTOBUF") => ProtobufSchema::new(registered).map(Self::Protobuf),
            Some("JSON") => json_schema::translate(registered).map(|it| Self::Json(it, Encoding::JsonSchema)),
            Some(_) => Err(DecodeError::new("it is neither Avro, Protobuf nor JSON Schema")),
        }
    }

    pub fn encoding(&self) -> Encoding {
        match self {
            Self::Avro(_) => Encoding::Avro,
            Self::Protobuf(_) => Encoding::Protobuf,
            Self::Json(_, encoding) => *encoding,
        }
    }

    pub fn convert<'a>(&self, payload: Cow<'a, [u8]>) -> Result<Converted<'_, 'a>, DecodeError> {
        match (self, payload) {
            (Self::Avro(avro), payload) => {
                Ok(Converted { schema: &avro.connect, json: avro.to_json(&payload)?.into() })
            }
            (Self::Protobuf(protobuf), payload) => protobuf.convert(&payload),
            (Self::Json(schema, _), Cow::Borrowed(bytes)) => Ok(Converted { schema, json: utf8(bytes)?.into() }),
            (Self::Json(..), Cow::Owned(_)) => Err(DecodeError::new("its header has more than a schema's id")),
        }
    }

    fn size(&self) -> usize {
        match self {
            Self::Avro(avro) => avro.connect.len(),
            Self::Protobuf(protobuf) => protobuf.size(),
            Self::Json(schema, _) => schema.len(),
        }
    }
}

/// What the registry has said so far.
#[derive(Default)]
pub struct Schemas {
    known: HashMap<SchemaId, Arc<RegisteredSchema>>,
    cached_bytes: usize,
    refused: HashMap<SchemaId, (DecodeError, Instant)>,
}

impl Schemas {
    /// `None` if the registry has to be asked.
    pub fn get(&self, id: SchemaId) -> Option<Result<Arc<RegisteredSchema>, DecodeError>> {
        let refusal =
            || self.refused.get(&id).filter(|(_, at)| at.elapsed() < REFUSAL_TTL).map(|(why, _)| Err(why.clone()));
        self.known.get(&id).cloned().map(Ok).or_else(refusal)
    }

    pub fn store(&mut self, id: SchemaId, registered: Option<Registered>) {
        let unknown = || {
            DecodeError::new("the registry does not know it")
                .with_fix("check that schema_registry.url is the connector's registry")
        };
        match registered.ok_or_else(unknown).and_then(|registered| RegisteredSchema::new(&registered)) {
            Ok(schema) => {
                if self.cached_bytes > MAX_CACHED_BYTES {
                    (self.known, self.cached_bytes) = Default::default();
                }
                self.cached_bytes += schema.size();
                self.known.insert(id, Arc::new(schema));
            }
            Err(error) => {
                self.refused.retain(|_, (_, at)| at.elapsed() < REFUSAL_TTL);
                self.refused.insert(id, (error.within(format_args!("schema {id}")), Instant::now()));
            }
        }
    }
}
