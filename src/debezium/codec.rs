//! Debezium's logical types: how each is recognised, and how its values are read.

use deltafan_core::{Date, Kind, Time, Timestamp, Value};
use serde::de::IgnoredAny;

use super::datum::Datum;
use super::error::DecodeError;
use super::schema::{Schema, Type};
use super::{iso, number, spatial};

/// What Debezium sends for the infinite timestamps, whatever the column's unit.
const TIMESTAMP_INFINITY: i64 = 9_223_372_036_825_200_000;
const TIMESTAMP_NEG_INFINITY: i64 = -9_223_372_036_832_400_000;

/// Nanoseconds in one step of a count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Millis = 1_000_000,
    Micros = 1_000,
    Nanos = 1,
}

/// How one column's values are written.
#[derive(Clone, Debug, PartialEq)]
pub enum Codec {
    Bool,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    Decimal {
        precision: Option<u32>,
        scale: i32,
    },
    VariableDecimal,
    /// A string that needs no change, of this kind.
    Text(Kind),
    Bytes,
    Json,
    /// An `hstore` under `hstore.handling.mode=map`.
    Map,
    Bits {
        length: Option<u32>,
    },
    Date,
    Time(Unit),
    Timestamp(Unit),
    Duration(Unit),
    IsoDate,
    IsoTime,
    IsoTimestamp,
    ZonedTimestamp,
    Point,
    Wkb(Kind),
    Vector,
    SparseVector,
    Array(Box<Codec>),
}

impl Codec {
    pub fn of(schema: &Schema) -> Result<Self, DecodeError> {
        let name = schema.name.as_deref().unwrap_or_default();
        let logical = name.strip_prefix("io.debezium.").or_else(|| name.strip_prefix("org.apache.kafka."));
        Ok(match (logical.unwrap_or_default(), schema.r#type) {
            ("connect.data.Decimal", _) => Self::Decimal {
                precision: schema.parameter("connect.decimal.precision"),
                scale: schema.parameter("scale").ok_or_else(|| DecodeError::expected("a decimal's scale"))?,
            },
            ("data.VariableScaleDecimal", _) => Self::VariableDecimal,
            ("data.Json", Type::String) => Self::Json,
            ("data.Uuid", Type::String) => Self::Text(Kind::Uuid),
            ("data.Xml", Type::String) => Self::Text(Kind::Xml),
            ("data.Bits", _) => {
                // A `varbit` without a length is given the largest one.
                Self::Bits { length: schema.parameter("length").filter(|&length| length < i32::MAX.unsigned_abs()) }
            }
            ("data.geometry.Point", _) => Self::Point,
            ("data.geometry.Geometry", _) => Self::Wkb(Kind::Geometry),
            ("data.geometry.Geography", _) => Self::Wkb(Kind::Geography),
            ("data.DoubleVector" | "data.FloatVector", _) => Self::Vector,
            ("data.SparseVector" | "data.SparseDoubleVector", _) => Self::SparseVector,
            ("time.Date" | "connect.data.Date", _) => Self::Date,
            ("time.Time" | "connect.data.Time", _) => Self::Time(Unit::Millis),
            ("time.MicroTime", _) => Self::Time(Unit::Micros),
            ("time.NanoTime", _) => Self::Time(Unit::Nanos),
            ("time.Timestamp" | "connect.data.Timestamp", _) => Self::Timestamp(Unit::Millis),
            ("time.MicroTimestamp", _) => Self::Timestamp(Unit::Micros),
            ("time.NanoTimestamp", _) => Self::Timestamp(Unit::Nanos),
            ("time.MicroDuration", _) => Self::Duration(Unit::Micros),
            ("time.NanoDuration", _) => Self::Duration(Unit::Nanos),
            ("time.IsoDate", _) => Self::IsoDate,
            ("time.IsoTime", _) => Self::IsoTime,
            ("time.IsoTimestamp", _) => Self::IsoTimestamp,
            ("time.ZonedTimestamp", _) => Self::ZonedTimestamp,
            ("time.ZonedTime", _) => Self::Text(Kind::TimeTz),
            ("time.Interval", _) => Self::Text(Kind::Interval),
            (_, Type::Boolean) => Self::Bool,
            (_, Type::Int8 | Type::Int16) => Self::Int16,
            (_, Type::Int32) => Self::Int32,
            (_, Type::Int64) => Self::Int64,
            (_, Type::Float) => Self::Float32,
            (_, Type::Double) => Self::Float64,
            (_, Type::String) => Self::Text(Kind::Text),
            (_, Type::Bytes) => Self::Bytes,
            (_, Type::Map) => Self::Map,
            (_, Type::Array) => {
                let items =
                    schema.items.as_ref().ok_or_else(|| DecodeError::expected("the type of an array's items"))?;
                Self::Array(Box::new(Self::of(items)?))
            }
            (_, Type::Struct) => {
                return Err(DecodeError::new(format!("its type {name:?} is not one that deltafan reads"))
                    .with_fix("leave the column out with the connector's column.exclude.list"));
            }
        })
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Bool => Kind::Bool,
            Self::Int16 => Kind::Int16,
            Self::Int32 => Kind::Int32,
            Self::Int64 => Kind::Int64,
            Self::Float32 => Kind::Float32,
            Self::Float64 => Kind::Float64,
            Self::Decimal { precision, scale } => Kind::Decimal { precision: *precision, scale: Some(*scale) },
            Self::VariableDecimal => Kind::Decimal { precision: None, scale: None },
            Self::Text(kind) | Self::Wkb(kind) => kind.clone(),
            Self::Bytes => Kind::Bytes,
            Self::Json | Self::Map => Kind::Json,
            Self::Bits { length } => Kind::Bits { length: *length },
            Self::Date | Self::IsoDate => Kind::Date,
            Self::Time(_) | Self::IsoTime => Kind::Time,
            Self::Timestamp(_) | Self::IsoTimestamp => Kind::Timestamp,
            Self::ZonedTimestamp => Kind::TimestampTz,
            Self::Duration(_) => Kind::Interval,
            Self::Point => Kind::Point,
            Self::Vector => Kind::Vector,
            Self::SparseVector => Kind::SparseVector,
            Self::Array(item) => Kind::Array(Box::new(item.kind())),
        }
    }

    pub fn decode(&self, datum: &Datum<'_>, budget: &mut Budget) -> Result<Value, DecodeError> {
        let value = match self {
            _ if datum.is_null() => Value::Null,
            Self::Bool => Value::Bool(datum.bool()?),
            Self::Int16 => Value::Int(datum.int::<i16>()?.into()),
            Self::Int32 => Value::Int(datum.int::<i32>()?.into()),
            Self::Int64 => Value::Int(datum.int()?),
            Self::Float32 => Value::Float32(number::float(datum)?),
            Self::Float64 => Value::Float64(number::float(datum)?),
            Self::Decimal { scale, .. } => Value::Decimal(number::decimal(datum, *scale)?),
            Self::VariableDecimal => {
                let parts = datum.fields()?;
                Value::Decimal(number::decimal(parts.get("value"), parts.read("scale", Datum::int)?)?)
            }
            Self::Text(_) => Value::text(datum.text()?),
            Self::Bytes => Value::Bytes(datum.bytes()?),
            Self::Json => json(datum.text()?)?,
            Self::Map => map(datum)?,
            Self::Bits { .. } => Value::Text(number::bits(&datum.bytes()?)),
            Self::Date => Value::Date(Date(datum.int()?)),
            Self::Time(unit) => Value::Time(Time(
                datum.int::<i64>()?.checked_mul(*unit as i64).ok_or_else(|| DecodeError::expected("a time of day"))?,
            )),
            Self::Timestamp(unit) => Value::Timestamp(timestamp(datum.int()?, *unit)?),
            Self::Duration(unit) => Value::Text(iso::duration(number::count(datum)? * *unit as i128)),
            Self::IsoDate => Value::Date(iso::date(datum.text()?)?),
            Self::IsoTime => Value::Time(iso::time(datum.text()?)?),
            Self::IsoTimestamp => Value::Timestamp(iso::timestamp(datum.text()?)?),
            Self::ZonedTimestamp => Value::TimestampTz(iso::timestamp(datum.text()?)?),
            Self::Point => Value::text(spatial::point(datum)?),
            Self::Wkb(_) => Value::text(spatial::extended_wkb(datum)?),
            Self::Vector => Value::text(spatial::vector(datum)?),
            Self::SparseVector => Value::text(spatial::sparse_vector(datum)?),
            Self::Array(item) => {
                let items = datum.items()?;
                return items
                    .iter()
                    .map(|datum| item.decode(datum, budget))
                    .collect::<Result<_, _>>()
                    .map(Value::Array);
            }
        };
        budget.spend(value.size())?;
        Ok(value)
    }
}

