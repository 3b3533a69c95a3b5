//! The type that a source column calls for, and when an existing column has to grow to hold it.

use std::collections::HashMap;

use deltafan_core::{Column, Kind, SourceType};

use super::types::{Digits, IntervalResolution, MAX_PRECISION, Scalar, Type};

const MAX_NUMERIC_PRECISION: i32 = 1_000;
/// Debezium reports a column without a limit as one with a length above this.
const MAX_LENGTH: u32 = 10_485_760;

/// Built-in types that Debezium sends as plain strings. SQL gets the name from this list, never from a record.
const TEXT_FORMS: [&str; 11] = [
    "cidr",
    "daterange",
    "inet",
    "int4range",
    "int8range",
    "macaddr",
    "macaddr8",
    "numrange",
    "tsrange",
    "tstzrange",
    "tsvector",
];

/// Built-in types that Debezium sends as it does a PostGIS geometry.
const SHAPES: [&str; 6] = ["box", "circle", "line", "lseg", "path", "polygon"];

/// The qualified names of the types that the replica's extensions provide.
pub type ExtensionTypes = HashMap<String, String>;

/// The type with which a source column is created.
pub fn declared_type(column: &Column, extensions: &ExtensionTypes) -> Type {
    if column.is_unsigned_bigint() {
        return Type { scalar: numeric(Some(20), Some(0)), array: false };
    }
    let (mut kind, mut array) = (if column.exceeds_day { &Kind::Interval } else { &column.kind }, false);
    while let Kind::Array(element) = kind {
        (kind, array) = (element, true);
    }
    Type { scalar: declared_scalar(kind, column.source_type.as_ref(), extensions), array }
}

fn declared_scalar(kind: &Kind, source: Option<&SourceType>, extensions: &ExtensionTypes) -> Scalar {
    // An array's type is named after its element's, with an underscore before it.
    let name = source.map(|source| source.name.trim_start_matches('_').to_ascii_lowercase()).unwrap_or_default();
    let bounded = |length: &u32| (1..=MAX_LENGTH).contains(length);
    let length = source.and_then(|source| u32::try_from(source.length?).ok()).filter(bounded);
    let scale = source.and_then(|source| source.scale);
    let precision = scale.and_then(|scale| u32::try_from(scale).ok()).unwrap_or(MAX_PRECISION).min(MAX_PRECISION);
    let extension = |name: &str| extensions.get(name).cloned().map(Scalar::Other);

    match (kind, name.as_str()) {
        (Kind::Bool, "bit") => Scalar::Bit(1),
        (Kind::Bool, _) => Scalar::Bool,
        (Kind::Int16, _) => Scalar::Int { bits: 16 },
        (Kind::Int32, _) => Scalar::Int { bits: 32 },
        (Kind::Int64, _) => Scalar::Int { bits: 64 },
        (Kind::Text | Kind::Float64, "numeric" | "decimal") => numeric(length, scale),
        (Kind::Text | Kind::Float64, "money") => Scalar::Numeric(None),
        (Kind::Float32, _) => Scalar::Real,
        (Kind::Float64, _) => Scalar::Double,
        (Kind::Decimal { precision, scale }, _) => numeric(*precision, *scale),
        (Kind::Text, "varchar") => Scalar::Varchar(length),
        (Kind::Text, "bpchar") => Scalar::Char(length),
        (Kind::Text, "bytea") | (Kind::Bytes, _) => Scalar::Bytea,
        (Kind::Text, "citext" | "ltree") => extension(&name).unwrap_or(Scalar::Text),
        (Kind::Text, _) => TEXT_FORMS.into_iter().find(|known| *known == name).map_or(Scalar::Text, other),
        (Kind::Uuid, _) => other("uuid"),
        (Kind::Json, "json") => Scalar::Json,
        (Kind::Json, "hstore") => extensions.get("hstore").cloned().map_or(Scalar::Jsonb, Scalar::Hstore),
        (Kind::Json, _) => Scalar::Jsonb,
        (Kind::Xml, _) => other("xml"),
        (Kind::Date, _) => Scalar::Date,
        (Kind::Time, _) => Scalar::Time(precision),
        (Kind::TimeTz, _) => Scalar::TimeTz(precision),
        (Kind::Timestamp, _) => Scalar::Timestamp(precision),
        (Kind::TimestampTz, _) => Scalar::TimestampTz(precision),
        (Kind::Interval, _) => Scalar::Interval(IntervalResolution::Second(MAX_PRECISION)),
        (Kind::Bits { length }, "varbit") => Scalar::Varbit(length.filter(bounded)),
        // Only a fixed length brings back the leading zeros that Debezium drops.
        (Kind::Bits { length }, _) => length.filter(bounded).map_or(Scalar::Varbit(None), Scalar::Bit),
        (Kind::Point, _) => other("point"),
        (Kind::Geometry, _) => match SHAPES.into_iter().find(|known| *known == name) {
            Some(shape) => other(shape),
            None => extension("geometry").unwrap_or(Scalar::Text),
        },
        (Kind::Geography, _) => extension("geography").unwrap_or(Scalar::Text),
        (Kind::Vector, _) => extension("vector").unwrap_or(Scalar::Text),
        (Kind::SparseVector, _) => extension("sparsevec").unwrap_or(Scalar::Text),
        _ => Scalar::Text,
    }
}

