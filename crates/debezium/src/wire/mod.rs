//! Wire formats: from the bytes of a key or a value to a schema and a payload in JSON.
//!
//! A value in a registry's format is turned into the JSON that Kafka Connect's own converter would have written, and
//! its schema into Connect's, so that everything after this is the same for all of them.

pub mod avro;
mod cloud_event;
pub mod frame;
mod json_schema;
pub mod key;
pub mod parser;
mod protobuf;
pub mod registered;
pub mod schema_id;

use std::fmt;

use deltafan_core::Record;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Key,
    Value,
}

impl Part {
    fn of(self, record: &Record) -> Option<&[u8]> {
        match self {
            Self::Key => record.key.as_deref(),
            Self::Value => record.value.as_deref(),
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Key { "the key" } else { "the value" })
    }
}

/// What a converter has written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Json,
    BareJson,
    Avro,
    JsonSchema,
    Protobuf,
    Text,
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Json => "JSON with schemas",
            Self::BareJson => "JSON without schemas",
            Self::Avro => "Avro",
            Self::JsonSchema => "JSON Schema",
            Self::Protobuf => "Protobuf",
            Self::Text => "plain text",
        })
    }
}
