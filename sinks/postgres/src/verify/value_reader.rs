//! A stored value as Debezium would have delivered it, for the filter, the masks and the identity of a key.

use deltafan_core::{Decimal, Kind, Time, Timestamp, Value};

use crate::schema::types::{Scalar, Type};

/// How one column's values are fetched.
#[derive(Clone, Debug)]
pub struct ValueReader(Kind);

impl ValueReader {
    /// `None` for a type whose text Debezium writes in a way of its own.
    pub fn new(ty: &Type, kind: &Kind) -> Option<Self> {
        use Scalar::*;
        let is_known = match kind {
            Kind::Bool => matches!(ty.scalar, Bool | Bit(1)),
            Kind::Int16 | Kind::Int32 | Kind::Int64 => matches!(ty.scalar, Int { .. }),
            Kind::Float32 | Kind::Float64 | Kind::Decimal { .. } => matches!(ty.scalar, Real | Double | Numeric(_)),
            Kind::Text | Kind::Uuid | Kind::Xml => {
                matches!(ty.scalar, Text | Varchar(_) | Char(_) | Clipped { .. } | Numeric(_) | Other(_))
            }
            Kind::Json => matches!(ty.scalar, Json | Jsonb),
            Kind::Bytes => ty.scalar == Bytea,
            Kind::Date | Kind::Time | Kind::Timestamp | Kind::TimestampTz => {
                matches!(ty.scalar, Date | Time(_) | Timestamp(_) | TimestampTz(_))
            }
            _ => false,
        };
        (is_known && !ty.array).then(|| Self(kind.clone()))
    }

    /// Prints the value for [`parse`](Self::parse).
    pub fn sql(&self, value: &str) -> String {
        match self.0 {
            Kind::Date | Kind::Time | Kind::Timestamp | Kind::TimestampTz => {
                format!("round(extract(epoch FROM {value})::numeric * 1000000)::text")
            }
            // A cast to text would drop the padding of a `char(n)`.
            _ => format!("CASE WHEN num_nonnulls({value}) = 1 THEN concat({value}) END"),
        }
    }

    pub fn parse(&self, text: Option<&str>) -> Option<Value> {
        let Some(text) = text else { return Some(Value::Null) };
        let moment = || match text {
            "Infinity" => Some(Timestamp::INFINITY),
            "-Infinity" => Some(Timestamp::NEG_INFINITY),
            _ => Timestamp::from_unix_nanos(text.parse::<i128>().ok()?.checked_mul(1_000)?),
        };
        Some(match self.0 {
            Kind::Bool => Value::Bool(matches!(text, "t" | "1")),
            Kind::Int16 | Kind::Int32 | Kind::Int64 => Value::Int(text.parse().ok()?),
            Kind::Float32 => Value::Float32(text.parse().ok()?),
            Kind::Float64 => Value::Float64(text.parse().ok()?),
            Kind::Decimal { .. } => Value::Decimal(Decimal::parse(text)?),
            Kind::Json => Value::Json(text.into()),
            Kind::Bytes => Value::Bytes(hex::decode(text.strip_prefix("\\x")?).ok()?),
            Kind::Date => Value::Date(moment()?.date()),
            Kind::Time => Value::Time(Time(text.parse::<i64>().ok()?.checked_mul(1_000)?)),
            Kind::Timestamp => Value::Timestamp(moment()?),
            Kind::TimestampTz => Value::TimestampTz(moment()?),
            _ => Value::text(text),
        })
    }
}
