//! ISO 8601 as Debezium writes it.

use compact_str::{CompactString, format_compact};
use deltafan_core::{Date, Time, Timestamp, iso};

use crate::error::DecodeError;

const SECOND: i64 = 1_000_000_000;

pub fn date(text: &str) -> Result<Date, DecodeError> {
    iso::date(text).ok_or_else(|| DecodeError::expected("an ISO 8601 date"))
}

pub fn time(text: &str) -> Result<Time, DecodeError> {
    iso::time(text).ok_or_else(|| DecodeError::expected("an ISO 8601 time"))
}

/// A date and a time, moved to UTC if it has an offset.
pub fn timestamp(text: &str) -> Result<Timestamp, DecodeError> {
    iso::date_time(text).map(|it| it.at).ok_or_else(|| DecodeError::expected("an ISO 8601 timestamp"))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_carry_their_sign_on_each_part() {
        assert_eq!(duration(0), "PT0H0M0S");
        assert_eq!(duration(90_061_500_000_000), "PT25H1M1.5S");
        assert_eq!(duration(-3_600_000_001_000), "PT-1H0M-0.000001S");
    }
}
