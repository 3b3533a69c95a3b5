//! SQL that prints a source's value and the replica's copy of it as the same text.

use crate::TimeRounding;
use crate::schema::types::{IntervalResolution, MAX_PRECISION, Scalar, Type};

/// Stands for the value in a format's SQL. No name has been put in by the time that it is replaced.
const VALUE: &str = "@";

const TEXT: &str = "@::text";
/// The type's own output, which a cast to text may differ from: it adds a netmask to an `inet`, for one.
const OUTPUT: &str = "CASE WHEN num_nonnulls(@) = 1 THEN concat(@) END";
const NUMBER: &str = "trim_scale(@::numeric)::text";
const FLOAT: &str = "@::float8::text";
const SHORTEST: &str = "trim_scale(@::text::numeric)::text";
const UNPADDED: &str = "rtrim(@::text, ' ')";
const WITHOUT_TRAILING_ZEROS: &str = r"regexp_replace(@::text, '(\.\d*[1-9])0+$|\.0+$', '\1')";
const WITHOUT_NUL: &str = r"regexp_replace(@::text, '(?<!\\)((?:\\\\)*)\\u0000', '\1', 'g')::jsonb::text";
/// In seconds, with the month of 30.4375 days that Debezium uses unless it sends intervals as text.
const DURATION: &str = "trim_scale((extract(epoch FROM @) + extract(month FROM @) * 37800)::numeric)::text";

/// How one column is printed.
#[derive(Clone, Debug)]
pub struct TextFormat {
    source: String,
    replica: String,
    /// The source's value as a text for the replica's column to take.
    written: String,
    /// Whether the text, cast to either column's type, finds the value again. A key needs that.
    pub is_reversible: bool,
}

/// What bears on a format besides the two types.
#[derive(Clone, Copy, Debug, Default)]
pub struct FormatOptions {
    pub strips_nul: bool,
    pub rounding: TimeRounding,
    /// Whether the sink keeps a `char(n)`'s padding in a column of another type, if that is known.
    pub keeps_padding: Option<bool>,
    pub is_key: bool,
}

impl TextFormat {
    /// `None` where the sink writes a text of its own making, or could not write the column at all.
    pub fn between(source: &Type, replica: &Type, options: FormatOptions) -> Option<Self> {
        let format = Self::of_scalars(&source.scalar, &replica.scalar, options)?.rounded(
            &source.scalar,
            &replica.scalar,
            options,
        )?;
        match (source.array, replica.array) {
            (false, false) => Some(format),
            // Element by element, which also drops the lower bound, as Debezium does.
            (true, true) => Some(Self {
                source: shaped(&format.source),
                replica: shaped(&format.replica),
                written: if source == replica { TEXT.into() } else { each(&format.written) },
                is_reversible: false,
            }),
            _ => None,
        }
    }

    /// For a column whose every value is replaced with this text.
    pub fn replaced(text: &str) -> Self {
        let constant = format!("CASE WHEN num_nonnulls(@) = 1 THEN '{}' END", text.replace('\'', "''"));
        Self::different(&constant, TEXT).lossy()
    }

    pub fn source(&self, column: &str) -> String {
        self.source.replace(VALUE, column)
    }

    pub fn replica(&self, column: &str) -> String {
        self.replica.replace(VALUE, column)
    }

    pub fn written(&self, column: &str) -> String {
        self.written.replace(VALUE, column)
    }

