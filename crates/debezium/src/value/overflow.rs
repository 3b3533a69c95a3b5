//! Values that did not fit the 64 bits in which a connector sends them, and have wrapped around.

use deltafan_core::{Decimal, Timestamp, Value};

use super::calendar::Unit;
use super::codec::Codec;
use crate::database::Database;
use crate::error::DecodeError;
use crate::schema::layout::ColumnLayout;

/// The nanoseconds from the year 1 to the year 9999, outside which no source with nanoseconds has a date.
const YEARS: std::ops::Range<i128> = -62_135_596_800_000_000_000..253_402_300_800_000_000_000;
const WRAP: i128 = 1 << 64;

/// The value as the source holds it.
pub fn restore(value: Value, column: &ColumnLayout, database: Database) -> Result<Value, DecodeError> {
    match value {
        Value::Int(number @ ..0) if column.column.is_unsigned_bigint() => {
            Ok(Decimal::from_digits(false, &number.cast_unsigned().to_string(), 0).map_or(value, Value::Decimal))
        }
        Value::Timestamp(at) if may_count_nanos(&column.codec, database) && at.is_finite() => {
            timestamp(at, database).map(Value::Timestamp)
        }
        _ => Ok(value),
    }
}

fn may_count_nanos(codec: &Codec, database: Database) -> bool {
    matches!(codec, Codec::Timestamp(Unit::Nanos)) || (matches!(codec, Codec::Hinted(_)) && database.has_nanoseconds())
}

/// Nanoseconds reach from 1677 to 2262. No wrap is a round number of them, so a wrapped time is no longer round.
fn timestamp(at: Timestamp, database: Database) -> Result<Timestamp, DecodeError> {
    let nanos = at.unix_nanos();
    let mut candidates = (-4..=14).map(|wraps| nanos + wraps * WRAP).filter(|nanos| YEARS.contains(nanos));
    let overflowed = || {
        DecodeError::new("the timestamp overflowed in the connector, which counts nanoseconds from 1677 to 2262")
            .with_fix("set the connector's time.precision.mode=isostring")
    };
    match database {
        _ if nanos % 1_000 == 0 => Ok(at),
        // Its times are multiples of 100 ns, and only one candidate can be.
        Database::SqlServer => {
            candidates.find(|nanos| nanos % 100 == 0).and_then(Timestamp::from_unix_nanos).ok_or_else(overflowed)
        }
        // Any count may be real here. One that is a wrap away from a second's start or end is likelier not.
        _ => {
            let is_round =
                |other: i128| matches!(other.rem_euclid(1_000_000_000), 0 | 999_999_000 | 999_999_900 | 999_999_999);
            if candidates.any(|other| other != nanos && is_round(other)) { Err(overflowed()) } else { Ok(at) }
        }
    }
}
