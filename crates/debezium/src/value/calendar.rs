//! Dates, timestamps and durations, among which Debezium hides infinities and overflows as ordinary values.

use deltafan_core::{Date, Timestamp};

use super::iso;
use crate::error::DecodeError;

/// The PostgreSQL driver's infinities, in milliseconds. Debezium takes them for microseconds.
const INFINITY: i64 = 9_223_372_036_825_200_000;
const NEG_INFINITY: i64 = -9_223_372_036_832_400_000;

/// PostgreSQL's first day, in 4714 BC.
const FIRST_DAY: Date = Date(-2_440_588);

/// Nanoseconds in one step of a count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Millis = 1_000_000,
    Micros = 1_000,
    Nanos = 1,
}

/// A count of days. The infinities are counts that overflowed, each to long before any real day.
pub fn date(days: i32) -> Date {
    // The first of each is the stream's. A snapshot's and an array's depends on the connector's time zone.
    match days {
        -2_147_472_692 | -622_191_234 | -622_191_233 => Date::INFINITY,
        -2_147_472_691 | -625_821_272 | -625_821_271 => Date::NEG_INFINITY,
        _ => Date(days),
    }
}

pub fn iso_date(text: &str) -> Result<Date, DecodeError> {
    driver_infinity(text).map_or_else(|| iso::date(text).map(|day| date(day.0)), |at| Ok(at.date()))
}

pub fn timestamp(count: i64, unit: Unit) -> Result<Timestamp, DecodeError> {
    match (count, unit) {
        (INFINITY, _) | (i64::MAX, Unit::Nanos) => Ok(Timestamp::INFINITY),
        (NEG_INFINITY, _) | (i64::MIN, Unit::Nanos) => Ok(Timestamp::NEG_INFINITY),
        // Debezium saturates the whole seconds and then adds the fraction, which wraps around.
        _ => Timestamp::from_unix_nanos(i128::from(count) * unit as i128)
            .map(restore_infinity)
            .filter(|at| count != i64::MAX && (at.date() >= FIRST_DAY || !at.is_finite()))
            .ok_or_else(|| {
                DecodeError::new("the timestamp overflowed in the connector")
                    .with_fix("set the connector's time.precision.mode=isostring")
            }),
    }
}

pub fn iso_timestamp(text: &str) -> Result<Timestamp, DecodeError> {
    driver_infinity(text).map_or_else(|| iso::timestamp(text).map(restore_infinity), Ok)
}

/// A length of time in nanoseconds.
pub fn duration(count: i64, unit: Unit) -> Result<i128, DecodeError> {
    if count == i64::MAX || count == i64::MIN {
        return Err(DecodeError::new("the interval overflowed in the connector")
            .with_fix("set the connector's interval.handling.mode=string"));
    }
    Ok(i128::from(count) * unit as i128)
}

/// Some modes convert an infinity like any other moment.
fn restore_infinity(at: Timestamp) -> Timestamp {
    const LAST: i128 = INFINITY as i128 * Unit::Micros as i128;
    const FIRST: i128 = NEG_INFINITY as i128 * Unit::Micros as i128;
    match at.unix_nanos() {
        LAST => Timestamp::INFINITY,
        FIRST => Timestamp::NEG_INFINITY,
        _ => at,
    }
}

/// The years in which the driver's infinities fall. The negative one loses its era on the way.
fn driver_infinity(text: &str) -> Option<Timestamp> {
    match text.split_once('-')?.0 {
        "+292278994" => Some(Timestamp::INFINITY),
        "+292269055" => Some(Timestamp::NEG_INFINITY),
        _ => None,
    }
}
