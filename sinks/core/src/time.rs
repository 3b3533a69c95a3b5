//! Dates and times over PostgreSQL's whole range, which reaches far past that of the usual calendar crates.
//!
//! All are in the proleptic Gregorian calendar and print as ISO 8601. Years count astronomically: 0 is 1 BC.

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

const NANOS_PER_SECOND: i64 = 1_000_000_000;
const SECONDS_PER_DAY: i64 = 86_400;
/// The calendar repeats every 400 years.
const DAYS_PER_ERA: i64 = 146_097;
/// From 0000-03-01, where eras begin so that a leap day ends its year, to 1970-01-01.
const EPOCH_DAY: i64 = 719_468;

/// A day, counted from 1970-01-01.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Date(pub i32);

impl Date {
    /// Later than every day.
    pub const INFINITY: Self = Self(i32::MAX);
    /// Earlier than every day.
    pub const NEG_INFINITY: Self = Self(i32::MIN);

    /// The given day, if the calendar has it.
    pub fn from_civil(year: i32, month: u8, day: u8) -> Option<Self> {
        let march_year = i64::from(year) - i64::from(month <= 2);
        let year_of_era = march_year.rem_euclid(400);
        let day_of_year = (153 * ((i64::from(month) + 9) % 12) + 2) / 5 + i64::from(day) - 1;
        let day_of_era = year_of_era * 365 + year_of_era / 4 - year_of_era / 100 + day_of_year;
        let date = Self(i32::try_from(march_year.div_euclid(400) * DAYS_PER_ERA + day_of_era - EPOCH_DAY).ok()?);
        (date.civil() == Some((year, month, day))).then_some(date)
    }

    /// The year, month and day, or `None` for an infinity.
    pub fn civil(self) -> Option<(i32, u8, u8)> {
        if self == Self::INFINITY || self == Self::NEG_INFINITY {
            return None;
        }
        let days = i64::from(self.0) + EPOCH_DAY;
        let day_of_era = days.rem_euclid(DAYS_PER_ERA);
        let year_of_era = (day_of_era - day_of_era / 1_460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
        let day_of_year = day_of_era - (year_of_era * 365 + year_of_era / 4 - year_of_era / 100);
        let march_month = (5 * day_of_year + 2) / 153;
        let month = (march_month + 2) % 12 + 1;
        let year = days.div_euclid(DAYS_PER_ERA) * 400 + year_of_era + i64::from(month <= 2);
        Some((year as i32, month as u8, (day_of_year - (153 * march_month + 2) / 5 + 1) as u8))
    }
}

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.civil() {
            Some((year @ 0..=9999, month, day)) => {
                write_digits(f, *b"####-##-##", i64::from(year) * 10_000 + i64::from(month) * 100 + i64::from(day))
            }
            Some((year, month, day)) => write!(f, "{year:+07}-{month:02}-{day:02}"),
            None => f.write_str(if self.0 > 0 { "infinity" } else { "-infinity" }),
        }
    }
}

/// Nanoseconds since midnight. PostgreSQL allows 24:00:00, and MySQL up to 838 hours in either direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub i64);

/// Prints a fraction of 3, 6 or 9 digits, or none: the shortest that is exact.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, nanos) = ((self.0 / NANOS_PER_SECOND).abs(), (self.0 % NANOS_PER_SECOND).abs());
        let (hours, rest) = (seconds / 3600, seconds / 60 % 60 * 100 + seconds % 60);
        if self.0 >= 0 && hours < 100 {
            write_digits(f, *b"##:##:##", hours * 10_000 + rest)?;
        } else {
            write!(f, "{}{hours:02}", if self.0 < 0 { "-" } else { "" })?;
            write_digits(f, *b":##:##", rest)?;
        }
        match nanos {
            0 => Ok(()),
            _ if nanos % 1_000_000 == 0 => write_digits(f, *b".###", nanos / 1_000_000),
            _ if nanos % 1_000 == 0 => write_digits(f, *b".######", nanos / 1_000),
            _ => write_digits(f, *b".#########", nanos),
        }
    }
}

/// Writes a pattern with the digits of a number in place of its `#`s. Padding each field with `write!` is much slower.
fn write_digits<const N: usize>(f: &mut fmt::Formatter<'_>, mut pattern: [u8; N], mut number: i64) -> fmt::Result {
    for byte in pattern.iter_mut().rev().filter(|byte| **byte == b'#') {
        (*byte, number) = (b'0' + (number % 10) as u8, number / 10);
    }
    f.write_str(str::from_utf8(&pattern).map_err(|_| fmt::Error)?)
}

/// A day and a time within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp {
    date: Date,
    time: Time,
}

