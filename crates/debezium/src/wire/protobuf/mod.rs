//! Protobuf, as Confluent's `ProtobufConverter` writes it.
//!
//! That converter loses two things, and the translated schema marks where. It keeps the logical types of Kafka Connect
//! and of structures, but not Debezium's others, so a date is a plain integer. And unless it is told to use `optional`
//! or wrappers, it writes NULL as it does zero.

mod compile;
mod translate;
mod value;

use prost_reflect::{DynamicMessage, MessageDescriptor};

use super::registered::Converted;
use crate::Registered;
use crate::error::DecodeError;

pub struct ProtobufSchema {
    /// The file's top-level messages, each with its schema in Connect's form.
    messages: Vec<(MessageDescriptor, Result<String, DecodeError>)>,
}

impl ProtobufSchema {
    pub fn new(registered: &Registered) -> Result<Self, DecodeError> {
        let mut translator = translate::Translator::default();
        let file = compile::compile(registered)?;
        Ok(Self { messages: file.messages().map(|it| (it.clone(), translator.schema_of(&it))).collect() })
    }

    /// The payload begins with the message's place in the file, as a count and so many indexes, each times two.
    pub fn convert(&self, payload: &[u8]) -> Result<Converted<'_, 'static>, DecodeError> {
        let (index, bytes) = match payload {
            [0, bytes @ ..] => (0, bytes),
            [2, index @ ..0x80, bytes @ ..] => (usize::from(index / 2), bytes),
            _ => return Err(DecodeError::new("it names none of its schema's top-level messages")),
        };
        let invalid = || DecodeError::new("not valid Protobuf for its schema");
        let (descriptor, schema) = self.messages.get(index).ok_or_else(invalid)?;
        let schema = schema.as_ref().map_err(Clone::clone)?;
        let mut json = String::with_capacity(bytes.len() + 1024);
        value::write(&DynamicMessage::decode(descriptor.clone(), bytes).map_err(|_| invalid())?, &mut json)?;
        Ok(Converted { schema, json: json.into() })
    }

    /// Roughly. Most of it is the definitions that every file imports.
    pub fn size(&self) -> usize {
        (200 << 10) + self.messages.iter().flat_map(|(_, schema)| schema).map(String::len).sum::<usize>()
    }
}

/// The messages that stand for one value of Connect's.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WellKnown {
    Wrapper,
    Decimal,
    Date,
    TimeOfDay,
    Timestamp,
}

impl WellKnown {
    fn of(message: &MessageDescriptor) -> Option<Self> {
        match message.full_name() {
            "confluent.type.Decimal" => Some(Self::Decimal),
            "google.type.Date" => Some(Self::Date),
            "google.type.TimeOfDay" => Some(Self::TimeOfDay),
            "google.protobuf.Timestamp" => Some(Self::Timestamp),
            name if name.starts_with("google.protobuf.") && message.get_field_by_name("value").is_some() => {
                Some(Self::Wrapper)
            }
            _ => None,
        }
    }
}