fn other(name: &str) -> Scalar {
    Scalar::Other(name.to_owned())
}

fn numeric(precision: Option<u32>, scale: Option<i32>) -> Scalar {
    let precision = precision.and_then(|precision| i32::try_from(precision).ok());
    // Before version 15, PostgreSQL has no scale below zero or above the precision.
    let valid = |&(precision, scale): &(i32, i32)| {
        (1..=MAX_NUMERIC_PRECISION).contains(&precision) && (0..=precision).contains(&scale)
    };
    Scalar::Numeric(precision.zip(scale).filter(valid).map(|(precision, scale)| Digits { precision, scale }))
}

/// The type to which `current` must grow to hold every value of the source column, if the record tells of one.
pub fn widened(current: &Type, column: &Column) -> Option<Type> {
    let wanted = declared_type(column, &ExtensionTypes::new());
    // Without the source's own type, a record tells neither a text's length nor a time's precision.
    let source_name = column.source_type.as_ref().map(|source| source.name.trim_start_matches('_'));
    let has_precision = column.source_type.as_ref().is_some_and(|source| source.scale.is_some());
    let longer = |have: Option<u32>, want: Option<u32>| have.is_some_and(|have| want.is_none_or(|want| want > have));

    let scalar = match (&current.scalar, wanted.scalar) {
        // It holds nearly all that such columns ever do, which is not worth rewriting a table for.
        (Scalar::Int { bits: 64 }, _) if column.is_unsigned_bigint() => return None,
        (Scalar::Int { bits: have }, want @ Scalar::Int { bits }) if bits > *have => want,
        (Scalar::Real, Scalar::Double) => Scalar::Double,
        (have @ (Scalar::Int { .. } | Scalar::Numeric(Some(_))), want @ Scalar::Numeric(_))
        | (have @ Scalar::Numeric(Some(_)), want @ Scalar::Int { .. }) => wider_number(have, &want)?,
        (Scalar::Varchar(Some(_)) | Scalar::Char(_), Scalar::Text) if source_name == Some("TEXT") => Scalar::Text,
        // Whatever the lengths, `char` would pad the values.
        (Scalar::Char(have), Scalar::Varchar(length)) => {
            Scalar::Varchar(have.zip(length).map(|(have, length)| have.max(length)))
        }
        (Scalar::Varchar(have), Scalar::Char(length)) if longer(*have, length) => Scalar::Varchar(length),
        (Scalar::Time(_), want @ Scalar::Interval(_)) if column.exceeds_day => want,
        (Scalar::Date, want @ (Scalar::Timestamp(_) | Scalar::TimestampTz(_))) => want,
        (Scalar::Varchar(have), want @ Scalar::Varchar(length))
        | (Scalar::Char(have), want @ Scalar::Char(length))
        | (Scalar::Varbit(have), want @ Scalar::Varbit(length))
            if longer(*have, length) =>
        {
            want
        }
        (Scalar::Time(have), want @ Scalar::Time(precision))
        | (Scalar::TimeTz(have), want @ Scalar::TimeTz(precision))
        | (Scalar::Timestamp(have), want @ Scalar::Timestamp(precision))
        | (Scalar::TimestampTz(have), want @ Scalar::TimestampTz(precision))
            if has_precision && precision > *have =>
        {
            want
        }
        _ => return None,
    };
    (current.array == wanted.array).then_some(Type { scalar, array: current.array })
}

/// The `numeric` that holds both types, unless `have` does so already.
fn wider_number(have: &Scalar, want: &Scalar) -> Option<Scalar> {
    let (Some(held), Some(wanted)) = (digits(have), digits(want)) else { return Some(Scalar::Numeric(None)) };
    // An integer type holds only some of the numbers with as many digits as its greatest.
    let always_held = held.before_point() - i32::from(matches!(have, Scalar::Int { .. }));
    if wanted.before_point() <= always_held && wanted.scale <= held.scale {
        return None;
    }
    let scale = held.scale.max(wanted.scale);
    Some(numeric(u32::try_from(held.before_point().max(wanted.before_point()) + scale).ok(), Some(scale)))
}