impl Timestamp {
    /// Later than every moment.
    pub const INFINITY: Self = Self { date: Date::INFINITY, time: Time(0) };
    /// Earlier than every moment.
    pub const NEG_INFINITY: Self = Self { date: Date::NEG_INFINITY, time: Time(0) };
    /// 1970-01-01T00:00:00.
    pub const EPOCH: Self = Self { date: Date(0), time: Time(0) };

    const NANOS_PER_DAY: i128 = (SECONDS_PER_DAY * NANOS_PER_SECOND) as i128;

    /// The moment so many nanoseconds from the epoch, or `None` beyond about five million years.
    pub fn from_unix_nanos(nanos: i128) -> Option<Self> {
        let date = Date(i32::try_from(nanos.div_euclid(Self::NANOS_PER_DAY)).ok()?);
        let moment = Self { date, time: Time(nanos.rem_euclid(Self::NANOS_PER_DAY) as i64) };
        moment.is_finite().then_some(moment)
    }

    /// The moment so many microseconds from the epoch.
    pub fn from_unix_micros(micros: i64) -> Self {
        const MICROS_PER_DAY: i64 = SECONDS_PER_DAY * 1_000_000;
        // 64 bits of microseconds span 292,000 years, which a `Date` holds with room to spare.
        let date = Date(micros.div_euclid(MICROS_PER_DAY) as i32);
        Self { date, time: Time(micros.rem_euclid(MICROS_PER_DAY) * 1_000) }
    }

    /// The system clock's time in UTC, to the microsecond.
    pub fn now() -> Self {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self::from_unix_micros(i64::try_from(since_epoch.as_micros()).unwrap_or(i64::MAX))
    }

    /// Nanoseconds since the epoch. The infinities lie beyond every finite moment.
    pub fn unix_nanos(self) -> i128 {
        i128::from(self.date.0) * Self::NANOS_PER_DAY + i128::from(self.time.0)
    }

    /// Whole microseconds since the epoch, saturating.
    pub fn unix_micros(self) -> i64 {
        i64::from(self.date.0).saturating_mul(SECONDS_PER_DAY * 1_000_000).saturating_add(self.time.0 / 1_000)
    }

    /// The day, which is infinite if the moment is.
    pub fn date(self) -> Date {
        self.date
    }

    /// The time of day.
    pub fn time(self) -> Time {
        self.time
    }

    /// Whether this is neither infinity.
    pub fn is_finite(self) -> bool {
        self.date != Date::INFINITY && self.date != Date::NEG_INFINITY
    }

    /// Prints the moment as an instant in UTC, with a `Z` unless it is infinite.
    pub fn utc(self) -> impl fmt::Display {
        fmt::from_fn(move |f| write!(f, "{self}{}", if self.is_finite() { "Z" } else { "" }))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_finite() { write!(f, "{}T{}", self.date, self.time) } else { self.date.fmt(f) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_print_in_iso_8601() {
        for (days, text) in [
            (0, "1970-01-01"),
            (-1, "1969-12-31"),
            (19_782, "2024-02-29"),
            (-719_162, "0001-01-01"),
            (-719_163, "0000-12-31"),
            (-2_440_588, "-004713-11-24"),
            (2_932_897, "+010000-01-01"),
            (i32::MAX, "infinity"),
            (i32::MIN, "-infinity"),
        ] {
            assert_eq!(Date(days).to_string(), text);
        }
    }

    #[test]
    fn every_day_of_two_eras_survives_the_round_trip() {
        for days in -DAYS_PER_ERA..DAYS_PER_ERA {
            let date = Date((days - EPOCH_DAY) as i32);
            let (year, month, day) = date.civil().unwrap();
            assert_eq!(Date::from_civil(year, month, day), Some(date));
        }
    }

    #[test]
    fn days_that_do_not_exist_are_refused() {
        for (year, month, day) in [(2023, 2, 29), (1900, 2, 29), (2024, 13, 1), (2024, 0, 1), (i32::MAX, 1, 1)] {
            assert_eq!(Date::from_civil(year, month, day), None);
        }
    }

    #[test]
    fn moments_print_with_an_exact_fraction() {
        assert_eq!(Timestamp::from_unix_micros(-1).to_string(), "1969-12-31T23:59:59.999999");
        assert_eq!(Timestamp::from_unix_micros(1_583_931_065_480_000).utc().to_string(), "2020-03-11T12:51:05.480Z");
        assert_eq!(Timestamp::from_unix_nanos(1).unwrap().to_string(), "1970-01-01T00:00:00.000000001");
        assert_eq!(Timestamp::NEG_INFINITY.utc().to_string(), "-infinity");
        assert_eq!(Time(-3_020_399 * NANOS_PER_SECOND).to_string(), "-838:59:59");
    }
}
