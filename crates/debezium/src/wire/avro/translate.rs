//! From a registered Avro schema to the two schemas that decoding needs.
//!
//! One is Kafka Connect's, which the converter has left in `connect.*` attributes. The other is the bare
//! encoding, so that values come out uninterpreted.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::AvroSchema;
use super::binary::Encoding;
use crate::Registered;
use crate::error::DecodeError;
use crate::wire::registered::TypeLimit;

pub fn translate(registered: &Registered) -> Result<AvroSchema, DecodeError> {
    let texts = std::iter::once(&registered.text).chain(registered.references.iter().map(|(_, text)| text));
    let documents: Vec<Value> =
        texts.map(|text| serde_json::from_str(text)).collect::<Result<_, _>>().map_err(|_| malformed())?;
    let mut translator = Translator::default();
    documents.iter().for_each(|document| translator.collect_names(document, ""));
    let Pair { connect, encoding } = translator.translate(documents.first().ok_or_else(malformed)?, "", 0)?;
    Ok(AvroSchema { connect: Value::Object(connect).to_string(), encoding })
}

fn malformed() -> DecodeError {
    DecodeError::new("it is not an Avro schema as Kafka Connect's converters write them")
}

fn attribute<T: DeserializeOwned>(schema: &Value, name: &str) -> Result<T, DecodeError> {
    T::deserialize(&schema[name]).map_err(|_| malformed())
}

struct Pair {
    connect: Map<String, Value>,
    encoding: Encoding,
}

impl Pair {
    fn new(connect_type: &str, encoding: Encoding) -> Self {
        Self { connect: Map::from_iter([("type".into(), connect_type.into())]), encoding }
    }

    fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.connect.insert(key.into(), value.into());
        self
    }
}

#[derive(Default)]
struct Translator<'a> {
    /// Each named type, with the namespace that surrounds its definition.
    named: HashMap<String, (&'a Value, String)>,
    limit: TypeLimit,
}

impl<'a> Translator<'a> {
    fn collect_names(&mut self, schema: &'a Value, namespace: &str) {
        if let Value::Array(branches) = schema {
            return branches.iter().for_each(|branch| self.collect_names(branch, namespace));
        }
        let name = full_name(schema, namespace);
        let inner = name.as_deref().map_or(namespace, namespace_of);
        let fields = schema["fields"].as_array().into_iter().flatten().map(|field| &field["type"]);
        for part in fields.chain(["type", "items", "values"].into_iter().filter_map(|key| schema.get(key))) {
            self.collect_names(part, inner);
        }
        self.named.extend(name.map(|name| (name, (schema, namespace.to_owned()))));
    }

    fn translate(&mut self, schema: &'a Value, namespace: &str, depth: usize) -> Result<Pair, DecodeError> {
        self.limit.count(depth)?;
        let pair = match (schema, schema.as_str().or(schema["type"].as_str())) {
            (Value::Array(branches), _) => return self.optional(branches, namespace, depth),
            (_, Some("boolean")) => Pair::new("boolean", Encoding::Boolean),
            (_, Some("int")) => Pair::new(schema["connect.type"].as_str().unwrap_or("int32"), Encoding::Int),
            (_, Some("long")) => Pair::new("int64", Encoding::Long),
            (_, Some("float")) => Pair::new("float", Encoding::Float),
            (_, Some("double")) => Pair::new("double", Encoding::Double),
            (_, Some("string")) => Pair::new("string", Encoding::String),
            (_, Some("bytes")) => Pair::new("bytes", Encoding::Bytes),
            (_, Some("fixed")) => Pair::new("bytes", Encoding::Fixed(attribute(schema, "size")?)),
            (_, Some("enum")) => Pair::new("string", Encoding::Enum(attribute(schema, "symbols")?)),
            (_, Some("map")) => {
                let values = self.translate(&schema["values"], namespace, depth + 1)?;
                Pair::new("map", Encoding::Map(values.encoding.into()))
            }
            (_, Some("array")) => {
                let items = self.translate(&schema["items"], namespace, depth + 1)?;
                Pair::new("array", Encoding::Array(items.encoding.into())).with("items", items.connect)
            }
            (_, Some("record")) => self.record(schema, namespace, depth)?,
            (_, Some(name)) => {
                let found = self.named.get(&format!("{namespace}.{name}")).or_else(|| self.named.get(name));
                let (definition, namespace) = found.cloned().ok_or_else(malformed)?;
                self.translate(definition, &namespace, depth + 1)?
            }
            (_, None) => self.translate(schema.get("type").ok_or_else(malformed)?, namespace, depth + 1)?,
        };
        Ok(annotate(pair, schema))
    }

