//! The JSON message that webhooks and RabbitMQ carry. Fields may be added, but never changed.

use std::borrow::Cow;
use std::fmt::Display;
use std::sync::Arc;

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::ser::Error;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::{Change, ChangeId, Column, Failure, Kind, Message, Position, Value};

/// How the values of 64-bit integer columns are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Bigints {
    /// As JSON numbers.
    #[default]
    Number,
    /// For receivers that read every number as a double, as JavaScript does.
    String,
}

/// What a stream sink's messages look like.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MessageFormat {
    /// deltafan's own document.
    #[default]
    Deltafan,
    /// Debezium's own envelope.
    Debezium,
}

/// Turns changes into one sink's messages.
#[derive(Clone, Copy, Debug, Default)]
pub struct Encoder {
    /// How 64-bit integers are written.
    pub bigints: Bigints,
}

impl Encoder {
    /// The message for a change. Its body is a single line.
    pub fn encode(&self, change: Arc<Change>, replay: bool) -> Result<Message, Failure> {
        let id = change.id();
        if let Some(body) = change.envelope.clone() {
            return Ok(Message { id, body, change, replay });
        }
        let body = serde_json::to_vec(&self.document(id, &change)).map_err(|error| {
            Failure::rejected("unencodable", "the change cannot be written as JSON").with_detail(error.to_string())
        })?;
        Ok(Message { id, body: body.into(), change, replay })
    }

    fn document<'a>(&self, id: ChangeId, change: &'a Change) -> impl Serialize + 'a {
        let (table, bigints) = (&change.table, self.bigints);
        let row = |values: &'a Vec<Value>| Cells { columns: table.columns.iter(), values, bigints };
        let key_columns = table.key.iter().filter_map(|&index| table.columns.get(index));
        Document {
            id: Text(id),
            r#type: Text(std::fmt::from_fn(|f| write!(f, "{}.{}", table.id, change.op))),
            timestamp: Text(commit_time(change)),
            data: Data {
                op: change.op.as_str(),
                source: SourceFields {
                    name: &table.source_name,
                    database: &table.id.database,
                    schema: &table.id.schema,
                    table: &table.id.name,
                    transaction_id: change.source.transaction_id.as_deref(),
                    position: change.source.position.as_ref().map(Text),
                },
                key: (!change.key.is_empty()).then_some(Cells { columns: key_columns, values: &change.key, bigints }),
                before: change.before.as_ref().map(row),
                after: change.after.as_ref().map(row),
                unchanged: change.unchanged().map(|column| column.name.as_str()).collect(),
            },
        }
    }
}

/// Always with three digits of fraction, so that the texts sort as the times do.
fn commit_time(change: &Change) -> impl Display {
    let at = change.source.committed_at;
    let (seconds, millis) = (at.time().0 / 1_000_000_000, at.time().0 / 1_000_000 % 1_000);
    let clock = crate::Time(seconds * 1_000_000_000);
    std::fmt::from_fn(move |f| write!(f, "{}T{clock}.{millis:03}Z", at.date()))
}

#[derive(Serialize)]
struct Document<Type, Time, Data> {
    id: Text<ChangeId>,
    r#type: Type,
    timestamp: Time,
    data: Data,
}

#[derive(Serialize)]
struct Data<'a, Key, Row> {
    op: &'static str,
    source: SourceFields<'a>,
    key: Option<Key>,
    before: Option<Row>,
    after: Option<Row>,
    unchanged: Vec<&'a str>,
}

#[derive(Serialize)]
struct SourceFields<'a> {
    name: &'a str,
    database: &'a str,
    schema: &'a str,
    table: &'a str,
    transaction_id: Option<&'a str>,
    position: Option<Text<&'a Position>>,
}

/// Serializes as the string that it displays.
struct Text<T>(T);

impl<T: Display> Serialize for Text<T> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&self.0)
    }
}

/// An object of the columns whose values are known.
struct Cells<'a, Columns> {
    columns: Columns,
    values: &'a [Value],
    bigints: Bigints,
}

impl<'a, Columns: Iterator<Item = &'a Column> + Clone> Serialize for Cells<'a, Columns> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let known = self.columns.clone().zip(self.values).filter(|(_, value)| !matches!(value, Value::Unchanged));
        out.collect_map(known.map(|(column, value)| {
            let quote_integers = self.bigints == Bigints::String && is_bigint(&column.kind);
            (&column.name, Cell { value, quote_integers })
        }))
    }
}

fn is_bigint(kind: &Kind) -> bool {
    match kind {
        Kind::Array(item) => is_bigint(item),
        kind => *kind == Kind::Int64,
    }
}

struct Cell<'a> {
    value: &'a Value,
    quote_integers: bool,
}

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.value {
            Value::Null => out.serialize_none(),
            Value::Bool(flag) => out.serialize_bool(*flag),
            Value::Int(number) if self.quote_integers => out.collect_str(number),
            Value::Int(number) => out.serialize_i64(*number),
            Value::Float32(number) if number.is_finite() => out.serialize_f32(*number),
            Value::Float64(number) if number.is_finite() => out.serialize_f64(*number),
            Value::Float32(number) => out.serialize_str(name_of_special(f64::from(*number))),
            Value::Float64(number) => out.serialize_str(name_of_special(*number)),
            Value::Decimal(decimal) => out.serialize_str(decimal.as_str()),
            Value::Text(text) => out.serialize_str(text),
            Value::Bytes(bytes) => out.collect_str(&Base64Display::new(bytes, &STANDARD)),
            Value::Json(text) => {
                serde_json::from_str::<&RawValue>(&on_one_line(text)).map_err(S::Error::custom)?.serialize(out)
            }
            Value::Date(date) => out.collect_str(date),
            Value::Time(time) => out.collect_str(time),
            Value::Timestamp(at) => out.collect_str(at),
            Value::TimestampTz(at) => out.collect_str(&at.utc()),
            Value::Array(items) => out.collect_seq(items.iter().map(|value| Cell { value, ..*self })),
            Value::Unchanged => Err(S::Error::custom("a value has no JSON form")),
        }
    }
}

/// JSON has no number for these.
fn name_of_special(number: f64) -> &'static str {
    match number {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    }
}

/// In well-formed JSON a line break can only be spacing.
fn on_one_line(json: &str) -> Cow<'_, str> {
    if json.contains(['\n', '\r']) { json.replace(['\n', '\r'], " ").into() } else { json.into() }
}