/// The memory that one record's values may take. A few bytes can stand for a decimal of 100,000 digits.
pub struct Budget(usize);

impl Default for Budget {
    fn default() -> Self {
        Self(128 << 20)
    }
}

impl Budget {
    fn spend(&mut self, bytes: usize) -> Result<(), DecodeError> {
        let exhausted = || DecodeError::new("the decoded row is larger than the limit of 128 MiB");
        self.0 = self.0.checked_sub(bytes).ok_or_else(exhausted)?;
        Ok(())
    }
}

fn timestamp(count: i64, unit: Unit) -> Result<Timestamp, DecodeError> {
    match count {
        TIMESTAMP_INFINITY => Ok(Timestamp::INFINITY),
        TIMESTAMP_NEG_INFINITY => Ok(Timestamp::NEG_INFINITY),
        _ => Timestamp::from_unix_nanos(i128::from(count) * unit as i128)
            .ok_or_else(|| DecodeError::expected("a timestamp in range")),
    }
}

fn json(text: &str) -> Result<Value, DecodeError> {
    serde_json::from_str::<IgnoredAny>(text).map_err(|error| DecodeError::not_json(&error))?;
    Ok(Value::Json(text.into()))
}

fn map(datum: &Datum<'_>) -> Result<Value, DecodeError> {
    let member = |(key, value): &(Datum<'_>, Datum<'_>)| {
        let value = if value.is_null() { None } else { Some(value.text()?) };
        Ok((key.text()?.to_owned(), value.into()))
    };
    let object = datum.entries()?.iter().map(member).collect::<Result<serde_json::Map<_, _>, DecodeError>>()?;
    Ok(Value::Json(serde_json::Value::Object(object).to_string().into()))
}
