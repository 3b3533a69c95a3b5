//! Splits `{"schema": …, "payload": …}`, compiling each distinct schema once.

use std::sync::Arc;

use foldhash::HashMap;
use serde_json::Value;

use super::Encoding;
use crate::Skip;
use crate::error::DecodeError;
use crate::event::envelope;
use crate::json::datum::{Datum, Fields, NestedObjects};
use crate::schema::connect::Schema;
use crate::schema::layout::{Layout, RowLayout};

/// The most schema text that is remembered. Past it the cache starts afresh, which costs only time.
const MAX_CACHED_BYTES: usize = 16 << 20;

/// A compiled schema.
pub struct CompiledSchema {
    /// Never given to another schema by the same [`FrameParser`].
    pub id: u64,
    pub name: Option<String>,
    pub layout: Layout,
    text: Arc<str>,
}

/// A key or a value, parsed.
pub struct Frame<'a> {
    pub schema: Option<Arc<CompiledSchema>>,
    pub payload: Fields<'a>,
    pub nested: NestedObjects<'a>,
    /// A row's schema came with null in place of the row, which is how a flattened delete can look.
    pub is_null: bool,
    pub encoding: Encoding,
    /// A key that a transformation has reduced to one of its columns, and that may so be no longer unique.
    pub is_reduced: bool,
}

/// How much a value shows of having been written by a connector.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Structure {
    BareRow,
    BareEnvelope,
    /// It has a schema, or a source block.
    Described,
}

