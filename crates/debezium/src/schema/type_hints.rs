//! Types for values that come without a schema, taken from the replica's columns and the connector's modes.

use deltafan_core::{BinaryMode, Kind, TargetType, Value, iso};

use super::layout::ColumnLayout;
use super::time_unit::TimeUnit;
use crate::database::Database;
use crate::error::DecodeError;
use crate::json::datum::Datum;
use crate::settings::{DecimalMode, Settings, TimeMode};
use crate::value::calendar::Unit;
use crate::value::codec::Codec;
use crate::value::size_limit::SizeLimit;

/// How a column's values are read, given that the source's column is like the target's.
#[derive(Clone, Debug, PartialEq)]
pub struct TypeHint {
    pub kind: Kind,
    /// Of a time or a timestamp that comes as a number.
    unit: TimeUnit,
    decimals_as_bytes: bool,
    binary_as_bytes: bool,
}

impl TypeHint {
    /// Fills in what a column's record leaves open. One whose type stays open is of [`Kind::Unknown`].
    pub fn apply(layout: &mut ColumnLayout, target: Option<&TargetType>, settings: &Settings, database: Database) {
        use Kind::{Bits, Date, Interval, Time, Timestamp, TimestampTz};
        let is_logical = |kind: &Kind| matches!(kind, Date | Time | Timestamp | TimestampTz | Interval | Bits { .. });
        let may_be_time = matches!(layout.codec.innermost(), Codec::Int32 | Codec::Int64)
            && !matches!(settings.time_mode, Some(TimeMode::Connect | TimeMode::Isostring | TimeMode::Structured));
        match target.map(|target| (target, if let Kind::Array(item) = &target.kind { &**item } else { &target.kind })) {
            Some((target, kind))
                if layout.codec == Codec::Untyped || (layout.lacks_logical_type && is_logical(kind)) =>
            {
                layout.codec = Self::codec(target, settings, database);
            }
            None if layout.lacks_logical_type && may_be_time => layout.codec = Codec::Untyped,
            _ => {}
        }
        layout.column.kind = layout.codec.kind();
        // A column that the sink creates allows NULL, lest its own guess make a zero certain.
        layout.hides_null &= target.is_none_or(|target| target.nullable);
        layout.column.nullable |= layout.hides_null;
    }

    fn codec(target: &TargetType, settings: &Settings, database: Database) -> Codec {
        let hinted = |kind: &Kind, unit| {
            Codec::Hinted(Box::new(Self {
                kind: kind.clone(),
                unit,
                decimals_as_bytes: settings.decimal_mode == DecimalMode::Precise,
                binary_as_bytes: settings.binary_mode == BinaryMode::Bytes,
            }))
        };
        let unit = |target: &TargetType| TimeUnit::new(target, settings.time_mode, database);
        match &target.kind {
            Kind::Array(item) => {
                let unit = unit(&TargetType { kind: Kind::clone(item), fraction_digits: None, ..*target });
                Codec::Array(Box::new(hinted(item, unit.fixed())))
            }
            kind => hinted(kind, unit(target)),
        }
    }

    /// What is taken on trust about the source's column, if anything.
    pub fn assumption(codec: &Codec) -> Option<String> {
        let hint = match codec {
            Codec::Array(item) => return Self::assumption(item),
            Codec::Hinted(hint) => hint,
            _ => return None,
        };
        let is_adaptive = hint.unit.is_assumed();
        match hint.kind {
            Kind::Decimal { scale: Some(scale), .. } if hint.decimals_as_bytes => Some(format!("a scale of {scale}")),
            Kind::Time | Kind::Timestamp if is_adaptive && hint.unit.expected == Unit::Millis => {
                Some("a precision of at most 3".into())
            }
            Kind::Time | Kind::Timestamp if is_adaptive => Some("a precision of 4 to 6".into()),
            _ => None,
        }
    }