fn digits(number: &Scalar) -> Option<Digits> {
    match *number {
        Scalar::Int { bits } => Some(Digits { precision: (1_u64 << (bits - 1)).ilog10().cast_signed() + 1, scale: 0 }),
        Scalar::Numeric(digits) => digits,
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn column(kind: Kind, source: Option<(&str, i64, i32)>) -> Column {
        let source_type = source.map(|(name, length, scale)| SourceType {
            name: name.into(),
            length: Some(length),
            scale: Some(scale),
        });
        Column { source_type, ..Column::new("c", kind) }
    }

    fn decimal(precision: u32, scale: i32) -> Kind {
        Kind::Decimal { precision: Some(precision), scale: Some(scale) }
    }

    #[test]
    fn the_sources_own_type_is_used_where_it_is_known() {
        for (kind, source, sql) in [
            (Kind::Text, None, "text"),
            (Kind::Text, Some(("VARCHAR", 20, 0)), "varchar(20)"),
            (Kind::Text, Some(("VARCHAR", 2_147_483_647, 0)), "varchar"),
            (Kind::Text, Some(("NUMERIC", 12, 2)), "numeric(12,2)"),
            (Kind::Text, Some(("text); DROP TABLE t; --", 0, 0)), "text"),
            (Kind::Array(Box::new(Kind::Text)), Some(("_INET", 0, 0)), "inet[]"),
            (Kind::Timestamp, Some(("TIMESTAMP", 26, 3)), "timestamp(3)"),
            (decimal(131_089, 0), None, "numeric"),
            (Kind::Int64, Some(("BIGINT UNSIGNED", 0, 0)), "numeric(20,0)"),
            (Kind::Json, None, "jsonb"),
            (Kind::Geometry, None, "text"),
        ] {
            assert_eq!(declared_type(&column(kind, source), &ExtensionTypes::new()).to_string(), sql);
        }
    }

    #[test]
    fn columns_widen_and_never_narrow() {
        let numeric = |precision, scale| Scalar::Numeric(Some(Digits { precision, scale }));
        for (scalar, kind, source, sql) in [
            (Scalar::Int { bits: 32 }, Kind::Int64, None, Some("bigint")),
            (Scalar::Int { bits: 64 }, Kind::Int32, None, None),
            (Scalar::Int { bits: 64 }, Kind::Int64, Some(("BIGINT UNSIGNED", 0, 0)), None),
            (Scalar::Int { bits: 32 }, decimal(9, 0), None, None),
            (Scalar::Int { bits: 32 }, decimal(5, 2), None, Some("numeric(12,2)")),
            (numeric(10, 0), Kind::Int32, None, None),
            (numeric(10, 2), decimal(6, 4), None, Some("numeric(12,4)")),
            (numeric(10, 2), Kind::Decimal { precision: None, scale: None }, None, Some("numeric")),
            (numeric(10, 2), Kind::Float64, None, None),
            (Scalar::Real, Kind::Float64, None, Some("double precision")),
            (Scalar::Varchar(Some(5)), Kind::Text, None, None),
            (Scalar::Varchar(Some(5)), Kind::Text, Some(("VARCHAR", 9, 0)), Some("varchar(9)")),
            (Scalar::Varchar(Some(5)), Kind::Text, Some(("TEXT", 0, 0)), Some("text")),
            (Scalar::Text, Kind::Text, Some(("VARCHAR", 9, 0)), None),
            (Scalar::Char(Some(5)), Kind::Text, None, None),
            (Scalar::Char(Some(5)), Kind::Text, Some(("VARCHAR", 3, 0)), Some("varchar(5)")),
            (Scalar::Char(Some(5)), Kind::Text, Some(("TEXT", 0, 0)), Some("text")),
            (Scalar::Varchar(Some(5)), Kind::Text, Some(("BPCHAR", 5, 0)), None),
            (Scalar::Date, Kind::TimestampTz, None, Some("timestamptz")),
            (Scalar::Timestamp(6), Kind::Date, None, None),
            (Scalar::Timestamp(3), Kind::Timestamp, None, None),
            (Scalar::Timestamp(3), Kind::Timestamp, Some(("TIMESTAMP", 29, 6)), Some("timestamp")),
        ] {
            let wider = widened(&Type { scalar: scalar.clone(), array: false }, &column(kind, source));
            assert_eq!(wider.map(|wider| wider.to_string()).as_deref(), sql, "{scalar}");
        }
    }
}
