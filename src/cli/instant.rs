//! Points in time, as flags give them.

use std::time::{Duration, SystemTime};

/// Reads a date, a time in RFC 3339, or a duration ago. A date or a time without a zone is in UTC.
pub fn instant(text: &str) -> Result<SystemTime, &'static str> {
    let ago = || SystemTime::now().checked_sub(humantime::parse_duration(text.trim_end_matches("ago").trim()).ok()?);
    let utc = |text: &str| humantime::parse_rfc3339_weak(text).ok();
    let zoned = || {
        let (local, zone) = text.split_at_checked(text.len().checked_sub("+00:00".len())?)?;
        let (sign, zone) = zone.split_at_checked(1)?;
        let (hours, minutes) = zone.split_once(':')?;
        let (hours, minutes) = (hours.parse::<u64>().ok()?, minutes.parse::<u64>().ok()?);
        let shift = (hours < 24 && minutes < 60).then(|| Duration::from_secs(hours * 3600 + minutes * 60))?;
        match sign {
            "+" => utc(local)?.checked_sub(shift),
            "-" => utc(local)?.checked_add(shift),
            _ => None,
        }
    };
    zoned()
        .or_else(|| utc(text))
        .or_else(|| utc(&format!("{text}T00:00:00")))
        .or_else(ago)
        .ok_or("give a time such as 2026-03-01T12:00:00Z, a date, or how long ago, such as 90m or 2d")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instant_is_a_date_a_time_or_a_duration_ago() {
        for text in ["1970-01-02", "1970-01-02 00:00:00", "1970-01-02T01:30:00+01:30", "1970-01-01T19:00:00-05:00"] {
            assert_eq!(instant(text), Ok(SystemTime::UNIX_EPOCH + Duration::from_secs(86_400)), "{text}");
        }
        for text in ["2h", "1h 60m ago"] {
            assert!((7200..7260).contains(&instant(text).unwrap().elapsed().unwrap().as_secs()), "{text}");
        }
        for text in ["", "ago", "12", "yesterday", "2026-02-30", "2026-03-01T12:00:00+99:00", "größer"] {
            assert!(instant(text).is_err(), "{text}");
        }
    }
}
