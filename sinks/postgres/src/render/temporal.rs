//! Dates, times and intervals.
//!
//! Plain text is no date here: PostgreSQL would read `today`, and drop a time or a zone that the column cannot hold.

use deltafan_core::{Date, Time, Timestamp, Value};

use super::{Misfit, push, require};
use crate::TimeRounding;
use crate::schema::types::Resolution;

const NANOS_PER_SECOND: i128 = 1_000_000_000;
const NANOS_PER_MINUTE: i128 = 60 * NANOS_PER_SECOND;
const NANOS_PER_HOUR: i128 = 60 * NANOS_PER_MINUTE;

pub fn date(value: &Value, out: &mut String) -> Result<(), Misfit> {
    let (date, time) = moment(value)?;
    require(time == Time(0), Misfit::TooPrecise)?;
    push_moment(out, date, None);
    Ok(())
}

/// Transactions run in UTC, so the same text serves columns with and without a zone.
pub fn timestamp(value: &Value, precision: u32, rounding: TimeRounding, out: &mut String) -> Result<(), Misfit> {
    let (mut date, time) = moment(value)?;
    let mut nanos = fit(time.0.into(), precision, rounding)?;
    if nanos == 24 * NANOS_PER_HOUR {
        (date, nanos) = (Date(date.0.saturating_add(1)), 0);
    }
    push_moment(out, date, Some(Time(nanos as i64)));
    Ok(())
}

pub fn time(value: &Value, precision: u32, rounding: TimeRounding, out: &mut String) -> Result<(), Misfit> {
    let Value::Time(time) = value else { return Err(Misfit::WrongType) };
    require((0..=24 * NANOS_PER_HOUR).contains(&time.0.into()), Misfit::OutOfRange)?;
    push(out, Time(fit(time.0.into(), precision, rounding)? as i64));
    Ok(())
}

pub fn time_with_zone(value: &Value, precision: u32, out: &mut String) -> Result<(), Misfit> {
    let Value::Text(text) = value else { return Err(Misfit::WrongType) };
    let (clock, _) = text.split_once(['Z', '+', '-']).ok_or(Misfit::WrongType)?;
    require(text.bytes().all(|byte| byte.is_ascii_digit() || b":.Z+-".contains(&byte)), Misfit::WrongType)?;
    let fraction = clock.split_once('.').map_or("", |(_, fraction)| fraction.trim_end_matches('0'));
    require(fraction.len() <= precision as usize, Misfit::TooPrecise)?;
    out.push_str(text);
    Ok(())
}

pub fn interval(value: &Value, resolution: Resolution, rounding: TimeRounding, out: &mut String) -> Result<(), Misfit> {
    let span = match value {
        Value::Text(text) => Span::parse(text).ok_or(Misfit::WrongType)?,
        Value::Time(time) => Span { nanos: time.0.into(), ..Span::default() },
        _ => return Err(Misfit::WrongType),
    };
    let Span { months, days, mut nanos } = span;
    let is_kept = match resolution {
        Resolution::Year => months % 12 == 0 && days == 0 && nanos == 0,
        Resolution::Month => days == 0 && nanos == 0,
        Resolution::Day => nanos == 0,
        Resolution::Hour => nanos % NANOS_PER_HOUR == 0,
        Resolution::Minute => nanos % NANOS_PER_MINUTE == 0,
        Resolution::Second(precision) => fit(nanos, precision, rounding).map(|fitting| nanos = fitting).is_ok(),
    };
    require(is_kept, Misfit::TooPrecise)?;
    // Whole numbers only: the server reads the fractions of an ISO 8601 duration as floats.
    let (hours, micros) = (nanos / NANOS_PER_HOUR, nanos % NANOS_PER_HOUR / 1_000);
    let (seconds, micros) = (micros / 1_000_000, micros % 1_000_000);
    push(out, format_args!("{months} months {days} days {hours} hours {seconds} seconds {micros} microseconds"));
    Ok(())
}

fn moment(value: &Value) -> Result<(Date, Time), Misfit> {
    let parts = |at: &Timestamp| (at.date(), at.time());
    match value {
        Value::Date(date) => Ok((*date, Time(0))),
        Value::Timestamp(at) | Value::TimestampTz(at) => Ok(parts(at)),
        _ => Err(Misfit::WrongType),
    }
}

/// The nanoseconds as a column with so many digits after the second holds them.
fn fit(nanos: i128, precision: u32, rounding: TimeRounding) -> Result<i128, Misfit> {
    let step = NANOS_PER_SECOND / 10_i128.pow(precision);
    match (nanos % step, rounding) {
        (0, _) => Ok(nanos),
        (_, TimeRounding::Refuse) => Err(Misfit::TooPrecise),
        (rest, TimeRounding::Round) if rest.abs() * 2 >= step => Ok(nanos - rest + step * rest.signum()),
        (rest, _) => Ok(nanos - rest),
    }
}

/// PostgreSQL has no year 0 and no sign before a year: it counts backwards from 1 BC.
fn push_moment(out: &mut String, date: Date, time: Option<Time>) {
    let Some((year, month, day)) = date.civil() else { return push(out, date) };
    push(out, format_args!("{:04}-{month:02}-{day:02}", if year > 0 { year } else { 1 - year }));
    if let Some(time) = time {
        push(out, format_args!(" {time}"));
    }
    if year <= 0 {
        out.push_str(" BC");
    }
}

/// An interval in the three parts that PostgreSQL keeps apart.
#[derive(Clone, Copy, Debug, Default)]
struct Span {
    months: i128,
    days: i128,
    nanos: i128,
}

impl Span {
    /// Reads an ISO 8601 duration, in which only the seconds may have a fraction.
    fn parse(text: &str) -> Option<Self> {
        let body = text.strip_prefix('P')?;
        let (calendar, clock) = body.split_once('T').unwrap_or((body, ""));
        let whole = |digits: &str| digits.parse::<i64>().ok().map(i128::from);
        let mut span = Self::default();
        for part in calendar.split_inclusive(char::is_alphabetic) {
            match part.split_at_checked(part.len() - 1)? {
                (count, "Y") => span.months += whole(count)? * 12,
                (count, "M") => span.months += whole(count)?,
                (count, "W") => span.days += whole(count)? * 7,
                (count, "D") => span.days += whole(count)?,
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
            span.nanos = span.nanos.checked_add(nanos)?;
        }
        Some(span)
    }
}
