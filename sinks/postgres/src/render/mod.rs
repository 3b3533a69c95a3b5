//! Values as the text that their target columns take.
//!
//! PostgreSQL rounds and truncates many values without a word, so whatever it would change is refused here.

mod cells;
mod number;
mod temporal;
mod text;

use std::fmt::{self, Write};

use deltafan_core::{BinaryMode, Kind, Value};

pub use self::cells::{Cell, Cells};
use crate::TimeRounding;
use crate::schema::types::{Scalar, Type};

/// Why a column cannot hold a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueError {
    TooLong,
    TooPrecise,
    OutOfRange,
    Null,
    Nul,
    WrongType,
    Zone,
}

impl fmt::Display for ValueError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TooLong => "is too long",
            Self::TooPrecise => "is too precise",
            Self::OutOfRange => "is out of range",
            Self::Null => "is NULL",
            Self::Nul => "holds a NUL character",
            Self::WrongType => "is of another type",
            Self::Zone => "is a text that disagrees with it on having a time zone",
        })
    }
}

/// What bears on a value's meaning besides the value itself.
#[derive(Clone, Copy, Debug)]
struct RenderOptions<'a> {
    kind: &'a Kind,
    binary_mode: BinaryMode,
    strip_nul: bool,
    rounding: TimeRounding,
    drops_padding: bool,
}

/// Appends a value that is not NULL.
fn render(value: &Value, ty: &Type, options: RenderOptions<'_>, out: &mut String) -> Result<(), ValueError> {
    let (items, kind) = match (value, options.kind) {
        _ if !ty.array => return scalar(value, &ty.scalar, options, out),
        (Value::Array(items), Kind::Array(kind)) => (items, &**kind),
        _ => return Err(ValueError::WrongType),
    };
    let mut element = String::new();
    out.push('{');
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        if *item == Value::Null {
            out.push_str("NULL");
        } else {
            element.clear();
            scalar(item, &ty.scalar, RenderOptions { kind, ..options }, &mut element)?;
            text::push_quoted(out, &element);
        }
    }
    out.push('}');
    Ok(())
}

fn scalar(value: &Value, target: &Scalar, options: RenderOptions<'_>, out: &mut String) -> Result<(), ValueError> {
    match *target {
        Scalar::Bool => boolean(value, out),
        Scalar::Bit(length) => text::bits(value, length, length, out),
        Scalar::Varbit(limit) => text::bits(value, 0, limit.unwrap_or(u32::MAX), out),
        Scalar::Text => text::characters(value, None, options, out),
        Scalar::Varchar(limit) | Scalar::Char(limit) => text::characters(value, limit, options, out),
        // The bits 101 would pass for a hundred and one.
        _ if matches!(options.kind, Kind::Bits { .. }) => Err(ValueError::WrongType),
        Scalar::Int { bits } => number::integer(value, bits, out),
        Scalar::Real => number::real(value, out),
        Scalar::Double => number::double(value, out),
        Scalar::Numeric(digits) => number::numeric(value, digits, out),
        Scalar::Money => number::money(value, out),
        Scalar::Clipped { bytes } => text::clipped(value, bytes, options, out),
        Scalar::Bytea => text::bytea(value, options, out),
        Scalar::Json => text::characters(value, None, options, out),
        Scalar::Jsonb => text::jsonb(value, options, out),
        Scalar::Hstore(_) => text::hstore(value, options, out),
        Scalar::Date => temporal::date(value, out),
        Scalar::Time(precision) => temporal::time(value, precision, options.rounding, out),
        Scalar::TimeTz(precision) => temporal::time_with_zone(value, precision, out),
        Scalar::Timestamp(precision) => temporal::timestamp(value, (precision, false), options.rounding, out),
        Scalar::TimestampTz(precision) => temporal::timestamp(value, (precision, true), options.rounding, out),
        Scalar::Interval(resolution) => temporal::interval(value, resolution, options.rounding, out),
        Scalar::Other(ref name) if name == "uuid" => text::uuid(value, options, out),
        Scalar::Other(_) => text::text_form(value, options, out),
    }
}

fn boolean(value: &Value, out: &mut String) -> Result<(), ValueError> {
    let flag = match value {
        Value::Bool(flag) => *flag,
        Value::Int(number @ (0 | 1)) => *number == 1,
        Value::Int(_) => return Err(ValueError::OutOfRange),
        Value::Text(text) if matches!(text.as_str(), "1" | "true") => true,
        Value::Text(text) if matches!(text.as_str(), "0" | "false") => false,
        _ => return Err(ValueError::WrongType),
    };
    out.push(if flag { 't' } else { 'f' });
    Ok(())
}

fn push(out: &mut String, text: impl fmt::Display) {
    // Writing to a string cannot fail.
    let _ = write!(out, "{text}");
}

fn require(fits: bool, otherwise: ValueError) -> Result<(), ValueError> {
    if fits { Ok(()) } else { Err(otherwise) }
}

#[cfg(test)]
mod tests;
