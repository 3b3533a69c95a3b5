//! Decimals, floats and bit strings.

use std::str::FromStr;

use compact_str::{CompactString, ToCompactString};
use deltafan_core::Decimal;
use num_bigint::{BigInt, Sign};

use crate::error::DecodeError;
use crate::json::datum::Datum;

/// Enough for the most digits that a [`Decimal`] may have. Printing more would take long, only to be refused.
const MAX_DECIMAL_BYTES: usize = 64 << 10;

/// PostgreSQL's longest declared bit string. Each byte takes eight once decoded.
const MAX_BITS_BYTES: usize = 10 << 20;

/// Reads big-endian two's complement, or the plain number of the converter's `decimal.format=NUMERIC`.
pub fn decimal(datum: &Datum<'_>, scale: i32) -> Result<Decimal, DecodeError> {
    let decimal = match datum {
        Datum::Number(text) => Decimal::parse(text),
        _ => unscaled(&datum.bytes()?)
            .and_then(|(negative, digits)| Decimal::from_digits(negative, &digits, scale.into())),
    };
    decimal.ok_or_else(|| {
        let (whole, part) = (Decimal::MAX_INTEGER_DIGITS, Decimal::MAX_SCALE);
        DecodeError::new(format!("expected a decimal of at most {whole} digits before the point and {part} after"))
    })
}

pub fn without_trailing_zeros(decimal: Decimal) -> Decimal {
    Decimal::parse(decimal.normalized()).unwrap_or(decimal)
}

/// Whether the number is negative, and its digits.
fn unscaled(bytes: &[u8]) -> Option<(bool, CompactString)> {
    let first = bytes.first()?.cast_signed();
    if bytes.len() <= size_of::<i64>() {
        let number = bytes.iter().skip(1).fold(i64::from(first), |high, &byte| high << 8 | i64::from(byte));
        return Some((number < 0, number.unsigned_abs().to_compact_string()));
    }
    let number = (bytes.len() <= MAX_DECIMAL_BYTES).then(|| BigInt::from_signed_bytes_be(bytes))?;
    Some((number.sign() == Sign::Minus, number.magnitude().to_compact_string()))
}

/// NaN and the infinities come as strings.
pub fn float<F: FromStr>(datum: &Datum<'_>) -> Result<F, DecodeError> {
    let number = match datum {
        Datum::Number(text) => text.parse().ok(),
        Datum::Text(text) if matches!(&**text, "NaN" | "Infinity" | "-Infinity") => text.parse().ok(),
        _ => None,
    };
    number.ok_or_else(|| DecodeError::expected("a number"))
}

/// A duration's count of units, which Debezium 1.0 sends as a double.
pub fn count(datum: &Datum<'_>) -> Result<i64, DecodeError> {
    datum.int().or_else(|error| match float::<f64>(datum) {
        Ok(number) if number.fract() == 0.0 && number.abs() < 2f64.powi(63) => Ok(number as i64),
        _ => Err(error),
    })
}

/// Debezium puts the least significant byte first.
pub fn bits(bytes: &[u8]) -> Result<CompactString, DecodeError> {
    if bytes.len() > MAX_BITS_BYTES {
        return Err(DecodeError::new("the bit string is larger than the limit of 10 MiB"));
    }
    let digits = bytes.iter().rev().flat_map(|byte| (0..8).rev().map(move |bit| char::from(b'0' + (byte >> bit & 1))));
    let text: CompactString = digits.skip_while(|&digit| digit == '0').collect();
    Ok(if text.is_empty() { "0".into() } else { text })
}
