//! Reads dates and times in ISO 8601, with years of any sign and length.
//!
//! It also takes SQL's form, which has a space in place of the `T`. No other text is a date: `01/02/25` has several
//! meanings.

use crate::{Date, Time, Timestamp};

const SECOND: i64 = 1_000_000_000;

/// A date and a time of day, as they were written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DateTime {
    /// In UTC, if it had an offset.
    pub at: Timestamp,
    /// How many nanoseconds its zone is ahead of UTC, if it named one.
    pub offset: Option<i64>,
}

/// `2024-02-29`, with or without a `Z`.
pub fn date(text: &str) -> Option<Date> {
    match text {
        "infinity" => return Some(Date::INFINITY),
        "-infinity" => return Some(Date::NEG_INFINITY),
        _ => {}
    }
    let mut parts = text.strip_suffix('Z').unwrap_or(text).rsplitn(3, '-');
    let (day, month) = (two_digits(parts.next()?)?, two_digits(parts.next()?)?);
    let year = parts.next().filter(|year| year.trim_start_matches(['+', '-']).len() >= 4)?;
    Date::from_civil(year.parse().ok()?, month, day)
}

/// `23:59:59.999999`, with or without a `Z`. As MySQL's `TIME` may, it can be negative or longer than a day.
pub fn time(text: &str) -> Option<Time> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let text = text.strip_suffix('Z').unwrap_or(text);
    let (clock, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let (hours, rest) = clock.split_once(':')?;
    let (minutes, seconds) = rest.split_once(':').unwrap_or((rest, "00"));
    let sixtieths = |text| two_digits(text).filter(|&count| count < 60).map(i64::from);
    let hours = digits(hours).filter(|_| hours.len() <= 4)?;
    let missing_digits = 9u32.checked_sub(u32::try_from(fraction.len()).ok()?)?;
    let seconds = (hours * 60 + sixtieths(minutes)?) * 60 + sixtieths(seconds)?;
    Some(Time(sign * (seconds * SECOND + digits(fraction)? * 10i64.pow(missing_digits))))
}

/// `2024-02-29T23:59:59.5+01:00`. The offset may be missing, and so may the time.
pub fn date_time(text: &str) -> Option<DateTime> {
    let (day, rest) = text.split_once(['T', ' ']).unwrap_or((text, "00:00"));
    let (clock, zone) = rest.split_at(rest.find(['Z', '+', '-', ' ']).unwrap_or(rest.len()));
    let offset = match zone.trim_start().split_at_checked(1) {
        None => None,
        Some(("Z", "")) => Some(0),
        Some(("+", length)) => Some(offset(length)?),
        Some(("-", length)) => Some(-offset(length)?),
        Some(_) => return None,
    };
    let clock = time(clock).filter(|time| time.0 <= 86_400 * SECOND)?;
    match date(day)? {
        Date::INFINITY => Some(DateTime { at: Timestamp::INFINITY, offset: Some(0) }),
        Date::NEG_INFINITY => Some(DateTime { at: Timestamp::NEG_INFINITY, offset: Some(0) }),
        Date(days) => {
            let nanos = i128::from(days) * 86_400 * i128::from(SECOND) + i128::from(clock.0 - offset.unwrap_or(0));
            Some(DateTime { at: Timestamp::from_unix_nanos(nanos)?, offset })
        }
    }
}

/// `03`, `0330`, `03:30` or `03:30:15`.
fn offset(text: &str) -> Option<i64> {
    let length = match text.split_at_checked(2)? {
        (hours, "") => time(&format!("{hours}:00")),
        (hours, minutes) => time(&format!("{hours}:{}", minutes.strip_prefix(':').unwrap_or(minutes))),
    };
    length.map(|length| length.0).filter(|nanos| (0..=24 * 3_600 * SECOND).contains(nanos))
}

fn two_digits(text: &str) -> Option<u8> {
    digits(text).filter(|_| text.len() == 2)?.try_into().ok()
}

fn digits(text: &str) -> Option<i64> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then_some(text)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_move_to_utc() {
        for (text, utc, has_offset) in [
            ("2024-03-31T01:30:00.5+03:00", "2024-03-30T22:30:00.500", true),
            ("2024-03-31 01:30:00.1234567 +0300", "2024-03-30T22:30:00.123456700", true),
            ("2024-03-31 01:30:00-03", "2024-03-31T04:30:00", true),
            ("1883-01-01T00:00-04:56:02", "1883-01-01T04:56:02", true),
            ("-0043-03-15T12:00:00Z", "-000043-03-15T12:00:00", true),
            ("+294276-12-31T23:59:59.999999Z", "+294276-12-31T23:59:59.999999", true),
            ("-infinity", "-infinity", true),
            ("2025-01-02 03:04:05", "2025-01-02T03:04:05", false),
            ("2025-01-02", "2025-01-02T00:00:00", false),
        ] {
            let DateTime { at, offset } = date_time(text).unwrap();
            assert_eq!((at.to_string().as_str(), offset.is_some()), (utc, has_offset));
        }
    }

    #[test]
    fn malformed_and_ambiguous_timestamps_are_refused() {
        for text in [
            "",
            "today",
            "25-01-02",
            "01/02/2025",
            "0000-00-00 00:00:00",
            "2024-02-30T00:00:00Z",
            "2024-01-01T25:00:00Z",
            "2024-01-01T00:00:00.Z",
            "2024-01-01T00:00Zé",
            "2024-01-01 03:00:00 PM",
            "2024-01-01 03:00:00 CST",
        ] {
            assert_eq!(date_time(text), None, "{text}");
        }
    }

    #[test]
    fn a_time_may_be_negative_or_longer_than_a_day() {
        assert_eq!(time("-838:59:59.5"), Some(Time(-3_020_399_500_000_000)));
        assert_eq!([time("12"), time("12:60"), time("99999999999:00")], [None; 3]);
    }
}
