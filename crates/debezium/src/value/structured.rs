//! The dates and times of `time.precision.mode=structured`, which come as their calendar's parts.

use compact_str::{CompactString, format_compact};
use deltafan_core::{Date, Kind, Time, Timestamp, Value};

use super::iso;
use crate::error::DecodeError;
use crate::json::datum::{Datum, Fields};

const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// A member that is not among these might change the meaning of the rest.
const MEMBERS: [&str; 17] = [
    "year",
    "month",
    "day",
    "hour",
    "minute",
    "second",
    "nanos",
    "offsetseconds",
    "zoneid",
    "specialvalue",
    "precision",
    "years",
    "months",
    "days",
    "hours",
    "minutes",
    "seconds",
];

pub fn decode(datum: &Datum<'_>, kind: &Kind) -> Result<Value, DecodeError> {
    let parts = Parts::of(datum)?;
    Ok(match kind {
        Kind::Date => Value::Date(parts.date()?),
        Kind::Time => Value::Time(parts.time()?),
        Kind::TimeTz => Value::Text(time_with_zone(parts.time()?, parts.0.read("offsetseconds", Datum::int)?)),
        Kind::Timestamp => Value::Timestamp(parts.timestamp()?),
        Kind::TimestampTz => Value::TimestampTz(parts.timestamp()?),
        _ => Value::Text(parts.duration()?),
    })
}

/// The members that are not null. Debezium's versions spell them as `offsetSeconds` and as `offset_seconds`.
struct Parts<'a>(Fields<'a>);

impl<'a> Parts<'a> {
    fn of(datum: &Datum<'a>) -> Result<Self, DecodeError> {
        let mut members = datum.fields()?;
        members.0.retain(|(_, value)| !value.is_null());
        for (name, _) in &mut members.0 {
            let plain = name.replace('_', "").to_lowercase();
            let known = MEMBERS.into_iter().find(|known| *known == plain);
            *name = known.ok_or_else(|| DecodeError::expected("only the known parts of a date or a time"))?.into();
        }
        Ok(Self(members))
    }

    fn count(&self, name: &str) -> Result<i64, DecodeError> {
        self.0.find(name).map_or(Ok(0), |_| self.0.read(name, Datum::int::<i32>).map(i64::from))
    }

    fn date(&self) -> Result<Date, DecodeError> {
        let date = match self.0.find("specialvalue").map(Datum::text).transpose()? {
            Some("POSITIVE_INFINITY") => Some(Date::INFINITY),
            Some("NEGATIVE_INFINITY") => Some(Date::NEG_INFINITY),
            Some(_) => None,
            None => {
                let [month, day] = ["month", "day"].map(|name| self.0.read(name, Datum::int));
                Date::from_civil(self.0.read("year", Datum::int)?, month?, day?)
            }
        };
        date.ok_or_else(|| DecodeError::expected("a date of the calendar"))
    }

    fn time(&self) -> Result<Time, DecodeError> {
        let nanos = self.nanos(["hour", "minute", "second"])?;
        nanos.try_into().map(Time).map_err(|_| DecodeError::expected("a time of day"))
    }

    fn timestamp(&self) -> Result<Timestamp, DecodeError> {
        let seconds = match self.date()? {
            Date::INFINITY => return Ok(Timestamp::INFINITY),
            Date::NEG_INFINITY => return Ok(Timestamp::NEG_INFINITY),
            Date(days) => i64::from(days) * 86_400 - self.count("offsetseconds")?,
        };
        let nanos = i128::from(seconds) * i128::from(NANOS_PER_SECOND) + i128::from(self.time()?.0);
        Timestamp::from_unix_nanos(nanos).ok_or_else(|| DecodeError::expected("a timestamp"))
    }

    fn duration(&self) -> Result<CompactString, DecodeError> {
        let [years, months, days] = [self.count("years")?, self.count("months")?, self.count("days")?];
        let clock = iso::duration(self.nanos(["hours", "minutes", "seconds"])?);
        Ok(format_compact!("P{years}Y{months}M{days}D{}", clock.trim_start_matches('P')))
    }

    fn nanos(&self, [hours, minutes, seconds]: [&str; 3]) -> Result<i128, DecodeError> {
        let seconds = (self.count(hours)? * 60 + self.count(minutes)?) * 60 + self.count(seconds)?;
        Ok(i128::from(seconds) * i128::from(NANOS_PER_SECOND) + i128::from(self.count("nanos")?))
    }
}

fn time_with_zone(time: Time, offset_seconds: i32) -> CompactString {
    let length = Time(i64::from(offset_seconds.unsigned_abs()) * NANOS_PER_SECOND).to_string();
    match (offset_seconds.signum(), length.strip_suffix(":00").unwrap_or(&length)) {
        (0, _) => format_compact!("{time}Z"),
        (1, length) => format_compact!("{time}+{length}"),
        (_, length) => format_compact!("{time}-{length}"),
    }
}
