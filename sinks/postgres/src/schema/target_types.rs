//! A target's column types, for reading records that have no schema.

use deltafan_core::{Failure, Kind, Table, TargetType};

use super::catalog::{Target, TargetColumn};
use super::plan::TableShape;
use super::types::{MAX_PRECISION, Scalar};
use crate::replica::Replica;

/// One for each of the source table's columns.
pub async fn of(replica: &Replica, table: &Table) -> Result<Vec<Option<TargetType>>, Failure> {
    let mut shape = TableShape::new(table, &replica.config)?;
    let mut tx = replica.database.begin(None).await?;
    let target = Target::describe(&mut tx, &shape.target).await?;
    tx.rollback().await?;
    target.iter().for_each(|target| shape.adapt_to(target));
    Ok(shape.names.iter().map(|name| Some(target_type(target.as_ref()?.column(name)?))).collect())
}

pub fn target_type(TargetColumn { ty, declared, not_null, .. }: &TargetColumn) -> TargetType {
    let fraction_digits = match ty.scalar {
        // Only the declaration tells `timestamp(6)` from a `timestamp` whose precision nobody has thought about.
        Scalar::Time(digits) | Scalar::Timestamp(digits) if digits < MAX_PRECISION || declared.contains('(') => {
            Some(digits)
        }
        _ => None,
    };
    let kind = kind(&ty.scalar);
    TargetType { kind: if ty.array { Kind::Array(Box::new(kind)) } else { kind }, fraction_digits, nullable: !not_null }
}

/// The kind of a source column of the same type. It must never call for a wider column than the one that it is from.
fn kind(scalar: &Scalar) -> Kind {
    match scalar {
        Scalar::Bool => Kind::Bool,
        Scalar::Int { bits: 16 } => Kind::Int16,
        Scalar::Int { bits: 32 } => Kind::Int32,
        Scalar::Int { .. } => Kind::Int64,
        Scalar::Real => Kind::Float32,
        Scalar::Double => Kind::Float64,
        Scalar::Numeric(digits) => Kind::Decimal {
            precision: digits.map(|digits| digits.precision.unsigned_abs()),
            scale: digits.map(|digits| digits.scale),
        },
        Scalar::Money => Kind::Decimal { precision: None, scale: Some(2) },
        Scalar::Text | Scalar::Varchar(_) | Scalar::Char(_) | Scalar::Clipped { .. } => Kind::Text,
        Scalar::Bytea => Kind::Bytes,
        Scalar::Json | Scalar::Jsonb | Scalar::Hstore(_) => Kind::Json,
        Scalar::Date => Kind::Date,
        Scalar::Time(_) => Kind::Time,
        Scalar::TimeTz(_) => Kind::TimeTz,
        Scalar::Timestamp(_) => Kind::Timestamp,
        Scalar::TimestampTz(_) => Kind::TimestampTz,
        Scalar::Interval(_) => Kind::Interval,
        Scalar::Bit(length) => Kind::Bits { length: Some(*length) },
        Scalar::Varbit(length) => Kind::Bits { length: *length },
        Scalar::Other(name) => match name.rsplit('.').next().unwrap_or(name) {
            "uuid" => Kind::Uuid,
            "point" => Kind::Point,
            "geometry" => Kind::Geometry,
            "geography" => Kind::Geography,
            "vector" | "halfvec" => Kind::Vector,
            "sparsevec" => Kind::SparseVector,
            _ => Kind::Text,
        },
    }
}
