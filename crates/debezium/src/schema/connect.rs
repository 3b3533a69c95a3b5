//! Kafka Connect's description of a value.

use std::collections::HashMap;
use std::str::FromStr;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::error::DecodeError;

/// Room for the most columns that a source allows, each with long names and propagated types.
const MAX_SCHEMA_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Type {
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    #[serde(alias = "float32")]
    Float,
    #[serde(alias = "float64")]
    Double,
    String,
    Bytes,
    Array,
    Map,
    Struct,
}

#[derive(Debug, Deserialize)]
pub struct Schema {
    pub r#type: Type,
    /// The logical type, such as `io.debezium.time.Date`.
    pub name: Option<String>,
    /// The name of the struct member that this describes.
    #[serde(default)]
    pub field: String,
    #[serde(default)]
    pub optional: bool,
    pub default: Option<Box<RawValue>>,
    #[serde(default)]
    parameters: HashMap<String, Option<String>>,
    #[serde(default)]
    pub fields: Vec<Schema>,
    pub items: Option<Box<Schema>>,
    /// Only in a schema translated from Protobuf's: the converter would have dropped a `name`.
    #[serde(default)]
    pub lacks_logical_type: bool,
    /// Only there too: NULL is written as the type's zero.
    #[serde(default)]
    pub hides_null: bool,
}

impl Schema {
    /// serde_json refuses nesting deeper than 128, which also bounds all recursion over a schema.
    pub fn parse(json: &str) -> Result<Self, DecodeError> {
        if json.len() > MAX_SCHEMA_BYTES {
            return Err(DecodeError::new("its schema is larger than the limit of 4 MiB"));
        }
        serde_json::from_str(json).map_err(|error| {
            DecodeError::new(format!(
                "its schema is not one of Kafka Connect's, or is nested too deeply (at column {})",
                error.column()
            ))
        })
    }

    pub fn member(&self, name: &str) -> Option<&Self> {
        self.fields.iter().find(|member| member.field == name)
    }

    pub fn parameter<T: FromStr>(&self, name: &str) -> Option<T> {
        self.parameters.get(name)?.as_ref()?.parse().ok()
    }
}
