//! Tells a real old row from a key that Debezium has filled up to look like one.
//!
//! By default PostgreSQL logs only a deleted row's key. Debezium sends the other columns as null, as their default,
//! or as their type's zero. A real row that happens to look like that is taken for padding too: in doubt there is no
//! `before`.

use deltafan_core::{Kind, Table, Timestamp, Value};

use crate::json::datum::{Datum, Fields};
use crate::schema::layout::{ColumnLayout, RowLayout};
use crate::value::codec::Codec;
use crate::value::size_limit::SizeLimit;

/// A shorter value takes no more room than a pointer to it, so PostgreSQL never stores it out of line.
const MIN_LARGE_BYTES: usize = 21;
/// An empty `GEOMETRYCOLLECTION`.
const EMPTY_SHAPE: &str = "010700000000000000";

/// Whether an update may have logged this key although it did not change, as it does one that is stored out of line.
pub fn is_logged_by_updates(table: &Table, key: &[Value]) -> bool {
    let is_large = |value: &Value| value.size() - size_of::<Value>() >= MIN_LARGE_BYTES;
    table.key_columns().zip(key).any(|(column, value)| column.kind != Kind::Uuid && is_large(value))
}

/// Whether there are columns besides the key, and all of them could be padding.
pub fn is_padded(layout: &RowLayout, key: &[usize], row: &Fields<'_>) -> bool {
    let mut size_limit = SizeLimit::for_record();
    let cells = layout.columns.iter().zip(&row.0).enumerate();
    let mut others = cells.filter(|(index, _)| !key.contains(index)).peekable();
    others.peek().is_some() && others.all(|(_, (column, (_, datum)))| is_padding(column, datum, &mut size_limit))
}

fn is_padding(layout: &ColumnLayout, datum: &Datum<'_>, size_limit: &mut SizeLimit) -> bool {
    match layout.decode(datum, size_limit) {
        Ok(Value::Null) => true,
        // Debezium calls a `geometry` column nullable even when it is not.
        Ok(Value::Text(shape)) if matches!(layout.codec, Codec::Shape(_)) => shape == EMPTY_SHAPE,
        Ok(value) => {
            layout.default.as_ref() == Some(&value)
                || ((!layout.column.nullable || layout.hides_null) && is_zero(&layout.column.kind, &value))
        }
        // Some zeros are no values at all, such as an empty string for JSON.
        Err(_) => !layout.column.nullable || layout.column.has_default,
    }
}

pub fn is_zero(kind: &Kind, value: &Value) -> bool {
    match value {
        Value::Bool(flag) => !flag,
        Value::Int(number) => *number == 0,
        Value::Float32(number) => *number == 0.0,
        Value::Float64(number) => *number == 0.0,
        Value::Decimal(decimal) => decimal.normalized() == "0",
        Value::Text(text) if text.is_empty() => true,
        Value::Text(text) => match kind {
            Kind::Interval => matches!(text.as_str(), "P0Y0M0DT0H0M0S" | "PT0H0M0S"),
            Kind::TimeTz => text == "00:00:00Z",
            Kind::Point => text == "(0,0)",
            Kind::Vector => text == "[]",
            // A bit string, or a decimal that is sent as text.
            _ => text == "0" || text.strip_prefix("0.").is_some_and(|rest| rest.bytes().all(|digit| digit == b'0')),
        },
        Value::Json(text) => text == "{}",
        Value::Bytes(bytes) => bytes.is_empty(),
        Value::Date(date) => date.0 == 0,
        Value::Time(time) => time.0 == 0,
        Value::Timestamp(at) | Value::TimestampTz(at) => *at == Timestamp::EPOCH,
        Value::Array(items) => items.is_empty(),
        Value::Null | Value::Unchanged => false,
    }
}
