//! PostgreSQL's column types, as far as they limit a value.

use std::fmt;

use crate::names::MAX_NAME_BYTES;

/// The finest precision of times and intervals: microseconds.
pub const MAX_PRECISION: u32 = 6;

/// A column's type, with domains resolved. It prints as SQL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Type {
    pub scalar: Scalar,
    pub array: bool,
}

/// A type that is no array. Lengths count characters or bits, and precisions the digits of a second's fraction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scalar {
    Bool,
    Int {
        bits: u32,
    },
    Real,
    Double,
    Numeric(Option<Digits>),
    Money,
    Text,
    Varchar(Option<u32>),
    Char(Option<u32>),
    /// `name` or `"char"`, which cut their input after so many bytes.
    Clipped {
        bytes: usize,
    },
    Bytea,
    Json,
    Jsonb,
    /// With its qualified name, as an extension can live in any schema.
    Hstore(String),
    Date,
    Time(u32),
    TimeTz(u32),
    Timestamp(u32),
    TimestampTz(u32),
    Interval(IntervalResolution),
    Bit(u32),
    Varbit(Option<u32>),
    /// A type whose text the server either takes exactly or refuses, by its SQL name.
    Other(String),
}

/// The precision and scale of a `numeric`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digits {
    pub precision: i32,
    pub scale: i32,
}

impl Digits {
    pub fn before_point(self) -> i32 {
        self.precision - self.scale
    }
}

/// The smallest part that an `interval` column keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntervalResolution {
    Year,
    Month,
    Day,
    Hour,
    Minute,
    Second(u32),
}

impl Scalar {
    /// Reads a type of `pg_catalog` from its name and its `atttypmod`.
    pub fn builtin(name: &str, modifier: i32) -> Option<Self> {
        let declared = u32::try_from(modifier).ok();
        // The modifiers of character types and numerics count a 4-byte header.
        let payload = declared.and_then(|modifier| modifier.checked_sub(4));
        let precision = declared.unwrap_or(MAX_PRECISION);
        Some(match name {
            "bool" => Self::Bool,
            "int2" => Self::Int { bits: 16 },
            "int4" => Self::Int { bits: 32 },
            "int8" => Self::Int { bits: 64 },
            "float4" => Self::Real,
            "float8" => Self::Double,
            // The scale is a signed number of 11 bits.
            "numeric" => Self::Numeric(
                payload
                    .map(u32::cast_signed)
                    .map(|bits| Digits { precision: bits >> 16, scale: ((bits & 0x7ff) ^ 0x400) - 0x400 }),
            ),
            "money" => Self::Money,
            "text" => Self::Text,
            "varchar" => Self::Varchar(payload),
            "bpchar" => Self::Char(payload),
            "name" => Self::Clipped { bytes: MAX_NAME_BYTES },
            "char" => Self::Clipped { bytes: 1 },
            "bytea" => Self::Bytea,
            "json" => Self::Json,
            "jsonb" => Self::Jsonb,
            "date" => Self::Date,
            "time" => Self::Time(precision),
            "timetz" => Self::TimeTz(precision),
            "timestamp" => Self::Timestamp(precision),
            "timestamptz" => Self::TimestampTz(precision),
            "interval" => Self::Interval(
                declared.map_or(IntervalResolution::Second(MAX_PRECISION), IntervalResolution::from_modifier),
            ),
            "bit" => declared.map_or(Self::Varbit(None), Self::Bit),
            "varbit" => Self::Varbit(declared),
            _ => return None,
        })
    }
}

impl IntervalResolution {
    /// The modifier's upper half has a bit for each field, and its lower half is the precision.
    fn from_modifier(modifier: u32) -> Self {
        let second = Self::Second((modifier & 0xffff).min(MAX_PRECISION));
        let finest_first = [(12, second), (11, Self::Minute), (10, Self::Hour), (3, Self::Day), (1, Self::Month)];
        finest_first.into_iter().find(|(bit, _)| modifier >> 16 & 1 << bit != 0).map_or(Self::Year, |(_, field)| field)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.scalar, if self.array { "[]" } else { "" })
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let coarse = |precision: u32| Some(precision).filter(|&precision| precision < MAX_PRECISION);
        let (name, modifier) = match *self {
            Self::Bool => ("boolean", None),
            Self::Int { bits: 16 } => ("smallint", None),
            Self::Int { bits: 32 } => ("integer", None),
            Self::Int { .. } => ("bigint", None),
            Self::Real => ("real", None),
            Self::Double => ("double precision", None),
            Self::Numeric(Some(Digits { precision, scale })) => return write!(f, "numeric({precision},{scale})"),
            Self::Numeric(None) => ("numeric", None),
            Self::Money => ("money", None),
            Self::Text => ("text", None),
            Self::Varchar(length) => ("varchar", length),
            Self::Char(length) => ("bpchar", length),
            Self::Clipped { bytes: 1 } => ("\"char\"", None),
            Self::Clipped { .. } => ("name", None),
            Self::Bytea => ("bytea", None),
            Self::Json => ("json", None),
            Self::Jsonb => ("jsonb", None),
            Self::Date => ("date", None),
            Self::Time(precision) => ("time", coarse(precision)),
            Self::TimeTz(precision) => ("timetz", coarse(precision)),
            Self::Timestamp(precision) => ("timestamp", coarse(precision)),
            Self::TimestampTz(precision) => ("timestamptz", coarse(precision)),
            Self::Interval(IntervalResolution::Second(precision)) => ("interval", coarse(precision)),
            Self::Interval(IntervalResolution::Minute) => ("interval minute", None),
            Self::Interval(IntervalResolution::Hour) => ("interval hour", None),
            Self::Interval(IntervalResolution::Day) => ("interval day", None),
            Self::Interval(IntervalResolution::Month) => ("interval month", None),
            Self::Interval(IntervalResolution::Year) => ("interval year", None),
            Self::Bit(length) => ("bit", Some(length)),
            Self::Varbit(length) => ("varbit", length),
            Self::Hstore(ref name) | Self::Other(ref name) => (name.as_str(), None),
        };
        f.write_str(name)?;
        modifier.iter().try_for_each(|modifier| write!(f, "({modifier})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modifiers_are_read_as_postgres_writes_them() {
        for (name, modifier, sql) in [
            ("numeric", 786_438, "numeric(12,2)"),
            ("numeric", 329_730, "numeric(5,-2)"),
            ("numeric", -1, "numeric"),
            ("varchar", 24, "varchar(20)"),
            ("timestamptz", 3, "timestamptz(3)"),
            ("bit", 10, "bit(10)"),
            ("interval", 2_147_418_114, "interval(2)"),
            ("interval", 589_823, "interval day"),
            ("interval", 327_679, "interval year"),
            ("interval", -1, "interval"),
        ] {
            assert_eq!(Scalar::builtin(name, modifier).unwrap().to_string(), sql);
        }
    }
}
