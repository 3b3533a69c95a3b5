//! Tells whether a key or a value is JSON or Avro, and parses either as a frame.

use std::borrow::Cow;
use std::sync::Arc;

use deltafan_core::{Class, Record};

use super::avro::{self, AvroSchema, Schemas};
use super::cloud_event;
use super::frame::{Frame, FrameParser};
use crate::error::DecodeError;
use crate::lookup::{LookupResult, Undecoded};
use crate::{Format, RUN_ID_HEADER, Registered, SchemaRegistry, Settings};

pub struct RecordParser {
    format: Format,
    registry: Option<Arc<dyn SchemaRegistry>>,
    keys: FrameParser,
    values: FrameParser,
    avro: Schemas,
}

pub struct ParsedRecord<'a> {
    pub key: Option<Frame<'a>>,
    pub value: Option<Frame<'a>>,
}

#[derive(Clone, Copy)]
pub enum Part {
    Key,
    Value,
}

impl Part {
    /// Its bytes, and what an error calls it.
    fn of(self, record: &Record) -> (Option<&[u8]>, &'static str) {
        match self {
            Self::Key => (record.key.as_deref(), "the key"),
            Self::Value => (record.value.as_deref(), "the value"),
        }
    }
}

impl RecordParser {
    pub fn new(settings: &Settings) -> Self {
        Self {
            format: settings.format,
            registry: settings.registry.clone(),
            keys: FrameParser::default(),
            values: FrameParser::default(),
            avro: Schemas::default(),
        }
    }

    /// `json` holds the key and the value if they have to be converted.
    pub fn parse<'a>(&mut self, record: &'a Record, json: &'a mut [String; 2]) -> Result<ParsedRecord<'a>, Undecoded> {
        let is_avro = record.value.as_deref().map(|value| avro::split(value).is_some());
        if matches!((self.format, is_avro), (Format::Json, Some(true)) | (Format::Avro, Some(false))) {
            return Err(DecodeError::not_the_format("encoding").into());
        }
        let [key_json, value_json] = json;
        let value = self.parse_value(record, value_json)?;
        let key = match (self.parse_part(record, Part::Key, key_json), &value) {
            // The key of a record that is no change does not matter, and may be a bare string.
            (Err(Undecoded::Failed(failure)), value)
                if failure.class == Class::Rejected
                    && value.as_ref().is_some_and(|value| value.skip_reason(None).is_some()) =>
            {
                None
            }
            (key, _) => key?,
        };
        Ok(ParsedRecord { key, value })
    }

    pub fn parse_value<'a>(
        &mut self,
        record: &'a Record,
        json: &'a mut String,
    ) -> Result<Option<Frame<'a>>, Undecoded> {
        self.parse_part(record, Part::Value, json)
    }

    /// A key or a value of any type as text, unless it is null. Avro becomes JSON.
    pub fn text<'a>(&self, record: &'a Record, part: Part) -> Result<Option<Cow<'a, str>>, Undecoded> {
        let (Some(bytes), place) = part.of(record) else { return Ok(None) };
        let text = match avro::split(bytes) {
            Some((id, datum)) => self.avro_schema(id, record, place)?.to_json(datum).map(Cow::Owned),
            None => str::from_utf8(bytes).map(Cow::Borrowed).map_err(|_| DecodeError::expected("text, JSON or Avro")),
        };
        Ok(Some(text.map_err(|error| error.within(place))?))
    }

    pub fn store(&mut self, id: u32, registered: Option<Registered>) {
        self.avro.store(id, registered);
    }

    fn parse_part<'a>(
        &mut self,
        record: &'a Record,
        part: Part,
        json: &'a mut String,
    ) -> Result<Option<Frame<'a>>, Undecoded> {
        let ((bytes, place), topic) = (part.of(record), &record.origin.partition.topic);
        let Some((id, datum)) = bytes.and_then(avro::split) else {
            let frames = self.frames(part);
            let frame = frames.parse(topic, bytes).and_then(|frame| match frame {
                Some(event) if cloud_event::is_cloud_event(&event) => {
                    let schema;
                    (*json, schema) = cloud_event::envelope(&event)?;
                    match schema {
                        Some(schema) => frames.parse_converted(topic, schema, json),
                        None => frames.parse(topic, Some(json.as_bytes())),
                    }
                }
                frame => Ok(frame),
            });
            return Ok(frame.map_err(|error| error.within(place))?);
        };
        let schema = self.avro_schema(id, record, place)?;
        let frame = schema.to_json(datum).and_then(|converted| {
            *json = converted;
            let frame = self.frames(part).parse_converted(topic, &schema.connect, json)?;
            if frame.as_ref().is_some_and(cloud_event::is_cloud_event) {
                Err(cloud_event::in_avro())
            } else {
                Ok(frame)
            }
        });
        Ok(frame.map_err(|error| error.within(place))?)
    }

    fn frames(&mut self, part: Part) -> &mut FrameParser {
        match part {
            Part::Key => &mut self.keys,
            Part::Value => &mut self.values,
        }
    }

    fn avro_schema(&self, id: u32, record: &Record, place: &str) -> Result<Arc<AvroSchema>, Undecoded> {
        let schema = match (self.avro.get(id), self.registry.clone()) {
            (Some(schema), _) => schema,
            (None, Some(registry)) => {
                return Err(Undecoded::NeedsLookup(Box::pin(async move {
                    Ok(LookupResult::Schema(id, registry.schema(id).await?))
                })));
            }
            (None, None) => Err(no_registry(record)),
        };
        Ok(schema.map_err(|error| error.within(place))?)
    }
}

/// Stray bytes may begin with a zero too, so the sink stops only for a record that is surely a connector's.
fn no_registry(record: &Record) -> DecodeError {
    let error = DecodeError::new("it is in a schema registry's wire format (Avro or Protobuf), and no registry is set")
        .with_fix("set schema_registry.url");
    let both = [&record.key, &record.value].iter().all(|part| part.as_deref().and_then(avro::split).is_some());
    if both || (record.key.is_none() && record.headers.get(RUN_ID_HEADER).is_some()) {
        error.blocking("no_registry")
    } else {
        error
    }
}
