//! The columns of the tables, and a change's values.

use std::fmt;
use std::time::{Duration, SystemTime};

use fastrand::Rng;

use super::Change;

const PAYMENT: [(&str, Kind); 7] = [
    ("customer", Kind::Uuid),
    ("amount", Kind::Amount),
    ("currency", Kind::Currency),
    ("description", Kind::Text),
    ("attempts", Kind::Integer),
    ("settled", Kind::Boolean),
    ("created_at", Kind::Instant),
];
const CURRENCIES: [&str; 4] = ["EUR", "USD", "GBP", "JPY"];
const YEAR_2025_MICROS: std::ops::Range<i64> = 1_735_689_600_000_000..1_767_225_600_000_000;

#[derive(Clone, Copy)]
pub enum Layout {
    /// A key and seven more columns.
    Payment,
    /// A key and those seven, nine times over.
    Wide,
}

pub struct Column {
    pub name: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Key,
    Uuid,
    Amount,
    Currency,
    Text,
    Integer,
    Boolean,
    Instant,
}

pub enum Value {
    Key(i64),
    Uuid(u128),
    Cents(i64),
    Text(String),
    Integer(i32),
    Boolean(bool),
    /// Microseconds since 1970.
    Instant(i64),
}

impl Layout {
    pub fn columns(self) -> Vec<Column> {
        let others = self.others().enumerate().map(|(index, (name, kind))| match index / PAYMENT.len() {
            0 => Column { name: name.to_owned(), kind },
            round => Column { name: format!("{name}_{round}"), kind },
        });
        [Column { name: "id".to_owned(), kind: Kind::Key }].into_iter().chain(others).collect()
    }

    /// The row after the change, in the order of the columns.
    pub fn values(self, change: &Change) -> impl Iterator<Item = Value> {
        let mut rng = Rng::with_seed(change.seed);
        let kinds = [Kind::Key].into_iter().chain(self.others().map(|(_, kind)| kind));
        kinds.map(move |kind| match kind {
            Kind::Key => Value::Key(change.id),
            Kind::Uuid => Value::Uuid(rng.u128(..)),
            Kind::Amount => Value::Cents(rng.i64(1..5_000_000) * if change.is_bad { -1 } else { 1 }),
            Kind::Currency => Value::Text(CURRENCIES[rng.usize(..CURRENCIES.len())].to_owned()),
            Kind::Text => Value::Text((0..rng.usize(16..48)).map(|_| rng.alphanumeric()).collect()),
            Kind::Integer => Value::Integer(rng.i32(1..10)),
            Kind::Boolean => Value::Boolean(rng.bool()),
            Kind::Instant => Value::Instant(rng.i64(YEAR_2025_MICROS)),
        })
    }

    fn others(self) -> impl Iterator<Item = (&'static str, Kind)> {
        let rounds = match self {
            Self::Payment => 1,
            Self::Wide => 9,
        };
        std::iter::repeat_n(PAYMENT, rounds).flatten()
    }
}

impl Kind {
    pub fn sql_type(self) -> &'static str {
        match self {
            Self::Key => "bigint",
            Self::Uuid => "uuid",
            Self::Amount => "numeric(12,2)",
            Self::Currency | Self::Text => "text",
            Self::Integer => "integer",
            Self::Boolean => "boolean",
            Self::Instant => "timestamptz",
        }
    }
}

/// Text that PostgreSQL reads, and that needs no escaping in JSON.
impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(id) => id.fmt(formatter),
            Self::Uuid(bits) => {
                let hex = format!("{bits:032x}");
                write!(formatter, "{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
            }
            Self::Cents(cents) => {
                let sign = if *cents < 0 { "-" } else { "" };
                write!(formatter, "{sign}{}.{:02}", cents.abs() / 100, cents.abs() % 100)
            }
            Self::Text(text) => text.fmt(formatter),
            Self::Integer(number) => number.fmt(formatter),
            Self::Boolean(flag) => flag.fmt(formatter),
            Self::Instant(micros) => {
                let instant = SystemTime::UNIX_EPOCH + Duration::from_micros(micros.unsigned_abs());
                humantime::format_rfc3339_micros(instant).fmt(formatter)
            }
        }
    }
}
