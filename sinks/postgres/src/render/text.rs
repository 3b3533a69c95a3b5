//! Text, bytes, bits and documents.

use std::collections::BTreeMap;

use deltafan_core::Value;

use super::{Misfit, Reading, push, require};

/// Any value that has a text of its own, in at most `limit` characters.
pub fn characters(value: &Value, limit: Option<u32>, reading: Reading<'_>, out: &mut String) -> Result<(), Misfit> {
    let start = out.len();
    match value {
        Value::Text(text) if reading.drops_padding => push_without_nul(out, text.trim_end_matches(' '), reading)?,
        Value::Text(text) | Value::Json(text) => push_without_nul(out, text, reading)?,
        Value::Bool(flag) => push(out, flag),
        Value::Int(number) => push(out, number),
        Value::Float32(number) => push(out, number),
        Value::Float64(number) => push(out, number),
        Value::Decimal(number) => push(out, number),
        Value::Date(date) => push(out, date),
        Value::Time(time) => push(out, time),
        Value::Timestamp(at) => push(out, at),
        Value::TimestampTz(at) => push(out, at.utc()),
        _ => return Err(Misfit::WrongType),
    }
    let written = &out[start..];
    let fits = |limit: u32| written.len() <= limit as usize || written.chars().count() <= limit as usize;
    require(limit.is_none_or(fits), Misfit::TooLong)
}

pub fn clipped(value: &Value, bytes: usize, reading: Reading<'_>, out: &mut String) -> Result<(), Misfit> {
    let start = out.len();
    characters(value, None, reading, out)?;
    require(out.len() - start <= bytes, Misfit::TooLong)
}

/// The text form of a type that only the server knows.
pub fn text_form(value: &Value, reading: Reading<'_>, out: &mut String) -> Result<(), Misfit> {
    match value {
        // Under `include.unknown.datatypes`, Debezium sends such a text as bytes.
        Value::Bytes(bytes) => push_without_nul(out, str::from_utf8(bytes).map_err(|_| Misfit::WrongType)?, reading),
        _ => characters(value, None, reading, out),
    }
}

pub fn bytea(value: &Value, reading: Reading<'_>, out: &mut String) -> Result<(), Misfit> {
    let digits = match value {
        Value::Bytes(bytes) => hex::encode(bytes),
        Value::Text(text) => hex::encode(reading.binary_mode.decode(text).ok_or(Misfit::WrongType)?),
        _ => return Err(Misfit::WrongType),
    };
    out.extend(["\\x", &digits]);
    Ok(())
}

/// At most `limit` bits, with zeros in front to make at least `width`.
pub fn bits(value: &Value, width: u32, limit: u32, out: &mut String) -> Result<(), Misfit> {
    let digits = match value {
        Value::Bool(true) => "1",
        Value::Bool(false) => "0",
        Value::Text(text) if text.bytes().all(|byte| matches!(byte, b'0' | b'1')) => text,
        _ => return Err(Misfit::WrongType),
    };
    require(digits.len() <= limit as usize, Misfit::TooLong)?;
    out.extend(std::iter::repeat_n('0', (width as usize).saturating_sub(digits.len())));
    out.push_str(digits);
    Ok(())
}

/// Unlike `json`, `jsonb` decodes its strings, and so cannot hold an escaped NUL either.
pub fn jsonb(value: &Value, reading: Reading<'_>, out: &mut String) -> Result<(), Misfit> {
    const NUL: &str = "\\u0000";
    let mut rest = match value {
        Value::Text(text) | Value::Json(text) if text.contains(NUL) => text.as_str(),
        _ => return characters(value, None, reading, out),
    };
    while let Some((before, after)) = rest.split_once(NUL) {
        push_without_nul(out, before, reading)?;
        let backslashes = before.bytes().rev().take_while(|&byte| byte == b'\\').count();
        if backslashes % 2 == 1 {
            out.push_str(NUL);
        } else {
            require(reading.strip_nul, Misfit::Nul)?;
        }
        rest = after;
    }
    push_without_nul(out, rest, reading)
}

pub fn hstore(value: &Value, reading: Reading<'_>, out: &mut String) -> Result<(), Misfit> {
    let Value::Json(document) = value else { return text_form(value, reading, out) };
    let pairs: BTreeMap<String, Option<String>> = serde_json::from_str(document).map_err(|_| Misfit::WrongType)?;
    let mut text = String::new();
    for (key, value) in &pairs {
        if !text.is_empty() {
            text.push(',');
        }
        push_quoted(&mut text, key);
        text.push_str("=>");
        match value {
            Some(value) => push_quoted(&mut text, value),
            None => text.push_str("NULL"),
        }
    }
    push_without_nul(out, &text, reading)
}

/// Quotes an element of an array or an `hstore`.
pub fn push_quoted(out: &mut String, text: &str) {
    out.push('"');
    for character in text.chars() {
        if matches!(character, '"' | '\\') {
            out.push('\\');
        }
        out.push(character);
    }
    out.push('"');
}

fn push_without_nul(out: &mut String, text: &str, reading: Reading<'_>) -> Result<(), Misfit> {
    if text.contains('\0') {
        require(reading.strip_nul, Misfit::Nul)?;
        out.extend(text.split('\0'));
    } else {
        out.push_str(text);
    }
    Ok(())
}
