//! Splits `{"schema": …, "payload": …}`, compiling each distinct schema once.

use std::sync::Arc;

use foldhash::HashMap;

use super::datum::{Datum, Fields, Preopened};
use super::error::DecodeError;
use super::layout::Layout;
use super::schema::Schema;
use super::{Skip, event};

/// The most schema text that is remembered. Past it the cache starts afresh, which costs only time.
const MAX_CACHED_BYTES: usize = 16 << 20;

/// A compiled schema.
pub struct Compiled {
    /// Never given to another schema by the same [`Frames`].
    pub id: u64,
    pub name: Option<String>,
    pub layout: Layout,
    text: Arc<str>,
}

/// A key or a value, opened.
pub struct Frame<'a> {
    pub schema: Option<Arc<Compiled>>,
    pub payload: Fields<'a>,
    pub preopened: Preopened<'a>,
    /// A row's schema came with null in place of the row, which is how a flattened delete can look.
    pub is_null: bool,
}

#[derive(Default)]
pub struct Frames {
    by_text: HashMap<Arc<str>, Arc<Compiled>>,
    latest_by_topic: HashMap<Arc<str>, Arc<Compiled>>,
    cached_bytes: usize,
    compiled: u64,
}

impl Frames {
    /// Opens a key or a value, unless it is null.
    pub fn open<'a>(&mut self, topic: &Arc<str>, bytes: Option<&'a [u8]>) -> Result<Option<Frame<'a>>, DecodeError> {
        let Some(bytes) = bytes else { return Ok(None) };
        if let Some(frame) = self.open_like_latest(topic, bytes) {
            return Ok(Some(frame));
        }
        if bytes.starts_with(b"Struct{") {
            return Err(DecodeError::new("Kafka Connect's StringConverter wrote it, which loses the types")
                .with_fix("set the connector's converters to the JSON converter, or to an Avro converter"));
        }
        let text = std::str::from_utf8(bytes).map_err(|_| DecodeError::new("not valid JSON (not UTF-8)"))?;
        let outer = match Datum::parse(text)? {
            Datum::Null => return Ok(None),
            whole => whole.fields()?,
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
            _ => return Ok(Some(Frame::new(None, outer))),
        };
        Frame::of(schema, payload)
    }

    /// Opens a key or a value that has been converted to JSON, apart from its schema.
    pub fn open_converted<'a>(
        &mut self,
        topic: &Arc<str>,
        schema: &str,
        json: &'a str,
    ) -> Result<Option<Frame<'a>>, DecodeError> {
        let schema = self.compile(topic, schema)?;
        match Frame::in_one_pass(&schema, json) {
            Some(frame) => Ok(Some(frame)),
            None => Frame::of(Some(schema), &Datum::parse(json)?),
        }
    }

    /// The schema is four fifths of a record and repeats byte for byte, so comparing it beats parsing it.
    fn open_like_latest<'a>(&self, topic: &str, bytes: &'a [u8]) -> Option<Frame<'a>> {
        let schema = self.latest_by_topic.get(topic)?;
        let rest = bytes.strip_prefix(br#"{"schema":"#)?.strip_prefix(schema.text.as_bytes())?;
        let payload = std::str::from_utf8(rest.strip_prefix(br#","payload":"#)?.strip_suffix(b"}")?).ok()?;
        Frame::in_one_pass(schema, payload)
    }

    fn compile(&mut self, topic: &Arc<str>, text: &str) -> Result<Arc<Compiled>, DecodeError> {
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
                let schema = Arc::new(Compiled { id: self.compiled, name: parsed.name, layout, text: text.into() });
                self.by_text.insert(schema.text.clone(), schema.clone());
                schema
            }
        };
        self.latest_by_topic.insert(topic.clone(), schema.clone());
        Ok(schema)
    }
}

impl<'a> Frame<'a> {
    fn new(schema: Option<Arc<Compiled>>, payload: Fields<'a>) -> Self {
        Self { schema, payload, preopened: Preopened::default(), is_null: false }
    }

    pub fn schema_name(&self) -> Option<&str> {
        self.schema.as_ref()?.name.as_deref()
    }

    pub fn is_envelope(&self) -> bool {
        self.schema.as_ref().is_some_and(|schema| matches!(schema.layout, Layout::Envelope(_)))
            || event::is_envelope(&self.payload)
    }

    /// Which of Debezium's other records this value is, if it is no change.
    pub fn notice(&self, key: Option<&Fields<'_>>) -> Option<Skip> {
        match self.schema.as_ref().map(|schema| &schema.layout) {
            Some(Layout::Notice(skip)) => Some(*skip),
            Some(_) => None,
            None => event::notice(&self.payload, key),
        }
    }

    /// The quick way, for a payload that is a sound object. The other way says what is wrong with the rest.
    fn in_one_pass(schema: &Arc<Compiled>, payload: &'a str) -> Option<Self> {
        let (payload, preopened) = Preopened::parse(payload).ok()?;
        Some(Self { schema: Some(schema.clone()), payload, preopened, is_null: false })
    }

    fn of(schema: Option<Arc<Compiled>>, payload: &Datum<'a>) -> Result<Option<Self>, DecodeError> {
        if !payload.is_null() {
            return Ok(Some(Self::new(schema, payload.fields()?)));
        }
        let is_row = schema.as_ref().is_some_and(|schema| matches!(schema.layout, Layout::Row(_)));
        Ok(is_row.then(|| Self { is_null: true, ..Self::new(schema, Fields::default()) }))
    }
}

/// Whether an object is a column's value: a decimal of its own scale, or a shape.
fn is_one_value(object: &Datum<'_>) -> bool {
    object.fields().is_ok_and(|members| {
        members.find("wkb").is_some()
            || (members.0.len() == 2 && members.find("scale").and(members.find("value")).is_some())
    })
}
