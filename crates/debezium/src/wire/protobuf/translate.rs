//! From a message's descriptor to Kafka Connect's schema.

use std::collections::BTreeMap;

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde_json::{Value, json};

use super::WellKnown;
use crate::error::DecodeError;
use crate::wire::registered::TypeLimit;

#[derive(Default)]
pub struct Translator {
    limit: TypeLimit,
    /// Whether the converter has told NULL from zero in any field, and so in all that allow NULL.
    marks_nulls: bool,
}

impl Translator {
    pub fn schema_of(&mut self, message: &MessageDescriptor) -> Result<String, DecodeError> {
        let mut messages = message.child_messages().chain([message.clone()]);
        self.marks_nulls = messages.any(|message| message.fields().any(|field| marks_null(&field)));
        self.message(message, 0).map(|schema| schema.to_string())
    }

    fn message(&mut self, message: &MessageDescriptor, depth: usize) -> Result<Value, DecodeError> {
        let connect = |kind, name| json!({"type": kind, "name": format!("org.apache.kafka.connect.data.{name}")});
        Ok(match (WellKnown::of(message), message.get_field_by_name("value")) {
            (Some(WellKnown::Decimal), _) => connect("bytes", "Decimal"),
            (Some(WellKnown::Date), _) => connect("int32", "Date"),
            (Some(WellKnown::TimeOfDay), _) => connect("int32", "Time"),
            (Some(WellKnown::Timestamp), _) => connect("int64", "Timestamp"),
            (Some(WellKnown::Wrapper), Some(value)) => self.value(&value.kind(), depth + 1)?,
            _ => {
                let fields: Result<Vec<_>, _> = message.fields().map(|field| self.field(&field, depth + 1)).collect();
                json!({"type": "struct", "name": logical_name(message), "fields": fields?})
            }
        })
    }

    fn field(&mut self, field: &FieldDescriptor, depth: usize) -> Result<Value, DecodeError> {
        let (mut schema, mut parameters) = (self.value(&field.kind(), depth)?, parameters(field));
        for (ours, theirs) in [("type", "connect.type"), ("name", "connect.name")] {
            if let Some(value) = parameters.remove(theirs) {
                (schema[ours], schema["lacks_logical_type"]) = (value.into(), false.into());
            }
        }
        if let Some(precision) = parameters.remove("precision") {
            parameters.insert("connect.decimal.precision".into(), precision);
        }
        schema["parameters"] = json!(parameters);
        let is_repeated = field.is_list() || field.is_map();
        if is_repeated && field.kind().as_message().is_some_and(is_map_entry) {
            schema = json!({"type": "map"});
        } else if is_repeated {
            schema =
                json!({"type": "array", "lacks_logical_type": schema["lacks_logical_type"] == true, "items": schema});
        }
        schema["field"] = field.name().into();
        schema["optional"] = field.supports_presence().into();
        schema["hides_null"] = (is_repeated || !(field.supports_presence() || self.marks_nulls)).into();
        Ok(schema)
    }

    fn value(&mut self, kind: &Kind, depth: usize) -> Result<Value, DecodeError> {
        self.limit.count(depth)?;
        let unnamed = |kind| json!({"type": kind, "lacks_logical_type": true});
        Ok(match kind {
            Kind::Message(message) => self.message(message, depth)?,
            Kind::Bool => json!({"type": "boolean"}),
            Kind::Float => json!({"type": "float"}),
            Kind::Double => json!({"type": "double"}),
            Kind::String | Kind::Enum(_) => json!({"type": "string"}),
            Kind::Bytes => unnamed("bytes"),
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => unnamed("int32"),
            Kind::Int64
            | Kind::Sint64
            | Kind::Sfixed64
            | Kind::Uint32
            | Kind::Fixed32
            | Kind::Uint64
            | Kind::Fixed64 => unnamed("int64"),
        })
    }
}

fn marks_null(field: &FieldDescriptor) -> bool {
    field.supports_presence()
        && field.kind().as_message().is_none_or(|it| WellKnown::of(it) == Some(WellKnown::Wrapper))
}

/// The converter writes a map as a list of such messages.
fn is_map_entry(message: &MessageDescriptor) -> bool {
    message.name().ends_with("Entry") && message.fields().map(|field| field.name().to_owned()).eq(["key", "value"])
}

/// Of a structure's logical name, a nested message keeps only the last part.
fn logical_name(message: &MessageDescriptor) -> String {
    match message.name() {
        _ if message.parent_message().is_none() => message.full_name().to_owned(),
        name @ ("VariableScaleDecimal" | "SparseVector" | "SparseDoubleVector") => format!("io.debezium.data.{name}"),
        name @ ("Point" | "Geometry" | "Geography" | "Circle" | "Line") => format!("io.debezium.data.geometry.{name}"),
        name if name.starts_with("Structured") => format!("io.debezium.time.{name}"),
        _ => message.full_name().to_owned(),
    }
}

/// The `params` of the option `confluent.field_meta`.
fn parameters(field: &FieldDescriptor) -> BTreeMap<String, String> {
    let read = || -> Option<_> {
        let (options, extension) =
            (field.options(), field.parent_pool().get_extension_by_name("confluent.field_meta")?);
        let meta = options.extensions().find(|(other, _)| *other == extension)?.1.as_message()?;
        let parameters = meta.get_field_by_name("params")?;
        parameters.as_map()?.iter().map(|(key, value)| Some((key.as_str()?.into(), value.as_str()?.into()))).collect()
    };
    read().unwrap_or_default()
}
