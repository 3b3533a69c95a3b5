//! Dates, times and intervals.
//!
//! Text is read here and not by PostgreSQL, which would take `today`, guess at `01/02/03`, and drop a time or a zone
//! that the column cannot hold.

use deltafan_core::{Date, Time, Timestamp, Value, iso};

use super::{ValueError, push, require};
use crate::TimeRounding;
use crate::schema::types::IntervalResolution;

const NANOS_PER_SECOND: i128 = 1_000_000_000;
const NANOS_PER_MINUTE: i128 = 60 * NANOS_PER_SECOND;
const NANOS_PER_HOUR: i128 = 60 * NANOS_PER_MINUTE;

pub fn date(value: &Value, out: &mut String) -> Result<(), ValueError> {
    let (date, time) = date_and_time(value, false)?;
    require(time == Time(0), ValueError::TooPrecise)?;
    push_date_and_time(out, date, None);
    Ok(())
}

/// Transactions run in UTC, so the same text serves columns with and without a zone.
pub fn timestamp(
    value: &Value,
    (precision, has_zone): (u32, bool),
    rounding: TimeRounding,
    out: &mut String,
) -> Result<(), ValueError> {
    let (mut date, time) = date_and_time(value, has_zone)?;
    let mut nanos = fit(time.0.into(), precision, rounding)?;
    if nanos == 24 * NANOS_PER_HOUR {
        (date, nanos) = (Date(date.0.saturating_add(1)), 0);
    }
    push_date_and_time(out, date, Some(Time(nanos as i64)));
    Ok(())
}

pub fn time(value: &Value, precision: u32, rounding: TimeRounding, out: &mut String) -> Result<(), ValueError> {
    let time = clock_time(value).ok_or(ValueError::WrongType)?;
    require((0..=24 * NANOS_PER_HOUR).contains(&time.0.into()), ValueError::OutOfRange)?;
    push(out, Time(fit(time.0.into(), precision, rounding)? as i64));
    Ok(())
}

pub fn time_with_zone(value: &Value, precision: u32, out: &mut String) -> Result<(), ValueError> {
    let Value::Text(text) = value else { return Err(ValueError::WrongType) };
    let (clock, _) = text.split_once(['Z', '+', '-']).ok_or(ValueError::WrongType)?;
    require(text.bytes().all(|byte| byte.is_ascii_digit() || b":.Z+-".contains(&byte)), ValueError::WrongType)?;
    let fraction = clock.split_once('.').map_or("", |(_, fraction)| fraction.trim_end_matches('0'));
    require(fraction.len() <= precision as usize, ValueError::TooPrecise)?;
    out.push_str(text);
    Ok(())
}

pub fn interval(
    value: &Value,
    resolution: IntervalResolution,
    rounding: TimeRounding,
    out: &mut String,
) -> Result<(), ValueError> {
    let parts = match (value, clock_time(value)) {
        (_, Some(time)) => IntervalParts { nanos: time.0.into(), ..IntervalParts::default() },
        (Value::Text(text), None) => IntervalParts::parse(text).ok_or(ValueError::WrongType)?,
        _ => return Err(ValueError::WrongType),
    };
    let IntervalParts { months, days, mut nanos } = parts;
    let is_kept = match resolution {
        IntervalResolution::Year => months % 12 == 0 && days == 0 && nanos == 0,
        IntervalResolution::Month => days == 0 && nanos == 0,
        IntervalResolution::Day => nanos == 0,
        IntervalResolution::Hour => nanos % NANOS_PER_HOUR == 0,
        IntervalResolution::Minute => nanos % NANOS_PER_MINUTE == 0,
        IntervalResolution::Second(precision) => fit(nanos, precision, rounding).map(|fitting| nanos = fitting).is_ok(),
    };
    require(is_kept, ValueError::TooPrecise)?;
    // Whole numbers only: the server reads the fractions of an ISO 8601 duration as floats.
    let (hours, micros) = (nanos / NANOS_PER_HOUR, nanos % NANOS_PER_HOUR / 1_000);
    let (seconds, micros) = (micros / 1_000_000, micros % 1_000_000);
    push(out, format_args!("{months} months {days} days {hours} hours {seconds} seconds {micros} microseconds"));
    Ok(())
}