    /// A value that does not fit its column's type shows a wrong guess rather than a bad record, so it blocks.
    pub fn decode(&self, datum: &Datum<'_>, size_limit: &mut SizeLimit) -> Result<Value, DecodeError> {
        let codec = match (&self.kind, datum.int()) {
            (Kind::Time, Ok(count)) => Ok(Codec::Time(self.unit.of_time(count)?)),
            (Kind::Timestamp, Ok(count)) => Ok(Codec::Timestamp(self.unit.of_timestamp(count)?)),
            _ => self.codec_for(datum),
        };
        // MySQL's zero date says nothing of the column's other values.
        if matches!(datum, Datum::Text(text) if text.starts_with("0000-00-00")) && self.kind != Kind::Text {
            return Err(DecodeError::expected("a date of the calendar"));
        }
        codec.and_then(|codec| codec.decode(datum, size_limit)).map_err(|error| {
            error.blocking("no_schema").with_fix(
                "the record has no schema, so give the replica's column the source's type and [source.connector] the \
                 connector's modes, or set value.converter.schemas.enable=true",
            )
        })
    }

    /// The value's own form tells the rest.
    fn codec_for(&self, datum: &Datum<'_>) -> Result<Codec, DecodeError> {
        use Datum::{Number, Object, Text};
        let is_number = matches!(
            self.kind,
            Kind::Decimal { .. } | Kind::Int16 | Kind::Int32 | Kind::Int64 | Kind::Float32 | Kind::Float64
        );
        Ok(match (&self.kind, datum) {
            (_, Object(_)) if is_number => Codec::VariableDecimal,
            (Kind::Decimal { .. }, Number(_)) => Codec::Decimal { precision: None, scale: 0 },
            (Kind::Float32 | Kind::Float64, Text(text)) if matches!(&**text, "NaN" | "Infinity" | "-Infinity") => {
                Codec::Float64
            }
            (Kind::Decimal { scale: Some(..0), .. }, Text(_)) if self.decimals_as_bytes => {
                return Err(DecodeError::new("its scale is negative, which sources write in different ways"));
            }
            (&Kind::Decimal { precision, scale: Some(scale) }, Text(_)) if self.decimals_as_bytes => {
                Codec::Decimal { precision, scale }
            }
            // "1234" is a number in base64 too, and only its scale would say which.
            (_, Text(_)) if is_number && self.decimals_as_bytes => {
                return Err(DecodeError::new("it is a decimal in base64, and the replica's column has no scale"));
            }
            (_, Text(_)) if is_number => Codec::DecimalText,
            (Kind::Float32, _) => Codec::Float32,
            (Kind::Float64, _) => Codec::Float64,
            (Kind::Bytes, _) if self.binary_as_bytes => Codec::Bytes,
            (Kind::Json, Text(_)) => Codec::Json,
            (Kind::Json, Object(_)) => Codec::Map,
            (
                Kind::Date | Kind::Time | Kind::TimeTz | Kind::Timestamp | Kind::TimestampTz | Kind::Interval,
                Object(_),
            ) => Codec::Structured(self.kind.clone()),
            (Kind::TimestampTz, Text(text)) if iso::date_time(text).is_some_and(|it| it.offset.is_none()) => {
                return Err(DecodeError::new("it names no time zone, unlike the replica's column"));
            }
            (Kind::Date, Text(_)) => Codec::IsoDate,
            (Kind::Date, _) => Codec::Date,
            (Kind::Time, Text(_)) => Codec::IsoTime,
            (Kind::Time, _) => Codec::Time(self.unit.expected),
            (Kind::Timestamp, Text(_)) => Codec::IsoTimestamp,
            (Kind::TimestampTz, Text(_)) => Codec::ZonedTimestamp,
            (Kind::Timestamp, _) => Codec::Timestamp(self.unit.expected),
            (Kind::TimestampTz, _) => {
                return Err(DecodeError::new(
                    "it is a number, so the source's column has no time zone, unlike the replica's",
                ));
            }
            (Kind::Interval, Number(_)) => Codec::Duration(Unit::Micros),
            (&Kind::Bits { length }, Text(_)) => Codec::Bits { length },
            (Kind::Point, _) => Codec::Point,
            (Kind::Geometry | Kind::Geography, _) => Codec::Shape(self.kind.clone()),
            (Kind::Vector, _) => Codec::Vector,
            (Kind::SparseVector, _) => Codec::SparseVector,
            // One of PostgreSQL's own shapes, such as a `box`.
            (Kind::Text, Object(_)) => Codec::Shape(Kind::Text),
            (_, Object(_) | Datum::List(_)) => {
                return Err(DecodeError::new("it is a structure, unlike the replica's column"));
            }
            _ => Codec::Untyped,
        })
    }
}
