//! Debezium's logical types: how each is recognised, and how its values are read.

use std::ops::Range;

use deltafan_core::{Decimal, Kind, Time, Value};

use super::calendar::{self, Unit};
use super::size_limit::SizeLimit;
use super::{iso, number, spatial, structured};
use crate::error::DecodeError;
use crate::json::datum::Datum;
use crate::json::scanner;
use crate::schema::connect::{Schema, Type};
use crate::schema::type_hints::TypeHint;

/// PostgreSQL keeps a scale in 11 bits, and Debezium reads a negative one as unsigned.
const NEGATIVE_SCALES: Range<i32> = 1_048..2_048;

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
    /// A MySQL `ENUM` with a comma in a label, which the stream escapes and a snapshot does not.
    EscapedEnum,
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
    /// A date, a time or a duration of this kind, in its parts.
    Structured(Kind),
    Point,
    Shape(Kind),
    Vector,
    SparseVector,
    Array(Box<Codec>),
    /// A structure of this name. It stays JSON, and only a sink that is to see a value of it refuses that.
    Unsupported(String),
    /// There is no schema, and the value is passed on as it came.
    Untyped,
    /// There is no schema, but a replica's column.
    Hinted(Box<TypeHint>),
    DecimalText,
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
            ("data.Enum", Type::String) if schema.parameter("allowed").is_some_and(|it: String| it.contains(r"\,")) => {
                Self::EscapedEnum
            }
            ("data.Uuid", Type::String) => Self::Text(Kind::Uuid),
            ("data.Xml", Type::String) => Self::Text(Kind::Xml),
            ("data.Bits", _) => {
                // A `varbit` without a length is given the largest one.
                Self::Bits { length: schema.parameter("length").filter(|&length| length < i32::MAX.unsigned_abs()) }
            }
            ("data.geometry.Point", _) => Self::Point,
            ("data.geometry.Geometry" | "data.geometry.Circle" | "data.geometry.Line", _) => {
                Self::Shape(Kind::Geometry)
            }
            ("data.geometry.Geography", _) => Self::Shape(Kind::Geography),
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
            ("time.StructuredDate", _) => Self::Structured(Kind::Date),
            ("time.StructuredTime", _) => Self::Structured(Kind::Time),
            ("time.StructuredZonedTime", _) => Self::Structured(Kind::TimeTz),
            ("time.StructuredTimestamp", _) => Self::Structured(Kind::Timestamp),
            ("time.StructuredZonedTimestamp", _) => Self::Structured(Kind::TimestampTz),
            ("time.StructuredDuration", _) => Self::Structured(Kind::Interval),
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
                let items = schema.items.as_ref().filter(|items| items.r#type != Type::Array);
                let items = items.ok_or_else(|| DecodeError::expected("an array of single values"))?;
                Self::Array(Box::new(Self::of(items)?))
            }
            (_, Type::Struct) => Self::Unsupported(name.into()),
        })
    }

    /// That of an array's items, or else itself.
    pub fn innermost(&self) -> &Self {
        if let Self::Array(item) = self { item } else { self }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Bool => Kind::Bool,
            Self::Int16 => Kind::Int16,
            Self::Int32 => Kind::Int32,
            Self::Int64 => Kind::Int64,
            Self::Float32 => Kind::Float32,
            Self::Float64 => Kind::Float64,
            Self::Decimal { precision, scale } if NEGATIVE_SCALES.contains(scale) => {
                Kind::Decimal { precision: *precision, scale: Some(scale - NEGATIVE_SCALES.end) }
            }
            Self::Decimal { precision, scale } => Kind::Decimal { precision: *precision, scale: Some(*scale) },
            Self::Unsupported(_) => Kind::Json,
            Self::Untyped => Kind::Unknown,
            Self::Hinted(hint) => hint.kind.clone(),
            Self::VariableDecimal | Self::DecimalText => Kind::Decimal { precision: None, scale: None },
            Self::Text(kind) | Self::Shape(kind) | Self::Structured(kind) => kind.clone(),
            Self::EscapedEnum => Kind::Text,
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

    pub fn decode(&self, datum: &Datum<'_>, size_limit: &mut SizeLimit) -> Result<Value, DecodeError> {
        let value = match self {
            _ if datum.is_null() => Value::Null,
            Self::Bool => Value::Bool(datum.bool()?),
            Self::Int16 => Value::Int(datum.int::<i16>()?.into()),
            Self::Int32 => Value::Int(datum.int::<i32>()?.into()),
            Self::Int64 => Value::Int(datum.int()?),
            Self::Float32 => Value::Float32(number::float(datum)?),
            Self::Float64 => Value::Float64(number::float(datum)?),
            Self::Decimal { scale, .. } if NEGATIVE_SCALES.contains(scale) => {
                Value::Decimal(number::without_trailing_zeros(number::decimal(datum, *scale)?))
            }
            Self::Decimal { scale, .. } => Value::Decimal(number::decimal(datum, *scale)?),
            Self::VariableDecimal => {
                let parts = datum.fields()?;
                Value::Decimal(number::decimal(parts.get("value"), parts.read("scale", Datum::int)?)?)
            }
            Self::Text(_) => Value::text(datum.text()?),
            Self::EscapedEnum => Value::text(datum.text()?.replace(r"\,", ",")),
            Self::Bytes => Value::Bytes(datum.bytes()?),
            Self::Json => json(datum.text()?)?,
            Self::Map => map(datum)?,
            Self::Bits { .. } => Value::Text(number::bits(&datum.bytes()?)?),
            Self::Date => Value::Date(calendar::date(datum.int()?)),
            Self::Time(unit) => Value::Time(Time(
                datum.int::<i64>()?.checked_mul(*unit as i64).ok_or_else(|| DecodeError::expected("a time of day"))?,
            )),
            Self::Timestamp(unit) => Value::Timestamp(calendar::timestamp(datum.int()?, *unit)?),
            Self::Duration(unit) => Value::Text(iso::duration(calendar::duration(number::count(datum)?, *unit)?)),
            Self::IsoDate => Value::Date(calendar::iso_date(datum.text()?)?),
            Self::IsoTime => Value::Time(iso::time(datum.text()?)?),
            Self::IsoTimestamp => Value::Timestamp(calendar::iso_timestamp(datum.text()?)?),
            Self::ZonedTimestamp => Value::TimestampTz(calendar::iso_timestamp(datum.text()?)?),
            Self::Point => Value::text(spatial::point(datum)?),
            Self::Structured(kind) => structured::decode(datum, kind)?,
            Self::Shape(_) => Value::text(spatial::shape(datum)?),
            Self::Vector => Value::text(spatial::vector(datum)?),
            Self::SparseVector => Value::text(spatial::sparse_vector(datum)?),
            Self::DecimalText => {
                Value::Decimal(Decimal::parse(datum.text()?).ok_or_else(|| DecodeError::expected("a decimal"))?)
            }
            Self::Untyped | Self::Unsupported(_) => untyped(datum),
            Self::Hinted(hint) => return hint.decode(datum, size_limit),
            Self::Array(item) => return array(item, datum, size_limit),
        };
        size_limit.consume(value.size())?;
        Ok(value)
    }
}

