//! PostgreSQL's binary formats, which cost the server the least to read.

use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgArgumentBuffer, PgTypeInfo};
use sqlx::{Encode, Postgres, Type};

use crate::workload::{Kind, Value};

/// PostgreSQL counts time from the year 2000.
const EPOCH_MICROS: i64 = 946_684_800_000_000;

/// The data of a `COPY ... (FORMAT binary)`.
pub fn copy(rows: &[Vec<Value>]) -> Vec<u8> {
    let mut bytes = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0".to_vec();
    for row in rows {
        bytes.extend((row.len() as i16).to_be_bytes());
        row.iter().for_each(|value| field(&mut bytes, value));
    }
    bytes.extend((-1_i16).to_be_bytes());
    bytes
}

/// A parameter that is already encoded.
pub struct Array {
    oid: Oid,
    bytes: Vec<u8>,
}

impl Array {
    pub fn new<'a>(kind: Kind, values: impl ExactSizeIterator<Item = &'a Value>) -> Self {
        let (element, array) = match kind {
            Kind::Key => (20, 1016),
            Kind::Uuid => (2950, 2951),
            Kind::Amount => (1700, 1231),
            Kind::Currency | Kind::Text => (25, 1009),
            Kind::Integer => (23, 1007),
            Kind::Boolean => (16, 1000),
            Kind::Instant => (1184, 1185),
        };
        let (dimensions, has_nulls, lower_bound) = (1, 0, 1);
        let header = [dimensions, has_nulls, element, values.len() as u32, lower_bound];
        let mut bytes = header.into_iter().flat_map(u32::to_be_bytes).collect();
        values.for_each(|value| field(&mut bytes, value));
        Self { oid: Oid(array), bytes }
    }
}

impl Type<Postgres> for Array {
    /// Each array names its own, in `produces`.
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_name("anyarray")
    }
}

impl Encode<'_, Postgres> for Array {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        buffer.extend_from_slice(&self.bytes);
        Ok(IsNull::No)
    }

    fn produces(&self) -> Option<PgTypeInfo> {
        Some(PgTypeInfo::with_oid(self.oid))
    }
}

fn field(bytes: &mut Vec<u8>, value: &Value) {
    let mut put = |data: &[u8]| {
        bytes.extend((data.len() as u32).to_be_bytes());
        bytes.extend(data);
    };
    match value {
        Value::Key(id) => put(&id.to_be_bytes()),
        Value::Uuid(bits) => put(&bits.to_be_bytes()),
        Value::Cents(cents) => put(numeric(*cents).map(u16::to_be_bytes).as_flattened()),
        Value::Text(text) => put(text.as_bytes()),
        Value::Integer(number) => put(&number.to_be_bytes()),
        Value::Boolean(flag) => put(&[u8::from(*flag)]),
        Value::Instant(micros) => put(&(micros - EPOCH_MICROS).to_be_bytes()),
    }
}

/// Two digits of base 10,000 before the point and one after it. The server strips those that are zero.
fn numeric(cents: i64) -> [u16; 7] {
    let (digits, weight, sign, scale) = (3, 1, if cents < 0 { 0x4000 } else { 0 }, 2);
    let (whole, fraction) = (cents.abs() / 100, cents.abs() % 100);
    [digits, weight, sign, scale, (whole / 10_000) as u16, (whole % 10_000) as u16, (fraction * 100) as u16]
}
