//! The JSON form of values and rows.

use std::borrow::Cow;
use std::fmt::Display;

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use serde::ser::Error;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::Bigints;
use crate::{Column, Kind, Value};

/// Serializes as the string that it displays.
pub struct Text<T>(pub T);

impl<T: Display> Serialize for Text<T> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&self.0)
    }
}

/// An object of the columns whose values are known.
pub struct Cells<'a, Columns> {
    pub columns: Columns,
    pub values: &'a [Value],
    pub bigints: Bigints,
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

pub struct Cell<'a> {
    value: &'a Value,
    quote_integers: bool,
}

impl<'a> Cell<'a> {
    pub fn new(value: &'a Value) -> Self {
        Self { value, quote_integers: false }
    }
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