/// A text must agree with its column on whether it has a zone, since a custom converter may have moved it to any.
fn date_and_time(value: &Value, has_zone: bool) -> Result<(Date, Time), ValueError> {
    let parts = |at: &Timestamp| (at.date(), at.time());
    match value {
        Value::Date(date) => Ok((*date, Time(0))),
        Value::Timestamp(at) | Value::TimestampTz(at) => Ok(parts(at)),
        Value::Text(text) => {
            let iso::DateTime { at, offset } = iso::date_time(text).ok_or(ValueError::WrongType)?;
            let agrees = if has_zone { offset.is_some() } else { offset.is_none_or(|offset| offset == 0) };
            require(agrees, ValueError::Zone).map(|()| parts(&at))
        }
        _ => Err(ValueError::WrongType),
    }
}

fn clock_time(value: &Value) -> Option<Time> {
    match value {
        Value::Time(time) => Some(*time),
        Value::Text(text) => iso::time(text),
        _ => None,
    }
}

/// The nanoseconds as a column with so many digits after the second holds them.
fn fit(nanos: i128, precision: u32, rounding: TimeRounding) -> Result<i128, ValueError> {
    let step = NANOS_PER_SECOND / 10_i128.pow(precision);
    match (nanos % step, rounding) {
        (0, _) => Ok(nanos),
        (_, TimeRounding::Refuse) => Err(ValueError::TooPrecise),
        (rest, TimeRounding::Round) if rest.abs() * 2 >= step => Ok(nanos - rest + step * rest.signum()),
        (rest, _) => Ok(nanos - rest),
    }
}

/// PostgreSQL has no year 0 and no sign before a year: it counts backwards from 1 BC.
fn push_date_and_time(out: &mut String, date: Date, time: Option<Time>) {
    let Some((year, month, day)) = date.civil() else { return push(out, date) };
    match year {
        1..=9999 => push(out, date),
        _ => push(out, format_args!("{:04}-{month:02}-{day:02}", if year > 0 { year } else { 1 - year })),
    }
    if let Some(time) = time {
        push(out, format_args!(" {time}"));
    }
    if year <= 0 {
        out.push_str(" BC");
    }
}

/// An interval in the three parts that PostgreSQL keeps apart.
#[derive(Clone, Copy, Debug, Default)]
struct IntervalParts {
    months: i128,
    days: i128,
    nanos: i128,
}

impl IntervalParts {
    /// Reads an ISO 8601 duration, in which only the seconds may have a fraction.
    fn parse(text: &str) -> Option<Self> {
        let body = text.strip_prefix('P')?;
        let (calendar, clock) = body.split_once('T').unwrap_or((body, ""));
        let whole = |digits: &str| digits.parse::<i64>().ok().map(i128::from);
        let mut parts = Self::default();
        for part in calendar.split_inclusive(char::is_alphabetic) {
            match part.split_at_checked(part.len() - 1)? {
                (count, "Y") => parts.months += whole(count)? * 12,
                (count, "M") => parts.months += whole(count)?,
                (count, "W") => parts.days += whole(count)? * 7,
                (count, "D") => parts.days += whole(count)?,
                _ => return None,
            }
        }
        for part in clock.split_inclusive(char::is_alphabetic) {
            let nanos = match part.split_at_checked(part.len() - 1)? {
                (count, "H") => whole(count)? * NANOS_PER_HOUR,
                (count, "M") => whole(count)? * NANOS_PER_MINUTE,
                (count, "S") => {
                    let (seconds, fraction) = count.split_once('.').unwrap_or((count, ""));
                    let is_fraction = fraction.len() <= 9 && fraction.bytes().all(|byte| byte.is_ascii_digit());
                    let fraction = whole(&format!("{fraction:0<9}")).filter(|_| is_fraction)?;
                    whole(seconds)? * NANOS_PER_SECOND + if seconds.starts_with('-') { -fraction } else { fraction }
                }
                _ => return None,
            };
            parts.nanos = parts.nanos.checked_add(nanos)?;
        }
        Some(parts)
    }
}
