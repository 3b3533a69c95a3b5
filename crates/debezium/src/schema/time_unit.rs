//! The unit of a time that comes as a number without a schema.
//!
//! In its adaptive modes Debezium counts in the coarsest unit that the source's column allows. The replica's column
//! stands in for that, so each count is held against the other units that the source could have meant.

use deltafan_core::{Kind, TargetType, Timestamp};

use crate::database::Database;
use crate::error::DecodeError;
use crate::settings::TimeMode;
use crate::value::calendar::Unit;

const NANOS_PER_SECOND: i128 = 1_000_000_000;
const NANOS_PER_MINUTE: i128 = 60 * NANOS_PER_SECOND;
const NANOS_PER_DAY: i128 = 1_440 * NANOS_PER_MINUTE;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeUnit {
    /// What the connector's mode or the replica's column says.
    pub expected: Unit,
    /// `None` where the mode leaves no choice.
    adaptive: Option<Adaptive>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Adaptive {
    database: Database,
    /// Whether the replica's column was declared with a precision.
    is_stated: bool,
}

impl TimeUnit {
    pub fn new(target: &TargetType, mode: Option<TimeMode>, database: Database) -> Self {
        let fixed = |expected| Self { expected, adaptive: None };
        let default = if database == Database::Mysql { TimeMode::AdaptiveTimeMicroseconds } else { TimeMode::Adaptive };
        match mode.unwrap_or(default) {
            TimeMode::Connect => fixed(Unit::Millis),
            TimeMode::Nanoseconds => fixed(Unit::Nanos),
            TimeMode::Microseconds => fixed(Unit::Micros),
            TimeMode::AdaptiveTimeMicroseconds if target.kind == Kind::Time => fixed(Unit::Micros),
            _ => Self {
                expected: if matches!(target.fraction_digits, Some(..=3)) { Unit::Millis } else { Unit::Micros },
                adaptive: Some(Adaptive { database, is_stated: target.fraction_digits.is_some() }),
            },
        }
    }

    /// For an array's items, at whose precision Debezium does not look.
    pub fn fixed(self) -> Self {
        Self { adaptive: None, ..self }
    }

    /// Whether the unit rests on the replica's column being like the source's.
    pub fn is_assumed(self) -> bool {
        self.adaptive.is_some()
    }

    pub fn of_timestamp(self, count: i64) -> Result<Unit, DecodeError> {
        let Some(Adaptive { database, is_stated }) = self.adaptive else { return Ok(self.expected) };
        let nanos = |unit: Unit| i128::from(count) * unit as i128;
        let has_four_digits = |unit| year_and_day(nanos(unit)).is_some_and(|(year, _)| (0..=9999).contains(&year));
        let is_usual = |unit| is_usual(nanos(unit));

        // A later year than 9999 is beyond every source but PostgreSQL, which has no nanoseconds.
        if database.has_nanoseconds() && !has_four_digits(Unit::Micros) {
            return Ok(Unit::Nanos);
        }
        // A count in another unit is hardly ever a whole day in this one.
        let is_midnight = nanos(Unit::Micros) % NANOS_PER_DAY == 0;
        let may_be_nanos = database.has_nanoseconds() && !is_usual(Unit::Micros) && !(is_stated && is_midnight);
        let may_be_finer = (self.expected == Unit::Micros && may_be_nanos)
            || (self.expected == Unit::Millis && !has_four_digits(Unit::Millis) && is_usual(Unit::Micros));
        let may_be_millis = self.expected == Unit::Micros
            && match (is_stated, database) {
                (true, _) => is_usual(Unit::Millis) && !is_midnight,
                (false, Database::Postgres) => is_usual(Unit::Millis),
                // A plain `timestamp` is no type of theirs, and so says nothing of their column.
                (false, _) => has_four_digits(Unit::Millis),
            }
            && nanos(Unit::Millis).abs() >= NANOS_PER_DAY;
        let may_be_days = !is_stated && count.unsigned_abs() > 366 && (-25_567..84_006).contains(&count);
        if may_be_finer || may_be_millis || may_be_days { Err(unknown_unit(is_stated)) } else { Ok(self.expected) }
    }

    pub fn of_time(self, count: i64) -> Result<Unit, DecodeError> {
        let Some(Adaptive { database, is_stated }) = self.adaptive else { return Ok(self.expected) };
        let nanos = |unit: Unit| i128::from(count) * unit as i128;
        if database.has_nanoseconds() && nanos(Unit::Micros) > NANOS_PER_DAY {
            return Ok(Unit::Nanos);
        }
        let is_whole_second = |unit| nanos(unit) % NANOS_PER_SECOND == 0;
        let may_be_millis = self.expected == Unit::Micros
            && (NANOS_PER_MINUTE..=NANOS_PER_DAY).contains(&nanos(Unit::Millis))
            && (!is_stated || (is_whole_second(Unit::Millis) && !is_whole_second(Unit::Micros)));
        if may_be_millis { Err(unknown_unit(is_stated)) } else { Ok(self.expected) }
    }
}

/// The year, and the month with its day.
fn year_and_day(nanos: i128) -> Option<(i32, (u8, u8))> {
    Timestamp::from_unix_nanos(nanos)?.date().civil().map(|(year, month, day)| (year, (month, day)))
}

/// Whether the moment is of our times, or one that people write for "always" and "never".
fn is_usual(nanos: i128) -> bool {
    matches!(
        year_and_day(nanos),
        Some((1900..=2200, _) | (1 | 1000 | 1753 | 3000, (1, 1)) | (2999 | 4712 | 9999, (12, 31)))
    )
}

/// Where the column has a precision already, there may be nothing to mend, and the other rows must not wait for that.
fn unknown_unit(is_stated: bool) -> DecodeError {
    let error = DecodeError::new("it is a number without a schema, and may be in another unit than its column implies")
        .with_fix(
            "give the replica's column the source's type and precision, such as timestamp(0) for a DATETIME, or \
             timestamp(6); give [source.connector] the connector's time.precision.mode; or set \
             value.converter.schemas.enable=true",
        );
    if is_stated { error } else { error.blocking("no_schema") }
}

#[cfg(test)]
mod tests {
    use deltafan_core::{Class, Failure};

    use super::Database::{Mysql, Postgres, SqlServer};
    use super::Unit::{Micros, Millis, Nanos};
    use super::*;

    const BLOCK: Result<Unit, Class> = Err(Class::Blocked);
    const LETTER: Result<Unit, Class> = Err(Class::Rejected);
    /// 2025-02-03 04:05:06, and 1975-06-07 08:09:10.
    const NOW: i64 = 1_738_555_506;
    const THEN: i64 = 171_360_550;
    const LAST_SECOND: i64 = 253_402_300_799;

    fn unit(kind: Kind, fraction_digits: Option<u32>, database: Database) -> TimeUnit {
        TimeUnit::new(&TargetType { kind, fraction_digits, nullable: true }, None, database)
    }

    #[test]
    fn a_timestamp_is_read_in_its_true_unit_or_not_at_all() {
        for (database, digits, count, expected) in [
            (Mysql, Some(0), NOW * 1_000, Ok(Millis)),
            (Mysql, Some(0), LAST_SECOND * 1_000, Ok(Millis)),
            (Mysql, None, NOW * 1_000, BLOCK),
            (Mysql, None, LAST_SECOND * 1_000, BLOCK),
            (Mysql, None, THEN * 1_000_000, BLOCK),
            (Mysql, None, NOW * 1_000_000, Ok(Micros)),
            (Mysql, None, 0, Ok(Micros)),
            (Mysql, Some(6), THEN * 1_000_000, Ok(Micros)),
            (Mysql, Some(6), NOW * 1_000, LETTER),
            (Mysql, Some(6), 20_000 * 86_400_000 + 25 * 86_400_000, LETTER),
            (Mysql, Some(3), NOW * 1_000_000, LETTER),
            (Postgres, None, NOW * 1_000, BLOCK),
            (Postgres, None, 19_782, BLOCK),
            (Postgres, None, THEN * 1_000_000, Ok(Micros)),
            (Postgres, None, -1, Ok(Micros)),
            (Postgres, None, i64::MAX - 1, Ok(Micros)),
            (Postgres, Some(6), 20 * 86_400_000_000, Ok(Micros)),
            (Postgres, Some(3), NOW * 1_000_000, LETTER),
            (Postgres, Some(3), 9_223_372_036_825_200_000, Ok(Millis)),
            (SqlServer, None, NOW * 1_000_000_000, Ok(Nanos)),
            (SqlServer, Some(3), NOW * 1_000_000_000, Ok(Nanos)),
            (SqlServer, Some(6), THEN * 1_000_000_000, LETTER),
            (SqlServer, Some(6), -40_000 * 86_400_000_000, Ok(Micros)),
            (SqlServer, Some(6), LAST_SECOND * 1_000_000, Ok(Micros)),
        ] {
            let found = unit(Kind::Timestamp, digits, database).of_timestamp(count);
            assert_eq!(found.map_err(|error| Failure::from(error).class), expected, "{database:?} {digits:?} {count}");
        }
    }

    #[test]
    fn a_time_is_read_in_its_true_unit_or_not_at_all() {
        const NOON: i64 = 43_200;
        for (database, digits, count, expected) in [
            (Postgres, None, NOON * 1_000, BLOCK),
            (Postgres, None, NOON * 1_000_000, Ok(Micros)),
            (Postgres, Some(6), NOON * 1_000, LETTER),
            (Postgres, Some(6), 30_000_000, Ok(Micros)),
            (Postgres, Some(6), 43_200_123, Ok(Micros)),
            (Postgres, Some(0), NOON * 1_000, Ok(Millis)),
            (Mysql, None, NOON * 1_000, Ok(Micros)),
            (SqlServer, None, NOON * 1_000_000_000, Ok(Nanos)),
        ] {
            let found = unit(Kind::Time, digits, database).of_time(count);
            assert_eq!(found.map_err(|error| Failure::from(error).class), expected, "{database:?} {digits:?} {count}");
        }
    }
}
