//! ISO 8601 as Java writes it, with years of any sign and length.

use compact_str::{CompactString, format_compact};
use deltafan_core::{Date, Time, Timestamp};

use crate::error::DecodeError;

const SECOND: i64 = 1_000_000_000;

/// `2024-02-29`, with or without a `Z`.
pub fn date(text: &str) -> Result<Date, DecodeError> {
    match text {
        "infinity" => Some(Date::INFINITY),
        "-infinity" => Some(Date::NEG_INFINITY),
        _ => parse_date(text.strip_suffix('Z').unwrap_or(text)),
    }
    .ok_or_else(|| DecodeError::expected("an ISO 8601 date"))
}

/// `23:59:59.999999`, with or without a `Z`.
pub fn time(text: &str) -> Result<Time, DecodeError> {
    parse_clock(text.strip_suffix('Z').unwrap_or(text))
        .map(Time)
        .ok_or_else(|| DecodeError::expected("an ISO 8601 time"))
}

/// A date and a time, moved to UTC if it has an offset.
pub fn timestamp(text: &str) -> Result<Timestamp, DecodeError> {
    match text {
        "infinity" => Some(Timestamp::INFINITY),
        "-infinity" => Some(Timestamp::NEG_INFINITY),
        _ => parse_timestamp(text),
    }
    .ok_or_else(|| DecodeError::expected("an ISO 8601 timestamp"))
}

/// A length of time in hours, minutes and seconds, each with the sign, as Debezium writes intervals.
pub fn duration(nanos: i128) -> CompactString {
    let sign = |part: u128| if nanos < 0 && part > 0 { "-" } else { "" };
    let (length, minute) = (nanos.unsigned_abs(), 60 * SECOND as u128);
    let (hours, minutes, rest) = (length / minute / 60, length / minute % 60, length % minute);
    let seconds = format_compact!("{}.{:09}", rest / SECOND as u128, rest % SECOND as u128);
    let seconds = seconds.trim_end_matches('0').trim_end_matches('.');
    format_compact!("PT{}{hours}H{}{minutes}M{}{seconds}S", sign(hours), sign(minutes), sign(rest))
}

fn parse_timestamp(text: &str) -> Option<Timestamp> {
    let (day, rest) = text.split_once('T')?;
    let (clock, zone) = rest.split_at(rest.find(['Z', '+', '-']).unwrap_or(rest.len()));
    let east = match zone.split_at_checked(1) {
        None | Some(("Z", "")) => 0,
        Some(("+", offset)) => parse_clock(offset)?,
        Some(("-", offset)) => -parse_clock(offset)?,
        Some(_) => return None,
    };
    let midnight = i128::from(parse_date(day)?.0) * 86_400 * i128::from(SECOND);
    Timestamp::from_unix_nanos(midnight + i128::from(parse_clock(clock)? - east))
}

fn parse_date(text: &str) -> Option<Date> {
    let mut parts = text.rsplitn(3, '-');
    let (day, month) = (two_digits(parts.next()?)?, two_digits(parts.next()?)?);
    Date::from_civil(parts.next()?.parse().ok()?, month, day)
}

/// `HH[:MM[:SS[.fraction]]]`, in nanoseconds.
fn parse_clock(text: &str) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let mut parts = whole.splitn(3, ':');
    let mut seconds = 0;
    for most in [24, 59, 59] {
        seconds = seconds * 60 + i64::from(parts.next().map_or(Some(0), two_digits).filter(|&part| part <= most)?);
    }
    let missing_digits = 9u32.checked_sub(u32::try_from(fraction.len()).ok()?)?;
    let fraction: i64 = is_digits(fraction).then_some(fraction)?.parse().ok()?;
    Some(seconds * SECOND + fraction * 10i64.pow(missing_digits))
}

fn two_digits(text: &str) -> Option<u8> {
    (text.len() == 2 && is_digits(text)).then_some(text)?.parse().ok()
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_move_to_utc() {
        for (text, utc) in [
            ("2024-03-31T01:30:00.5+03:00", "2024-03-30T22:30:00.500"),
            ("1883-01-01T00:00-04:56:02", "1883-01-01T04:56:02"),
            ("-0043-03-15T12:00:00Z", "-000043-03-15T12:00:00"),
            ("+294276-12-31T23:59:59.999999Z", "+294276-12-31T23:59:59.999999"),
            ("-infinity", "-infinity"),
        ] {
            assert_eq!(timestamp(text).unwrap().to_string(), utc);
        }
    }

    #[test]
    fn malformed_timestamps_are_refused() {
        for text in ["", "2024-02-30T00:00:00Z", "2024-01-01T25:00:00Z", "2024-01-01T00:00:00.Z", "2024-01-01T00:00Zé"]
        {
            assert!(timestamp(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_carry_their_sign_on_each_part() {
        assert_eq!(duration(0), "PT0H0M0S");
        assert_eq!(duration(90_061_500_000_000), "PT25H1M1.5S");
        assert_eq!(duration(-3_600_000_001_000), "PT-1H0M-0.000001S");
    }
}
