//! Avro in Confluent's wire format: a zero byte, the schema's id in a registry, then the value.
//!
//! A value is turned into the JSON that Kafka Connect's own converter would have written, and its schema into
//! Connect's, so that everything after this is the same for both encodings.

mod registry;
mod translate;
mod wrapped;

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value;
use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use tokio::time::Instant;

pub use self::registry::{Registered, Registry, RegistrySettings};
pub use self::wrapped::unwrap_unions;
use super::datum::push_json_string;
use super::error::DecodeError;

/// The most schema text that is remembered. Past it the cache starts afresh, which costs only time.
const MAX_CACHED_BYTES: usize = 16 << 20;
/// The most that one value may take once opened.
const MAX_VALUE_BYTES: usize = 128 << 20;
/// An id that was unknown may be registered a moment later.
const REFUSAL_LIFE: Duration = Duration::from_secs(5);

/// The schema's id and the value, if the bytes are in the wire format. No JSON begins with a zero byte.
pub fn split(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (id, value) = bytes.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), value))
}

pub struct AvroSchema {
    /// As the JSON converter would write it.
    pub connect: String,
    plain: apache_avro::Schema,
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
            || self.refused.get(&id).filter(|(_, at)| at.elapsed() < REFUSAL_LIFE).map(|(why, _)| Err(why.clone()));
        self.known.get(&id).cloned().map(Ok).or_else(refusal)
    }

    pub fn learn(&mut self, id: u32, registered: Option<Registered>) {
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
                self.refused.retain(|_, (_, at)| at.elapsed() < REFUSAL_LIFE);
                self.refused.insert(id, (error.within(format_args!("schema {id}")), Instant::now()));
            }
        }
    }
}

impl AvroSchema {
    /// Replaces `json` with the value's JSON form.
    pub fn to_json(&self, mut bytes: &[u8], json: &mut String) -> Result<(), DecodeError> {
        apache_avro::util::max_allocation_bytes(MAX_VALUE_BYTES);
        // The crate's own text may quote the input.
        let damaged = || DecodeError::new("not valid Avro for its schema");
        let reader = GenericDatumReader::builder(&self.plain).build().map_err(|_| damaged())?;
        let value = reader.read_value(&mut bytes).ok().filter(|_| bytes.is_empty()).ok_or_else(damaged)?;
        json.clear();
        write_json(&value, json).map_err(|_| damaged())
    }
}

/// The schema has no logical types left, so no other variant can occur.
fn write_json(value: &Value, out: &mut String) -> std::fmt::Result {
    match value {
        Value::Null => out.write_str("null"),
        Value::Boolean(flag) => write!(out, "{flag}"),
        Value::Int(number) => write!(out, "{number}"),
        Value::Long(number) => write!(out, "{number}"),
        Value::Float(number) if number.is_finite() => write!(out, "{number:?}"),
        Value::Double(number) if number.is_finite() => write!(out, "{number:?}"),
        Value::Float(number) => write!(out, "\"{}\"", number.to_string().replace("inf", "Infinity")),
        Value::Double(number) => write!(out, "\"{}\"", number.to_string().replace("inf", "Infinity")),
        Value::Bytes(bytes) | Value::Fixed(_, bytes) => write!(out, "\"{}\"", Base64Display::new(bytes, &STANDARD)),
        Value::String(text) | Value::Enum(_, text) => {
            push_json_string(out, text);
            Ok(())
        }
        Value::Union(_, inner) => write_json(inner, out),
        Value::Array(items) => write_all(out, ['[', ']'], items.iter().map(|item| (None, item))),
        Value::Record(fields) => write_all(out, ['{', '}'], fields.iter().map(|(name, value)| (Some(name), value))),
        Value::Map(entries) => {
            let mut entries: Vec<_> = entries.iter().map(|(name, value)| (Some(name), value)).collect();
            entries.sort_unstable_by_key(|(name, _)| *name);
            write_all(out, ['{', '}'], entries.into_iter())
        }
        _ => Err(std::fmt::Error),
    }
}

fn write_all<'a>(
    out: &mut String,
    [open, close]: [char; 2],
    members: impl Iterator<Item = (Option<&'a String>, &'a Value)>,
) -> std::fmt::Result {
    out.push(open);
    for (index, (name, value)) in members.enumerate() {
        out.push_str(if index > 0 { "," } else { "" });
        if let Some(name) = name {
            push_json_string(out, name);
            out.push(':');
        }
        write_json(value, out)?;
        // An array of records repeats their names, so a few bytes can stand for a great deal of JSON.
        if out.len() > MAX_VALUE_BYTES {
            return Err(std::fmt::Error);
        }
    }
    out.write_char(close)
}