    fn of_scalars(source: &Scalar, replica: &Scalar, options: FormatOptions) -> Option<Self> {
        use Scalar::*;
        Some(match (source, replica) {
            (Int { .. }, Int { .. }) | (Bool, Bool) | (Bytea, Bytea) | (Date, Date) | (Time(_), Time(_)) => {
                Self::same(TEXT)
            }
            (Timestamp(_), Timestamp(_)) | (TimestampTz(_), TimestampTz(_)) | (Char(_), Char(_)) => Self::same(TEXT),
            (Bit(1) | Int { .. }, Bool) | (Bool, Int { .. } | Bit(1)) => Self::same("@::int::text"),
            (Int { .. } | Numeric(_) | Money, Int { .. } | Numeric(_) | Money) => Self::same(NUMBER),
            (Real | Double, Real | Double) => Self::same(FLOAT),
            (Int { .. } | Numeric(_) | Money, Double) => Self::different("@::numeric::float8::text", FLOAT).lossy(),
            (Int { .. } | Numeric(_) | Money, Real) => Self::different(NUMBER, SHORTEST).lossy(),
            (Real | Double, Int { .. } | Numeric(_) | Money) => Self::different(SHORTEST, NUMBER).lossy(),
            (Numeric(_) | Money, Text | Varchar(_)) => {
                Self::different(NUMBER, WITHOUT_TRAILING_ZEROS).writing("@::numeric::text")
            }
            (Date | Timestamp(_) | TimestampTz(_), Date | Timestamp(_) | TimestampTz(_)) => {
                Self::same("@::timestamp::text")
            }
            (TimeTz(_), TimeTz(_)) => Self::same("(@ AT TIME ZONE 'UTC')::text").lossy(),
            (Interval(_), Interval(_)) => Self::same(DURATION).writing(TEXT),
            (Time(_), Interval(_)) => Self::same("@::interval::text").lossy(),
            (Bit(1), Text | Varchar(_)) => Self::different("@::int::bool::text", TEXT).lossy(),
            (Bit(length), Bit(other)) if length == other => Self::same(TEXT),
            (Bit(_) | Varbit(_), Bit(length)) => {
                Self::same("ltrim(@::text, '0')").writing(&format!("lpad(@::text, {length}, '0')"))
            }
            (Bit(_) | Varbit(_), Varbit(_) | Text | Varchar(_)) => Self::same("ltrim(@::text, '0')").writing(TEXT),
            (Hstore(_), Json | Jsonb) => Self::same("to_jsonb(@)::text").lossy(),
            (Json | Text | Varchar(_), Jsonb) if options.strips_nul => Self::different(WITHOUT_NUL, TEXT).lossy(),
            (Json | Jsonb | Text | Varchar(_), Jsonb) => Self::same("@::jsonb::text").lossy(),
            (Json | Jsonb, Json | Text | Varchar(_)) | (Hstore(_), Hstore(_)) => Self::same(TEXT).lossy(),
            (Char(_), Text | Varchar(_)) => {
                let stored = if options.keeps_padding == Some(true) { OUTPUT } else { TEXT };
                match options.keeps_padding {
                    Some(_) if options.is_key => Self::different(stored, TEXT),
                    _ => Self::same(UNPADDED).writing(stored),
                }
            }
            (Text | Varchar(_) | Other(_), Char(_)) => Self::same(UNPADDED).lossy(),
            (Text | Varchar(_) | Clipped { .. } | Int { .. } | Bool, Text | Varchar(_) | Clipped { .. }) => {
                Self::same(TEXT)
            }
            (Text | Varchar(_), Json | Int { .. }) => Self::same(TEXT).lossy(),
            (Other(name), Int { .. }) if name == "oid" => Self::same(TEXT),
            (Other(_), Other(_) | Text | Varchar(_)) => Self::same(OUTPUT),
            (Text | Varchar(_), Other(_)) => Self::same(OUTPUT).lossy(),
            _ => return None,
        })
    }

    /// Takes a source's time to the replica's precision, as `time_rounding` does.
    fn rounded(self, source: &Scalar, replica: &Scalar, options: FormatOptions) -> Option<Self> {
        use Scalar::{Interval, Time, Timestamp, TimestampTz};
        let step = match (source, replica) {
            _ if options.is_key || options.rounding == TimeRounding::Refuse => return Some(self),
            (Time(_) | Interval(_), Interval(IntervalResolution::Second(..MAX_PRECISION))) => return None,
            // The last moments of a day would wrap around to its start.
            (Time(_), Time(..MAX_PRECISION)) if options.rounding == TimeRounding::Round => return None,
            (Time(_), Time(digits @ ..MAX_PRECISION))
            | (
                Timestamp(_) | TimestampTz(_),
                Timestamp(digits @ ..MAX_PRECISION) | TimestampTz(digits @ ..MAX_PRECISION),
            ) => 10_u32.pow(MAX_PRECISION - digits),
            _ => return Some(self),
        };
        let half = if options.rounding == TimeRounding::Round { step / 2 } else { 0 };
        let excess = format!("(extract(microseconds FROM @)::int + {half}) % {step} - {half}");
        let value = format!("coalesce(@ - ({excess}) * interval '1 microsecond', @)");
        let (source, written) = (self.source(&value), self.written(&value));
        Some(Self { source, written, ..self.lossy() })
    }

    fn same(sql: &str) -> Self {
        Self::different(sql, sql)
    }

    fn different(source: &str, replica: &str) -> Self {
        Self { source: source.into(), replica: replica.into(), written: source.into(), is_reversible: true }
    }

    fn lossy(self) -> Self {
        Self { is_reversible: false, ..self }
    }

    /// For a text that is good only for comparing.
    fn writing(self, written: &str) -> Self {
        Self { written: written.into(), ..self.lossy() }
    }
}

/// An array's elements, after the lengths of its dimensions if it has several.
fn shaped(sql: &str) -> String {
    let lengths = "ARRAY(SELECT array_length(@, axis.place) FROM generate_series(1, array_ndims(@)) AS axis (place))";
    format!("(CASE WHEN array_ndims(@) > 1 THEN {lengths}::text ELSE '' END || {})", each(sql))
}

fn each(sql: &str) -> String {
    let element = sql.replace(VALUE, "item.value");
    format!("CASE WHEN @ IS NOT NULL THEN ARRAY(SELECT {element} FROM (SELECT unnest(@) AS value) AS item)::text END")
}
