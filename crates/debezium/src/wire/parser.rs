//! Tells how a key and a value are encoded, and parses each as a frame.

use std::borrow::Cow;
use std::sync::Arc;

use deltafan_core::Record;

use super::frame::{Frame, FrameParser, Parsed, refuse_stringified, utf8};
use super::key::KeyReader;
use super::registered::{Converted, RegisteredSchema, Schemas};
use super::schema_id::{ApicurioIds, Framed, SchemaId};
use super::{Encoding, Part, cloud_event};
use crate::error::DecodeError;
use crate::json::datum::Fields;
use crate::lookup::{LookupResult, Undecoded};
use crate::{Format, RUN_ID_HEADER, Registered, SchemaRegistry, Settings};

pub struct RecordParser {
    format: Format,
    registry: Option<Arc<dyn SchemaRegistry>>,
    apicurio_ids: [ApicurioIds; 2],
    frames: [FrameParser; 2],
    schemas: Schemas,
    keys: KeyReader,
}

type RegisteredPayload<'a> = (Arc<RegisteredSchema>, Cow<'a, [u8]>);

pub struct ParsedRecord<'a> {
    pub key: Option<Frame<'a>>,
    pub value: Option<Frame<'a>>,
}

impl RecordParser {
    pub fn new(settings: &Settings) -> Self {
        Self {
            format: settings.format,
            registry: settings.registry.clone(),
            apicurio_ids: settings.apicurio_ids,
            frames: Default::default(),
            schemas: Schemas::default(),
            keys: KeyReader::new(settings),
        }
    }