/// A value as it came.
fn untyped(datum: &Datum<'_>) -> Value {
    match datum {
        Datum::Null => Value::Null,
        Datum::Bool(flag) => Value::Bool(*flag),
        Datum::Text(text) => Value::text(&**text),
        Datum::Number(json) | Datum::Object(json) | Datum::List(json) => {
            datum.int().map_or_else(|_| Value::Json((*json).into()), Value::Int)
        }
    }
}

fn array(item: &Codec, datum: &Datum<'_>, size_limit: &mut SizeLimit) -> Result<Value, DecodeError> {
    let items = datum.items()?;
    if !items.is_empty() && items.iter().all(is_java_array) {
        return Err(DecodeError::new("the connector cannot send an array of several dimensions")
            .with_fix("keep the value in a column of another type, such as jsonb"));
    }
    items.iter().map(|datum| item.decode(datum, size_limit)).collect::<Result<_, _>>().map(Value::Array)
}

/// In place of an inner array of text Debezium sends its address, such as `[Ljava.lang.String;@4f10b6f7`.
fn is_java_array(datum: &Datum<'_>) -> bool {
    let Datum::Text(text) = datum else { return false };
    let address =
        text.strip_prefix('[').and_then(|rest| rest.trim_start_matches('[').strip_prefix("Ljava.lang.String;@"));
    address.is_some_and(|address| u32::from_str_radix(address, 16).is_ok())
}

fn json(text: &str) -> Result<Value, DecodeError> {
    scanner::check(text)?;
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