/// What a key or a value holds.
pub enum Parsed<'a> {
    Null,
    Frame(Frame<'a>),
    /// One value that is no row, with its schema.
    Single(Arc<CompiledSchema>, Datum<'a>),
    /// One value without a schema.
    Bare,
}

#[derive(Default)]
pub struct FrameParser {
    by_text: HashMap<Arc<str>, Arc<CompiledSchema>>,
    latest_by_topic: HashMap<Arc<str>, Arc<CompiledSchema>>,
    cached_bytes: usize,
    compiled: u64,
}

impl FrameParser {
    pub fn parse<'a>(&mut self, topic: &Arc<str>, bytes: &'a [u8]) -> Result<Parsed<'a>, DecodeError> {
        if let Some(frame) = self.parse_with_latest_schema(topic, bytes) {
            return Ok(Parsed::Frame(frame));
        }
        let outer = match Datum::parse(utf8(bytes)?)? {
            Datum::Null => return Ok(Parsed::Null),
            whole @ Datum::Object(_) => whole.fields()?,
            _ => return Ok(Parsed::Bare),
        };
        // A row may have columns of these names too, but their values are no schema and no row.
        let (schema, payload) = match (outer.0.len(), outer.find("schema"), outer.find("payload")) {
            (2, Some(Datum::Object(schema)), Some(payload)) => (Some(self.compile(topic, schema)?), payload),
            (2, Some(Datum::Null), Some(payload @ (Datum::Object(_) | Datum::Null))) => (None, payload),
            (1, None, Some(payload @ Datum::Object(_))) if !is_one_value(payload) => (None, payload),
            // Apicurio's `ExtJsonConverter` leaves the schema in its registry.
            (2, None, Some(payload @ (Datum::Object(_) | Datum::Null)))
                if outer.find("schemaId").is_some() && !is_one_value(payload) =>
            {
                (None, payload)
            }
            _ => return Ok(Parsed::Frame(Frame::new(None, outer))),
        };
        Parsed::of(schema, payload)
    }

    /// Parses a key or a value that has been converted to JSON, apart from its schema.
    pub fn parse_converted<'a>(
        &mut self,
        topic: &Arc<str>,
        schema: &str,
        json: &'a str,
    ) -> Result<Parsed<'a>, DecodeError> {
        let schema = self.compile(topic, schema)?;
        match Frame::in_one_pass(&schema, json) {
            Some(frame) => Ok(Parsed::Frame(frame)),
            None => Parsed::of(Some(schema), &Datum::parse(json)?),
        }
    }

    /// The schema of a row whose only column has this schema and this name.
    pub fn as_only_column(
        &mut self,
        topic: &Arc<str>,
        schema: &CompiledSchema,
        name: &str,
    ) -> Result<Arc<CompiledSchema>, DecodeError> {
        let members = schema.text.strip_prefix('{').unwrap_or_default();
        self.compile(topic, &format!(r#"{{"type":"struct","fields":[{{"field":{},{members}]}}"#, Value::from(name)))
    }

    /// The schema is four fifths of a record and repeats byte for byte, so comparing it beats parsing it.
    fn parse_with_latest_schema<'a>(&self, topic: &str, bytes: &'a [u8]) -> Option<Frame<'a>> {
        let schema = self.latest_by_topic.get(topic)?;
        let rest = bytes.strip_prefix(br#"{"schema":"#)?.strip_prefix(schema.text.as_bytes())?;
        let payload = std::str::from_utf8(rest.strip_prefix(br#","payload":"#)?.strip_suffix(b"}")?).ok()?;
        Frame::in_one_pass(schema, payload)
    }

    fn compile(&mut self, topic: &Arc<str>, text: &str) -> Result<Arc<CompiledSchema>, DecodeError> {
        if let Some(latest) = self.latest_by_topic.get(topic).filter(|latest| *latest.text == *text) {
            return Ok(latest.clone());
        }
        let schema = match self.by_text.get(text) {
            Some(known) => known.clone(),
            None => {
                let parsed = Schema::parse(text)?;
                let layout = Layout::of(&parsed)?;
                if self.cached_bytes + text.len() > MAX_CACHED_BYTES {
                    *self = Self { compiled: self.compiled, ..Self::default() };
                }
                self.compiled += 1;
                self.cached_bytes += text.len();
                let schema =
                    Arc::new(CompiledSchema { id: self.compiled, name: parsed.name, layout, text: text.into() });
                self.by_text.insert(schema.text.clone(), schema.clone());
                schema
            }
        };
        self.latest_by_topic.insert(topic.clone(), schema.clone());
        Ok(schema)
    }
}

impl<'a> Frame<'a> {
    pub fn new(schema: Option<Arc<CompiledSchema>>, payload: Fields<'a>) -> Self {
        let encoding = if schema.is_some() { Encoding::Json } else { Encoding::BareJson };
        Self { schema, payload, nested: NestedObjects::default(), is_null: false, encoding, is_reduced: false }
    }

    /// The layout of its schema, if that is a plain row's.
    pub fn row_layout(&self) -> Option<(u64, &RowLayout)> {
        let schema = self.schema.as_ref()?;
        if let Layout::Row(layout) = &schema.layout { Some((schema.id, layout)) } else { None }
    }

    pub fn schema_name(&self) -> Option<&str> {
        self.schema.as_ref()?.name.as_deref()
    }

    pub fn is_envelope(&self) -> bool {
        self.schema.as_ref().is_some_and(|schema| matches!(schema.layout, Layout::Envelope(_)))
            || envelope::is_envelope(&self.payload)
    }

    /// It is told whether this is an envelope, since finding that out without a schema parses the source block.
    pub fn structure(&self, is_envelope: bool) -> Structure {
        match &self.schema {
            None if !is_envelope => Structure::BareRow,
            None if self.payload.get("source").is_null() => Structure::BareEnvelope,
            _ => Structure::Described,
        }
    }

    /// Which of Debezium's other records this value is, if it is no change.
    pub fn skip_reason(&self, key: Option<&Fields<'_>>) -> Option<Skip> {
        match self.schema.as_ref().map(|schema| &schema.layout) {
            Some(Layout::Skip(skip)) => Some(*skip),
            Some(_) => envelope::is_message(&self.payload).then_some(Skip::LogicalMessage),
            None => envelope::skip_reason(&self.payload, key),
        }
    }

    /// The quick way, for a payload that is a sound object. The other way says what is wrong with the rest.
    fn in_one_pass(schema: &Arc<CompiledSchema>, payload: &'a str) -> Option<Self> {
        let (payload, nested) =
            NestedObjects::parse(payload).ok().filter(|_| !matches!(schema.layout, Layout::Other))?;
        Some(Self { nested, ..Self::new(Some(schema.clone()), payload) })
    }
}

impl<'a> Parsed<'a> {
    fn of(schema: Option<Arc<CompiledSchema>>, payload: &Datum<'a>) -> Result<Self, DecodeError> {
        Ok(match (schema, payload) {
            (Some(schema), Datum::Null) if matches!(schema.layout, Layout::Row(_)) => {
                Self::Frame(Frame { is_null: true, ..Frame::new(Some(schema), Fields::default()) })
            }
            (_, Datum::Null) => Self::Null,
            (Some(schema), _) if matches!(schema.layout, Layout::Other) => Self::Single(schema, payload.clone()),
            (schema, _) => Self::Frame(Frame::new(schema, payload.fields()?)),
        })
    }

    /// Refuses what is no object.
    pub fn frame(self) -> Result<Option<Frame<'a>>, DecodeError> {
        match self {
            Self::Null => Ok(None),
            Self::Frame(frame) => Ok(Some(frame)),
            Self::Single(..) | Self::Bare => Err(DecodeError::expected("an object")),
        }
    }
}

pub fn utf8(bytes: &[u8]) -> Result<&str, DecodeError> {
    str::from_utf8(bytes).map_err(|_| DecodeError::new("not valid JSON (not UTF-8)"))
}

pub fn refuse_stringified(bytes: &[u8]) -> Result<(), DecodeError> {
    if bytes.starts_with(b"Struct{") {
        return Err(DecodeError::new("Kafka Connect's StringConverter wrote it, which loses the types")
            .with_fix("read the topics of a connector whose value.converter writes JSON, Avro or Protobuf")
            .of_every_record());
    }
    Ok(())
}

/// Whether an object is a column's value: a decimal of its own scale, or a shape.
fn is_one_value(object: &Datum<'_>) -> bool {
    object.fields().is_ok_and(|members| {
        members.find("wkb").is_some()
            || (members.0.len() == 2 && members.find("scale").and(members.find("value")).is_some())
    })
}