    /// `json` holds the key and the value if they have to be converted.
    pub fn parse<'a>(&mut self, record: &'a Record, json: &'a mut [String; 2]) -> Result<ParsedRecord<'a>, Undecoded> {
        let [key_json, value_json] = json;
        let value = self.parse_value(record, value_json)?;
        let is_other = |value: &Frame<'_>| match self.format {
            Format::Json => matches!(value.encoding, Encoding::Avro | Encoding::Protobuf),
            format => format == Format::Avro && value.encoding != Encoding::Avro,
        };
        if value.as_ref().is_some_and(is_other) {
            return Err(DecodeError::not_the_format("encoding").into());
        }
        let key = match self.parse_key(record, key_json, value.as_ref()) {
            // The key of a record that is no change does not matter, and may be a bare string.
            Err(Undecoded::Failed(_)) if value.as_ref().is_some_and(|value| value.skip_reason(None).is_some()) => None,
            key => key?,
        };
        Ok(ParsedRecord { key, value })
    }

    pub fn parse_value<'a>(
        &mut self,
        record: &'a Record,
        json: &'a mut String,
    ) -> Result<Option<Frame<'a>>, Undecoded> {
        let (Some(bytes), topic) = (record.value.as_deref(), &record.origin.partition.topic) else { return Ok(None) };
        let frame = match self.registered(record, Part::Value)? {
            Some((schema, payload)) => self
                .convert(topic, Part::Value, (&schema, payload), json)
                .and_then(Parsed::frame)
                .and_then(|frame| match frame {
                    Some(event) if cloud_event::is_cloud_event(&event) => Err(cloud_event::in_avro()),
                    frame => Ok(frame),
                }),
            None => self.parse_json_value(topic, bytes, json),
        };
        Ok(frame.map_err(|error| error.within(Part::Value))?)
    }

    /// A key or a value of any type as text, unless it is null. One in a registry's format becomes JSON.
    pub fn text<'a>(&self, record: &'a Record, part: Part) -> Result<Option<Cow<'a, str>>, Undecoded> {
        let Some(bytes) = part.of(record) else { return Ok(None) };
        let text = match self.registered(record, part)? {
            Some((schema, payload)) => schema.convert(payload).map(|converted| converted.json),
            None => str::from_utf8(bytes).map(Cow::Borrowed).map_err(|_| DecodeError::expected("text, JSON or Avro")),
        };
        Ok(Some(text.map_err(|error| error.within(part))?))
    }

    pub fn store(&mut self, id: SchemaId, registered: Option<Registered>) {
        self.schemas.store(id, registered);
    }

    fn parse_json_value<'a>(
        &mut self,
        topic: &Arc<str>,
        bytes: &'a [u8],
        json: &'a mut String,
    ) -> Result<Option<Frame<'a>>, DecodeError> {
        refuse_stringified(bytes)?;
        let frames = &mut self.frames[Part::Value as usize];
        match frames.parse(topic, bytes)?.frame()? {
            Some(event) if cloud_event::is_cloud_event(&event) => {
                let schema;
                (*json, schema) = cloud_event::envelope(&event)?;
                match schema {
                    Some(schema) => frames.parse_converted(topic, schema, json)?.frame(),
                    None => frames.parse(topic, json.as_bytes())?.frame(),
                }
            }
            frame => Ok(frame),
        }
    }

    fn parse_key<'a>(
        &mut self,
        record: &'a Record,
        json: &'a mut String,
        value: Option<&Frame<'a>>,
    ) -> Result<Option<Frame<'a>>, Undecoded> {
        let (Some(bytes), topic) = (record.key.as_deref(), &record.origin.partition.topic) else { return Ok(None) };
        let row = || value.and_then(row_of);
        let frame = if let Some(number) = self.keys.number(bytes) {
            *json = number.to_string();
            self.keys
                .of_text(topic, json, row().as_ref())
                .and_then(|key| key.ok_or_else(|| DecodeError::expected("an object")).map(Some))
        } else if let Some((schema, payload)) = self.registered(record, Part::Key)? {
            let parsed = self.convert(topic, Part::Key, (&schema, payload), json);
            parsed.and_then(|parsed| self.name_key(topic, parsed, schema.encoding(), row))
        } else if self.keys.is_json(bytes) {
            let parsed = self.frames[Part::Key as usize].parse(topic, bytes);
            parsed.and_then(|parsed| self.name_key(topic, parsed, Encoding::Json, row))
        } else {
            let of_text = utf8(bytes).and_then(|text| self.keys.of_text(topic, text, row().as_ref()));
            of_text.and_then(|key| match key {
                None => self.frames[Part::Key as usize].parse(topic, bytes)?.frame(),
                key => Ok(key),
            })
        };
        Ok(frame.map_err(|error| error.within(Part::Key))?)
    }

    /// Makes a key that is one value a structure of that one column.
    fn name_key<'a>(
        &mut self,
        topic: &Arc<str>,
        parsed: Parsed<'a>,
        encoding: Encoding,
        row: impl Fn() -> Option<Fields<'a>>,
    ) -> Result<Option<Frame<'a>>, DecodeError> {
        let Parsed::Single(schema, datum) = parsed else { return parsed.frame() };
        let name = self.keys.column(topic, &datum, row().as_ref())?;
        let schema = self.frames[Part::Key as usize].as_only_column(topic, &schema, name)?;
        let payload = Fields(vec![(name.to_owned().into(), datum)]);
        Ok(Some(Frame { encoding, is_reduced: true, ..Frame::new(Some(schema), payload) }))
    }

    fn convert<'a>(
        &mut self,
        topic: &Arc<str>,
        part: Part,
        (schema, payload): (&RegisteredSchema, Cow<'a, [u8]>),
        buffer: &'a mut String,
    ) -> Result<Parsed<'a>, DecodeError> {
        let Converted { schema: connect, json } = schema.convert(payload)?;
        let json = match json {
            Cow::Borrowed(json) => json,
            Cow::Owned(json) => {
                *buffer = json;
                buffer
            }
        };
        Ok(match self.frames[part as usize].parse_converted(topic, connect, json)? {
            Parsed::Frame(frame) => Parsed::Frame(Frame { encoding: schema.encoding(), ..frame }),
            other => other,
        })
    }

    fn framed<'a>(&self, record: &'a Record, part: Part) -> Option<Framed<'a>> {
        Framed::of(record, part, self.apicurio_ids[part as usize], self.registry.is_some())
    }

    /// The schema and the payload of a part that is in a registry's format.
    fn registered<'a>(&self, record: &'a Record, part: Part) -> Result<Option<RegisteredPayload<'a>>, Undecoded> {
        let Some(Framed { id, payload }) = self.framed(record, part) else { return Ok(None) };
        let error = match self.schema(id)? {
            Ok(schema) => return Ok(Some((schema, payload))),
            Err(error) => error.within(part),
        };
        // Stray bytes may begin with a zero too, so the sink stops only if none of a connector's record can be read.
        let is_connectors = match self.framed(record, Part::Key) {
            Some(key) => self.framed(record, Part::Value).is_some() && self.schema(key.id)?.is_err(),
            // Debezium's header does not vouch for the value beside a key that its JSON converter wrote.
            None => {
                record.headers.get(RUN_ID_HEADER).is_some()
                    && record.key.as_ref().is_none_or(|key| !key.starts_with(b"{"))
            }
        };
        Err(match (is_connectors, &self.registry) {
            (false, _) => error,
            (true, Some(_)) => error.blocking("registry"),
            (true, None) => error.blocking("no_registry"),
        }
        .into())
    }

    /// The outer error is the lookup, if the registry has to be asked.
    fn schema(&self, id: SchemaId) -> Result<Result<Arc<RegisteredSchema>, DecodeError>, Undecoded> {
        match (self.schemas.get(id), self.registry.clone()) {
            (Some(schema), _) => Ok(schema),
            (None, Some(registry)) => Err(Undecoded::NeedsLookup(Box::pin(async move {
                Ok(LookupResult::Schema(id, registry.schema(id).await?))
            }))),
            (None, None) => Ok(Err(DecodeError::new("it is in a schema registry's format, and no registry is set")
                .with_fix("set schema_registry.url"))),
        }
    }
}

/// The row that has the key's columns.
fn row_of<'a>(value: &Frame<'a>) -> Option<Fields<'a>> {
    if value.is_envelope() {
        ["after", "before"].into_iter().find_map(|name| value.payload.get(name).fields().ok())
    } else {
        (!value.is_null).then(|| value.payload.clone())
    }
}
