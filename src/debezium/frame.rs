//! Splits `{"schema": …, "payload": …}`, compiling each distinct schema once.

use std::collections::HashMap;
use std::sync::Arc;

use super::datum::{Datum, Fields};
use super::error::DecodeError;
use super::layout::Layout;
use super::schema::Schema;

/// The most schema text that is remembered. Past it the cache starts afresh, which costs only time.
const MAX_CACHED_BYTES: usize = 16 << 20;

/// A compiled schema.
pub struct Compiled {
    /// Never given to another schema by the same [`Frames`].
    pub id: u64,
    pub layout: Layout,
    text: Arc<str>,
}

/// A key or a value, opened.
pub struct Frame<'a> {
    pub schema: Option<Arc<Compiled>>,
    pub payload: Fields<'a>,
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
        let text = std::str::from_utf8(bytes).map_err(|_| DecodeError::new("not valid JSON (not UTF-8)"))?;
        let outer = match Datum::parse(text)? {
            Datum::Null => return Ok(None),
            whole => whole.fields()?,
        };
        let (schema, payload) = match (outer.find("schema"), outer.find("payload")) {
            (Some(Datum::Object(_) | Datum::Null), Some(Datum::Null)) if outer.0.len() == 2 => return Ok(None),
            (Some(Datum::Object(schema)), Some(payload)) if outer.0.len() == 2 => (*schema, payload.fields()?),
            _ => return Ok(Some(Frame { schema: None, payload: outer })),
        };
        let schema = self.compile(schema)?;
        self.latest_by_topic.insert(topic.clone(), schema.clone());
        Ok(Some(Frame { schema: Some(schema), payload }))
    }

    /// The schema is four fifths of a record and repeats byte for byte, so comparing it beats parsing it.
    fn open_like_latest<'a>(&self, topic: &str, bytes: &'a [u8]) -> Option<Frame<'a>> {
        let schema = self.latest_by_topic.get(topic)?;
        let rest = bytes.strip_prefix(br#"{"schema":"#)?.strip_prefix(schema.text.as_bytes())?;
        let payload = std::str::from_utf8(rest.strip_prefix(br#","payload":"#)?.strip_suffix(b"}")?).ok()?;
        Some(Frame { schema: Some(schema.clone()), payload: Fields::parse(payload).ok()? })
    }

    fn compile(&mut self, text: &str) -> Result<Arc<Compiled>, DecodeError> {
        if let Some(known) = self.by_text.get(text) {
            return Ok(known.clone());
        }
        let layout = Layout::of(&Schema::parse(text)?)?;
        if self.cached_bytes + text.len() > MAX_CACHED_BYTES {
            *self = Self { compiled: self.compiled, ..Self::default() };
        }
        self.compiled += 1;
        self.cached_bytes += text.len();
        let schema = Arc::new(Compiled { id: self.compiled, layout, text: text.into() });
        self.by_text.insert(schema.text.clone(), schema.clone());
        Ok(schema)
    }
}
