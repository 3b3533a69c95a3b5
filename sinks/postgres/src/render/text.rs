//! Text, bytes, bits and documents.

use std::collections::BTreeMap;

use deltafan_core::{BinaryMode, Value};

use super::{RenderOptions, ValueError, push, require};

/// Any value that has a text of its own, in at most `limit` characters.
pub fn characters(
    value: &Value,
    limit: Option<u32>,
    options: RenderOptions<'_>,
    out: &mut String,
) -> Result<(), ValueError> {
    let start = out.len();
    match value {
        Value::Text(text) if options.drops_padding => push_without_nul(out, text.trim_end_matches(' '), options)?,
        Value::Text(text) | Value::Json(text) => push_without_nul(out, text, options)?,
        Value::Bool(flag) => push(out, flag),
        Value::Int(number) => push(out, number),
        Value::Float32(number) => push(out, number),
        Value::Float64(number) => push(out, number),
        Value::Decimal(number) => push(out, number),
        Value::Date(date) => push(out, date),
        Value::Time(time) => push(out, time),
        Value::Timestamp(at) => push(out, at),
        Value::TimestampTz(at) => push(out, at.utc()),
        _ => return Err(ValueError::WrongType),
    }
    let written = &out[start..];
    let fits = |limit: u32| written.len() <= limit as usize || written.chars().count() <= limit as usize;
    require(limit.is_none_or(fits), ValueError::TooLong)
}

pub fn clipped(value: &Value, bytes: usize, options: RenderOptions<'_>, out: &mut String) -> Result<(), ValueError> {
    let start = out.len();
    characters(value, None, options, out)?;
    require(out.len() - start <= bytes, ValueError::TooLong)
}

/// The text form of a type that only the server knows.
pub fn text_form(value: &Value, options: RenderOptions<'_>, out: &mut String) -> Result<(), ValueError> {
    match value {
        // Under `include.unknown.datatypes`, Debezium sends such a text as bytes.
        Value::Bytes(bytes) => {
            push_without_nul(out, str::from_utf8(bytes).map_err(|_| ValueError::WrongType)?, options)
        }
        _ => characters(value, None, options, out),
    }
}

/// A UUID's text, or its 16 bytes in their own order, as MySQL's `BINARY(16)` and Oracle's `RAW(16)` hold them.
pub fn uuid(value: &Value, options: RenderOptions<'_>, out: &mut String) -> Result<(), ValueError> {
    let bytes = match value {
        Value::Bytes(bytes) => Some(bytes.clone()),
        // No UUID's text has this ending.
        Value::Text(text) if text.ends_with("==") => {
            options.binary_mode.decode(text).or(BinaryMode::Base64.decode(text))
        }
        _ => None,
    };
    match bytes.filter(|bytes| bytes.len() == 16) {
        Some(bytes) => out.push_str(&hex::encode(bytes)),
        None => text_form(value, options, out)?,
    }
    Ok(())
}

pub fn bytea(value: &Value, options: RenderOptions<'_>, out: &mut String) -> Result<(), ValueError> {
    let digits = match value {
        Value::Bytes(bytes) => hex::encode(bytes),
        Value::Text(text) => hex::encode(options.binary_mode.decode(text).ok_or(ValueError::WrongType)?),
        _ => return Err(ValueError::WrongType),
    };
    out.extend(["\\x", &digits]);
    Ok(())
}

/// At most `limit` bits, with zeros in front to make at least `width`.
pub fn bits(value: &Value, width: u32, limit: u32, out: &mut String) -> Result<(), ValueError> {
    let digits = match value {
        Value::Bool(true) => "1",
        Value::Bool(false) => "0",
        Value::Text(text) if text.bytes().all(|byte| matches!(byte, b'0' | b'1')) => text,
        _ => return Err(ValueError::WrongType),
    };
    require(digits.len() <= limit as usize, ValueError::TooLong)?;
    out.extend(std::iter::repeat_n('0', (width as usize).saturating_sub(digits.len())));
    out.push_str(digits);
    Ok(())
}

/// Unlike `json`, `jsonb` decodes its strings, and so cannot hold an escaped NUL either.
pub fn jsonb(value: &Value, options: RenderOptions<'_>, out: &mut String) -> Result<(), ValueError> {
    const NUL: &str = "\\u0000";
    let mut rest = match value {
        Value::Text(text) | Value::Json(text) if text.contains('\\') => text.as_str(),
        _ => return characters(value, None, options, out),
    };
    while let Some((before, after)) = rest.split_once(NUL) {
        push_without_nul(out, before, options)?;
        let backslashes = before.bytes().rev().take_while(|&byte| byte == b'\\').count();
        if backslashes % 2 == 1 {
            out.push_str(NUL);
        } else {
            require(options.strip_nul, ValueError::Nul)?;
        }
        rest = after;
    }
    push_without_nul(out, rest, options)
}

pub fn hstore(value: &Value, options: RenderOptions<'_>, out: &mut String) -> Result<(), ValueError> {
    let Value::Json(document) = value else { return text_form(value, options, out) };
    let pairs: BTreeMap<String, Option<String>> = serde_json::from_str(document).map_err(|_| ValueError::WrongType)?;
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
    push_without_nul(out, &text, options)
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

fn push_without_nul(out: &mut String, text: &str, options: RenderOptions<'_>) -> Result<(), ValueError> {
    if text.contains('\0') {
        require(options.strip_nul, ValueError::Nul)?;
        out.extend(text.split('\0'));
    } else {
        out.push_str(text);
    }
    Ok(())
}
