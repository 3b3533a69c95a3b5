//! Tells a real old row from a key that Debezium has filled up to look like one.
//!
//! By default PostgreSQL logs only a deleted row's key. Debezium sends the other columns as null, as their default,
//! or as their type's zero. A real row that happens to look like that is taken for padding too: in doubt there is no
//! `before`.

use deltafan_core::{Timestamp, Value};

use super::codec::Budget;
use super::datum::{Datum, Fields};
use super::layout::{ColumnLayout, RowLayout};

/// Whether there are columns besides the key, and all of them could be padding.
pub fn is_padded(layout: &RowLayout, key: &[usize], row: &Fields<'_>) -> bool {
    let mut budget = Budget::default();
    let cells = layout.columns.iter().zip(&row.0).enumerate();
    let mut others = cells.filter(|(index, _)| !key.contains(index)).peekable();
    others.peek().is_some() && others.all(|(_, (column, (_, datum)))| is_padding(column, datum, &mut budget))
}

fn is_padding(layout: &ColumnLayout, datum: &Datum<'_>, budget: &mut Budget) -> bool {
    match layout.decode(datum, budget) {
        Ok(Value::Null) => true,
        Ok(value) => layout.default.as_ref() == Some(&value) || (!layout.column.nullable && is_zero(&value)),
        // Some zeros are no values at all, such as an empty string for JSON.
        Err(_) => !layout.column.nullable || layout.column.has_default,
    }
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Bool(flag) => !flag,
        Value::Int(number) => *number == 0,
        Value::Float32(number) => *number == 0.0,
        Value::Float64(number) => *number == 0.0,
        Value::Decimal(decimal) => decimal.normalized() == "0",
        // The zero of a decimal, interval, zoned time, bit string or point that is sent as text.
        Value::Text(text) => {
            text.is_empty() || (text.contains('0') && text.bytes().all(|byte| b"0.,:-()PYMDTHSZ".contains(&byte)))
        }
        Value::Json(text) => text == "{}",
        Value::Bytes(bytes) => bytes.is_empty(),
        Value::Date(date) => date.0 == 0,
        Value::Time(time) => time.0 == 0,
        Value::Timestamp(at) | Value::TimestampTz(at) => *at == Timestamp::EPOCH,
        Value::Array(items) => items.is_empty(),
        _ => false,
    }
}
