//! Arrays in PostgreSQL's binary form, for the types whose text the server is slow to read.
//!
//! They are made from the rendered text, which has passed every check. Only a type's ordinary values are known here: a
//! column with an infinity or a year before Christ in it goes as text.

use deltafan_core::Date;
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgArgumentBuffer, PgTypeInfo};
use sqlx::{Encode, Postgres};

use crate::schema::types::{Scalar, Type};

/// PostgreSQL counts from 2000-01-01.
const EPOCH_DAY: i32 = 10_957;

pub struct BinaryArray {
    /// The name of the items' type.
    pub item: &'static str,
    oid: u32,
    bytes: Vec<u8>,
}

type Encoder = fn(&str, &mut Vec<u8>) -> Option<()>;

impl BinaryArray {
    pub fn new<'a>(ty: &Type, values: impl ExactSizeIterator<Item = Option<&'a str>>) -> Option<Self> {
        let (item, [item_oid, oid], encode): (_, [u32; 2], Encoder) = match &ty.scalar {
            _ if ty.array => return None,
            Scalar::Int { bits: 16 } => {
                ("int2", [21, 1005], |text, out| put(out, text.parse::<i16>().ok()?.to_be_bytes()))
            }
            Scalar::Int { bits: 32 } => {
                ("int4", [23, 1007], |text, out| put(out, text.parse::<i32>().ok()?.to_be_bytes()))
            }
            Scalar::Int { .. } => ("int8", [20, 1016], |text, out| put(out, text.parse::<i64>().ok()?.to_be_bytes())),
            Scalar::Numeric(_) => ("numeric", [1700, 1231], numeric),
            Scalar::Date => ("date", [1082, 1182], |text, out| put(out, day(text)?.to_be_bytes())),
            Scalar::Timestamp(_) => ("timestamp", [1114, 1115], timestamp),
            Scalar::TimestampTz(_) => ("timestamptz", [1184, 1185], timestamp),
            Scalar::Other(name) if name == "uuid" => ("uuid", [2950, 2951], uuid),
            _ => return None,
        };
        let mut bytes = Vec::with_capacity(20 + 20 * values.len());
        // One dimension that starts at 1. The server finds the NULLs without their flag.
        bytes.extend([1, 0, item_oid, u32::try_from(values.len()).ok()?, 1].map(u32::to_be_bytes).as_flattened());
        for value in values {
            let start = bytes.len();
            bytes.extend((-1i32).to_be_bytes());
            if let Some(text) = value {
                encode(text, &mut bytes)?;
                let length = i32::try_from(bytes.len() - start - 4).ok()?;
                bytes[start..start + 4].copy_from_slice(&length.to_be_bytes());
            }
        }
        Some(Self { item, oid, bytes })
    }
}

fn put<const N: usize>(out: &mut Vec<u8>, bytes: [u8; N]) -> Option<()> {
    out.extend_from_slice(&bytes);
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

impl sqlx::Type<Postgres> for BinaryArray {
    /// Never used: each array says its own type.
    fn type_info() -> PgTypeInfo {
        <Vec<i64>>::type_info()
    }
}

impl Encode<'_, Postgres> for BinaryArray {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        buffer.extend_from_slice(&self.bytes);
        Ok(IsNull::No)
    }

    fn produces(&self) -> Option<PgTypeInfo> {
        Some(PgTypeInfo::with_oid(Oid(self.oid)))
    }
}
