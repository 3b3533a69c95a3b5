//! One decoded column value.

use compact_str::CompactString;

use crate::{Date, Decimal, Time, Timestamp};

/// A column's value, exactly as the source held it.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// SQL's NULL.
    Null,
    /// A large value that the change did not touch, and that Debezium therefore left out.
    Unchanged,
    /// A boolean.
    Bool(bool),
    /// An integer of any width.
    Int(i64),
    /// A single-precision float, which may be NaN or infinite.
    Float32(f32),
    /// A double-precision float, which may be NaN or infinite.
    Float64(f64),
    /// An exact number.
    Decimal(Decimal),
    /// Text, or the text form of a type that the column's [`Kind`](crate::Kind) names.
    Text(CompactString),
    /// Binary data.
    Bytes(Vec<u8>),
    /// A well-formed JSON document, with its spacing and numbers untouched.
    Json(CompactString),
    /// A calendar day.
    Date(Date),
    /// A time of day.
    Time(Time),
    /// A date and time without a zone.
    Timestamp(Timestamp),
    /// An instant, in UTC.
    TimestampTz(Timestamp),
    /// A one-dimensional array.
    Array(Vec<Value>),
}

impl Value {
    /// A text value.
    pub fn text(text: impl Into<CompactString>) -> Self {
        Self::Text(text.into())
    }

    /// The bytes that this value takes in memory.
    pub fn size(&self) -> usize {
        let heap = match self {
            Self::Text(text) | Self::Json(text) => text.len(),
            Self::Decimal(decimal) => decimal.as_str().len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Array(items) => items.iter().map(Self::size).sum(),
            _ => 0,
        };
        size_of::<Self>() + heap
    }

    /// Appends bytes that are the same for equal values and differ for different ones, also when several values
    /// are appended in a row. Change ids and stored keys are made of them, so the encoding must never change.
    pub fn write_identity(&self, out: &mut Vec<u8>) {
        self.visit_identity(&mut |tag, bytes| {
            out.push(tag);
            out.extend_from_slice(&(bytes.len() as u64).to_be_bytes());
            out.extend_from_slice(bytes);
        });
    }

    /// Calls `tagged` with each part of the identity, and a tag for its type.
    pub(crate) fn visit_identity(&self, tagged: &mut impl FnMut(u8, &[u8])) {
        match self {
            Self::Null => tagged(b'0', &[]),
            Self::Unchanged => tagged(b'?', &[]),
            Self::Bool(flag) => tagged(b'b', &[u8::from(*flag)]),
            Self::Int(number) => tagged(b'i', &number.to_be_bytes()),
            Self::Float32(number) => tagged(b'f', &f64::from(*number).to_be_bytes()),
            Self::Float64(number) => tagged(b'f', &number.to_be_bytes()),
            Self::Decimal(decimal) => tagged(b'n', decimal.normalized().as_bytes()),
            Self::Text(text) => tagged(b's', text.as_bytes()),
            Self::Bytes(bytes) => tagged(b'x', bytes),
            Self::Json(text) => tagged(b'j', text.as_bytes()),
            Self::Date(date) => tagged(b'd', &date.0.to_be_bytes()),
            Self::Time(time) => tagged(b't', &time.0.to_be_bytes()),
            Self::Timestamp(at) => tagged(b'l', &at.unix_nanos().to_be_bytes()),
            Self::TimestampTz(at) => tagged(b'z', &at.unix_nanos().to_be_bytes()),
            Self::Array(items) => {
                tagged(b'a', &(items.len() as u64).to_be_bytes());
                items.iter().for_each(|item| item.visit_identity(tagged));
            }
        }
    }
}
