//! Arrays in PostgreSQL's binary form, for the types whose text the server is slow to read.

use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgArgumentBuffer, PgTypeInfo};
use sqlx::{Encode, Postgres};

use super::binary_value::Encoder;
use crate::schema::types::{Scalar, Type};

pub struct BinaryArray {
    /// The name of the items' type.
    pub item: &'static str,
    oid: u32,
    bytes: Vec<u8>,
}

impl BinaryArray {
    pub fn new<'a>(ty: &Type, values: impl ExactSizeIterator<Item = Option<&'a str>>) -> Option<Self> {
        let encoder = Encoder::of(ty)?;
        let (item, item_oid, oid) = match &ty.scalar {
            Scalar::Int { bits: 16 } => ("int2", 21, 1005),
            Scalar::Int { bits: 32 } => ("int4", 23, 1007),
            Scalar::Int { .. } => ("int8", 20, 1016),
            Scalar::Numeric(_) => ("numeric", 1700, 1231),
            Scalar::Date => ("date", 1082, 1182),
            Scalar::Timestamp(_) => ("timestamp", 1114, 1115),
            Scalar::TimestampTz(_) => ("timestamptz", 1184, 1185),
            Scalar::Other(name) if name == "uuid" => ("uuid", 2950, 2951),
            _ => return None,
        };
        let mut bytes = Vec::with_capacity(20 + 20 * values.len());
        // One dimension that starts at 1. The server finds the NULLs without their flag.
        bytes.extend([1, 0, item_oid, u32::try_from(values.len()).ok()?, 1].map(u32::to_be_bytes).as_flattened());
        for value in values {
            encoder.push(value, &mut bytes)?;
        }
        Some(Self { item, oid, bytes })
    }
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
