//! Writes a decoded message as Kafka Connect's JSON converter would have written its value.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use deltafan_core::Date;
use prost_reflect::{DynamicMessage, Kind, ReflectMessage, Value};

use super::WellKnown;
use crate::error::DecodeError;
use crate::json::datum::Datum;
use crate::json::writer::{push_json_float, push_json_string};
use crate::value::number;

/// Repeated messages repeat their names, so a few bytes can stand for a great deal.
const MAX_JSON_BYTES: usize = 128 << 20;

pub fn write(message: &DynamicMessage, out: &mut String) -> Result<(), DecodeError> {
    let descriptor = message.descriptor();
    let int = |name| {
        let value = message.get_field_by_name(name);
        value.and_then(|value| value.as_i64().or(value.as_i32().map(i64::from))).unwrap_or_default()
    };
    let millis = |seconds: i64| (i128::from(seconds) * 1_000 + i128::from(int("nanos") / 1_000_000)).to_string();
    match (WellKnown::of(&descriptor), descriptor.get_field_by_name("value")) {
        (Some(WellKnown::Date), _) => *out += &days(int("year"), int("month"), int("day"))?.to_string(),
        (Some(WellKnown::TimeOfDay), _) => *out += &millis((int("hours") * 60 + int("minutes")) * 60 + int("seconds")),
        (Some(WellKnown::Timestamp), _) => *out += &millis(int("seconds")),
        (Some(WellKnown::Wrapper), Some(field)) => write_value(&message.get_field(&field), &field.kind(), out)?,
        // As a number, since its scale need not be its schema's.
        (Some(WellKnown::Decimal), Some(field)) => {
            let value = message.get_field(&field);
            let bytes = value.as_bytes().filter(|bytes| !bytes.is_empty()).map_or(&[0][..], |bytes| bytes);
            *out += number::decimal(&Datum::Text(STANDARD.encode(bytes).into()), int("scale") as i32)?.as_str();
        }
        _ => list(['{', '}'], descriptor.fields(), out, |field, out| {
            push_json_string(out, field.name());
            out.push(':');
            if field.supports_presence() && !message.has_field(&field) {
                out.push_str("null");
                return Ok(());
            }
            write_value(&message.get_field(&field), &field.kind(), out)
        })?,
    }
    Ok(())
}

fn write_value(value: &Value, kind: &Kind, out: &mut String) -> Result<(), DecodeError> {
    match value {
        Value::Bool(flag) => *out += &flag.to_string(),
        Value::I32(number) => *out += &number.to_string(),
        Value::I64(number) => *out += &number.to_string(),
        Value::U32(number) => *out += &number.to_string(),
        Value::U64(number) => *out += &number.to_string(),
        Value::F32(number) => push_json_float(out, *number),
        Value::F64(number) => push_json_float(out, *number),
        Value::String(text) => push_json_string(out, text),
        Value::Bytes(bytes) => push_json_string(out, &STANDARD.encode(bytes)),
        Value::EnumNumber(number) => {
            let symbol = kind.as_enum().and_then(|symbols| symbols.get_value(*number));
            push_json_string(out, symbol.ok_or_else(|| DecodeError::expected("one of an enum's values"))?.name());
        }
        Value::Message(message) => write(message, out)?,
        Value::List(items) => list(['[', ']'], items, out, |item, out| write_value(item, kind, out))?,
        Value::Map(entries) => list(['[', ']'], entries, out, |(key, value), out| {
            list(['[', ']'], [&key.clone().into(), value], out, |part, out| write_value(part, kind, out))
        })?,
    }
    Ok(())
}

fn list<T>(
    [open, close]: [char; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut String,
    write: impl Fn(T, &mut String) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        if out.len() > MAX_JSON_BYTES {
            return Err(DecodeError::new("the decoded row is larger than the limit of 128 MiB"));
        }
        out.extend((index > 0).then_some(','));
        write(item, out)?;
    }
    out.push(close);
    Ok(())
}

/// The converter reads a date off Java's calendar, which is the Julian one before 15 October 1582.
fn days(year: i64, month: i64, day: i64) -> Result<i64, DecodeError> {
    if (year, month, day) < (1582, 10, 15) {
        let (years, months) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
        return Ok(years * 365 + years.div_euclid(4) + (153 * months + 2) / 5 + day - 719_471);
    }
    let date = || Date::from_civil(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?);
    date().map(|date| date.0.into()).ok_or_else(|| DecodeError::expected("a date of the calendar"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_day_before_the_gregorian_calendar_is_the_fourth_of_october() {
        assert_eq!(days(1582, 10, 4).unwrap() + 1, days(1582, 10, 15).unwrap());
        assert_eq!(days(1, 1, 3).unwrap(), i64::from(Date::from_civil(1, 1, 1).unwrap().0));
    }
}