    /// Connect has no unions but those of one type with null.
    fn optional(&mut self, branches: &'a [Value], namespace: &str, depth: usize) -> Result<Pair, DecodeError> {
        let is_null = |branch: &Value| branch == "null" || branch["type"] == "null";
        let mut others = branches.iter().filter(|branch| !is_null(branch));
        let (Some(only), None) = (others.next(), others.next()) else { return Err(malformed()) };
        let Pair { connect, encoding } = self.translate(only, namespace, depth + 1)?;
        let branch = |branch| if is_null(branch) { Encoding::Null } else { encoding.clone() };
        let encoding = Encoding::Union(branches.iter().map(branch).take(2).collect());
        Ok(Pair { connect, encoding }.with("optional", branches.len() > 1))
    }

    fn record(&mut self, schema: &'a Value, namespace: &str, depth: usize) -> Result<Pair, DecodeError> {
        let name = full_name(schema, namespace).ok_or_else(malformed)?;
        let (mut connect, mut fields) = (Vec::new(), Vec::new());
        for field in schema["fields"].as_array().ok_or_else(malformed)? {
            let member =
                self.translate(&field["type"], namespace_of(&name), depth + 1)?.with("field", field["name"].clone());
            fields.push((attribute(field, "name")?, member.encoding));
            connect.push(Value::Object(member.connect));
        }
        Ok(Pair::new("struct", Encoding::Record(fields)).with("fields", connect).with("name", name))
    }
}

/// Carries over the logical type, its parameters and the default.
fn annotate(mut pair: Pair, schema: &Value) -> Pair {
    let logical = match schema["logicalType"].as_str() {
        Some("decimal") => {
            let scale = schema["scale"].as_i64().unwrap_or(0).to_string();
            pair = pair.with("parameters", json!({"scale": scale}));
            Some("org.apache.kafka.connect.data.Decimal")
        }
        Some("date") => Some("io.debezium.time.Date"),
        Some("time-millis") => Some("io.debezium.time.Time"),
        Some("time-micros") => Some("io.debezium.time.MicroTime"),
        Some("timestamp-millis") => Some("io.debezium.time.Timestamp"),
        Some("timestamp-micros") => Some("io.debezium.time.MicroTimestamp"),
        _ => None,
    };
    if let Some(name) = schema["connect.name"].as_str().or(logical) {
        pair = pair.with("name", name);
    }
    if let Some(parameters) = schema.get("connect.parameters") {
        pair = pair.with("parameters", parameters.clone());
    }
    match schema.get("connect.default") {
        Some(Value::String(text)) if pair.connect["type"] == "bytes" => pair.with("default", base64_of_latin1(text)),
        Some(default) => pair.with("default", default.clone()),
        None => pair,
    }
}

/// In JSON, Avro writes each byte as the character of that number.
pub fn base64_of_latin1(text: &str) -> String {
    STANDARD.encode(text.chars().map(|c| c as u8).collect::<Vec<_>>())
}

fn full_name(schema: &Value, surrounding: &str) -> Option<String> {
    let name = schema["name"].as_str()?;
    Some(match schema["namespace"].as_str().unwrap_or(surrounding) {
        namespace if namespace.is_empty() || name.contains('.') => name.to_owned(),
        namespace => format!("{namespace}.{name}"),
    })
}

fn namespace_of(full_name: &str) -> &str {
    full_name.rsplit_once('.').map_or("", |(namespace, _)| namespace)
}
