//! Values in PostgreSQL's binary form, which the server reads faster than their text.
//!
//! They are made from the rendered text, which has passed every check. Only a type's ordinary values are known here:
//! rows with an infinity or a year before Christ among them go as text.

use deltafan_core::Date;

use crate::schema::types::{Scalar, Type};

/// PostgreSQL counts from 2000-01-01.
const EPOCH_DAY: i32 = 10_957;

/// Writes the values of one type.
#[derive(Clone, Copy)]
pub struct Encoder(fn(&str, &mut Vec<u8>) -> Option<()>);

impl Encoder {
    pub fn of(ty: &Type) -> Option<Self> {
        Some(Self(match &ty.scalar {
            _ if ty.array => return None,
            Scalar::Bool => |text, out| match text {
                "t" => put(out, [1]),
                "f" => put(out, [0]),
                _ => None,
            },
            Scalar::Int { bits: 16 } => |text, out| put(out, text.parse::<i16>().ok()?.to_be_bytes()),
            Scalar::Int { bits: 32 } => |text, out| put(out, text.parse::<i32>().ok()?.to_be_bytes()),
            Scalar::Int { .. } => |text, out| put(out, text.parse::<i64>().ok()?.to_be_bytes()),
            Scalar::Numeric(_) => numeric,
            Scalar::Text | Scalar::Varchar(_) | Scalar::Char(_) | Scalar::Json => |text, out| put(out, text),
            // The format's version comes first.
            Scalar::Jsonb => |text, out| put(out, [1]).and(put(out, text)),
            Scalar::Date => |text, out| put(out, day(text)?.to_be_bytes()),
            Scalar::Timestamp(_) | Scalar::TimestampTz(_) => timestamp,
            Scalar::Other(name) if name == "uuid" => uuid,
            _ => return None,
        }))
    }

    /// Appends a value or a NULL with its length, as both an array and a `COPY` take it.
    pub fn push(self, text: Option<&str>, out: &mut Vec<u8>) -> Option<()> {
        let start = out.len();
        out.extend((-1i32).to_be_bytes());
        if let Some(text) = text {
            self.0(text, out)?;
            let length = i32::try_from(out.len() - start - 4).ok()?;
            out[start..start + 4].copy_from_slice(&length.to_be_bytes());
        }
        Some(())
    }
}

fn put(out: &mut Vec<u8>, bytes: impl AsRef<[u8]>) -> Option<()> {
    out.extend_from_slice(bytes.as_ref());
    Some(())
}

/// Groups of four digits on either side of the point. The server strips the zeros at both ends.
fn numeric(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let unsigned = text.strip_prefix('-');
    let (whole, fraction) = unsigned.unwrap_or(text).split_once('.').unwrap_or((unsigned.unwrap_or(text), ""));
    let (before, after) = (whole.len().div_ceil(4), fraction.len().div_ceil(4));
    let sign = if unsigned.is_some() { 0x4000 } else { 0 };
    // Older servers take no more groups than this in binary.
    let groups = Some(before + after).filter(|groups| *groups <= 1_000)?;
    for field in [groups, before.checked_sub(1)?, sign, fraction.len()] {
        put(out, u16::try_from(field).ok()?.to_be_bytes())?;
    }
    for group in whole.as_bytes().rchunks(4).rev() {
        put(out, (digits(group)? as u16).to_be_bytes())?;
    }
    for group in fraction.as_bytes().chunks(4) {
        put(out, ((digits(group)? * 10u32.pow(4 - group.len() as u32)) as u16).to_be_bytes())?;
    }
    Some(())
}

fn day(text: &str) -> Option<i32> {
    let [year @ .., b'-', m, n, b'-', d, e] = text.as_bytes() else { return None };
    let year = digits(year).filter(|_| year.len() == 4)?;
    Some(Date::from_civil(year as i32, digits(&[*m, *n])? as u8, digits(&[*d, *e])? as u8)?.0 - EPOCH_DAY)
}

/// `2024-02-29 23:59:59.123456`, with a shorter fraction or none.
fn timestamp(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let (date, time) = text.split_at_checked(10)?;
    let [b' ', h, i, b':', m, n, b':', s, t, fraction @ ..] = time.as_bytes() else { return None };
    let seconds = (digits(&[*h, *i])? * 60 + digits(&[*m, *n])?) * 60 + digits(&[*s, *t])?;
    let micros = match fraction {
        [] => 0,
        [b'.', fraction @ ..] => 10u32.pow(6u32.checked_sub(fraction.len() as u32)?) * digits(fraction)?,
        _ => return None,
    };
    put(out, ((i64::from(day(date)?) * 86_400 + i64::from(seconds)) * 1_000_000 + i64::from(micros)).to_be_bytes())
}

fn uuid(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let text: &[u8; 36] = text.as_bytes().try_into().ok()?;
    if [8, 13, 18, 23].map(|index| text[index]) != *b"----" {
        return None;
    }
    let nibble = |index: usize| char::from(text[index]).to_digit(16);
    for index in [0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34] {
        out.push((nibble(index)? << 4 | nibble(index + 1)?) as u8);
    }
    Some(())
}

/// At most nine digits.
fn digits(text: &[u8]) -> Option<u32> {
    text.iter().try_fold(0u32, |number, &byte| number.checked_mul(10)?.checked_add(char::from(byte).to_digit(10)?))
}
