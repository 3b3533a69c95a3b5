//! Numbers, which the connector's modes send as integers, floats, decimals or text.

use std::borrow::Cow;
use std::fmt::LowerExp;
use std::str::FromStr;

use deltafan_core::{Decimal, Value};

use super::{ValueError, push, require};
use crate::schema::types::Digits;

/// What `money` holds under the `C` locale, in which every transaction runs.
const MONEY: Digits = Digits { precision: 19, scale: 2 };

pub fn integer(value: &Value, bits: u32, out: &mut String) -> Result<(), ValueError> {
    let number = match value {
        Value::Int(number) => *number,
        Value::Bool(flag) => i64::from(*flag),
        _ => {
            let decimal = decimal(value)?;
            require(!decimal.normalized().contains('.'), ValueError::TooPrecise)?;
            decimal.normalized().parse().map_err(|_| ValueError::OutOfRange)?
        }
    };
    require(matches!(number >> (bits - 1), 0 | -1), ValueError::OutOfRange)?;
    push(out, number);
    Ok(())
}

pub fn real(value: &Value, out: &mut String) -> Result<(), ValueError> {
    let number = match *value {
        Value::Float32(number) => number,
        Value::Float64(wide) => exactly(wide as f32, wide.is_nan() || f64::from(wide as f32) == wide)?,
        Value::Int(whole) => exactly(whole as f32, whole as f32 as i128 == i128::from(whole))?,
        _ => float_that_prints_as(&*decimal(value)?)?,
    };
    // PostgreSQL reads Rust's `inf` and `NaN`.
    push(out, format_args!("{number:e}"));
    Ok(())
}

pub fn double(value: &Value, out: &mut String) -> Result<(), ValueError> {
    let number = match *value {
        Value::Float32(number) => f64::from(number),
        Value::Float64(number) => number,
        Value::Int(whole) => exactly(whole as f64, whole as f64 as i128 == i128::from(whole))?,
        _ => float_that_prints_as(&*decimal(value)?)?,
    };
    push(out, format_args!("{number:e}"));
    Ok(())
}

pub fn numeric(value: &Value, digits: Option<Digits>, out: &mut String) -> Result<(), ValueError> {
    let decimal = decimal(value)?;
    if let Some(digits) = digits {
        fits(&decimal, digits)?;
    }
    out.push_str(decimal.as_str());
    Ok(())
}

pub fn money(value: &Value, out: &mut String) -> Result<(), ValueError> {
    let decimal = decimal(value)?;
    require(decimal.is_finite(), ValueError::OutOfRange)?;
    fits(&decimal, MONEY)?;
    out.push_str(decimal.normalized());
    Ok(())
}

fn fits(decimal: &Decimal, digits: Digits) -> Result<(), ValueError> {
    if !decimal.is_finite() {
        return require(decimal.as_str() == "NaN", ValueError::OutOfRange);
    }
    let unsigned = decimal.normalized().trim_start_matches('-');
    if unsigned == "0" {
        return Ok(());
    }
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    // Both count from the point, and are negative where the digits end before they reach it.
    let (whole_length, fraction_length) = (whole.len() as i64, fraction.len() as i64);
    let before =
        if whole == "0" { fraction.trim_start_matches('0').len() as i64 - fraction_length } else { whole_length };
    let after =
        if fraction.is_empty() { whole.trim_end_matches('0').len() as i64 - whole_length } else { fraction_length };
    require(after <= digits.scale.into(), ValueError::TooPrecise)?;
    require(before <= digits.before_point().into(), ValueError::OutOfRange)
}

fn decimal(value: &Value) -> Result<Cow<'_, Decimal>, ValueError> {
    let parsed = match value {
        Value::Decimal(decimal) => return Ok(Cow::Borrowed(decimal)),
        Value::Int(number) => Decimal::parse(&number.to_string()),
        Value::Float32(number) => shortest(number),
        Value::Float64(number) => shortest(number),
        Value::Text(text) if !is_padded(text) => Decimal::parse(text),
        _ => None,
    };
    parsed.map(Cow::Owned).ok_or(ValueError::WrongType)
}

/// No connector writes a number as `007` or `+7`. Such a text comes from a text column, and would lose a part.
fn is_padded(text: &str) -> bool {
    matches!(text.as_bytes(), [b'+', ..] | [b'0', b'0'..=b'9', ..] | [b'-', b'0', b'0'..=b'9', ..])
}

/// The shortest decimal that reads back as this float.
fn shortest(number: &impl LowerExp) -> Option<Decimal> {
    Decimal::parse(&format!("{number:e}").replace("inf", "Infinity"))
}

fn float_that_prints_as<F: FromStr + LowerExp>(decimal: &Decimal) -> Result<F, ValueError> {
    let number = decimal.as_str().parse().map_err(|_| ValueError::WrongType)?;
    let is_same = shortest(&number).is_some_and(|printed| printed.normalized() == decimal.normalized());
    exactly(number, is_same)
}

fn exactly<F>(number: F, is_exact: bool) -> Result<F, ValueError> {
    require(is_exact, ValueError::TooPrecise).map(|()| number)
}
