//! Deletes whose key may be padding.
//!
//! Under `REPLICA IDENTITY USING INDEX` the source logs only that index's columns, and Debezium fills the primary key
//! with zero values. Such a delete looks like one of the row whose key really is zero, but for its old row.

use deltafan_core::{Change, Class, Date, Failure, Op, Time, Timestamp, Value};

use super::parameters::{Parameters, holds};
use crate::connection::Transaction;
use crate::render::{Cell, Cells};
use crate::schema::mapping::Mapping;
use crate::{Config, code};

/// The old row of a delete whose key cannot be trusted by itself.
pub fn expected_row(mapping: &Mapping, change: &Change, config: &Config) -> Result<Option<Cells>, Failure> {
    let is_suspect = change.op == Op::Delete && !change.key.is_empty() && change.key.iter().all(is_zero);
    let Some(before) = change.before.as_deref().filter(|_| is_suspect) else { return Ok(None) };
    match Cells::new(mapping, change, Some(before), config) {
        // No stored row equals one that the table cannot hold.
        Err(failure) if failure.class == Class::Rejected => Err(refusal(mapping, change)),
        cells => cells.map(Some),
    }
}

pub async fn ensure_stored(
    tx: &mut Transaction<'_>,
    mapping: &Mapping,
    change: &Change,
    expected: &Cells,
) -> Result<(), Failure> {
    let mut parameters = Parameters::default();
    let known = mapping.columns.iter().zip(expected.iter()).filter(|(_, cell)| *cell != Cell::Unknown);
    let conditions: Vec<_> = known
        .map(|(column, cell)| match &column.key {
            Some(part) => {
                format!("{} {} {}", column.name(), part.equals, parameters.add(cell.text(), &column.target.cast))
            }
            None => holds(&column.target, cell, &mut parameters),
        })
        .chain(mapping.history.is_some().then(|| mapping.is_live()))
        .collect();
    let sql = format!("SELECT FROM {} AS t WHERE {} FOR UPDATE", mapping.target.own_rows(), conditions.join(" AND "));
    if tx.execute(parameters.query(sql)).await? == 0 { Err(refusal(mapping, change)) } else { Ok(()) }
}

/// A real key that passes for zero costs only a comparison, so this errs on that side.
fn is_zero(value: &Value) -> bool {
    match value {
        Value::Bool(flag) => !flag,
        Value::Int(number) => *number == 0,
        Value::Float32(number) => *number == 0.0,
        Value::Float64(number) => *number == 0.0,
        Value::Decimal(number) => number.normalized() == "0",
        // Numbers, UUIDs, bits, times with a zone and intervals may all come as text.
        Value::Text(text) => {
            let signs = if text.starts_with('P') { "0.PYMDTHS" } else { "0.-+:Z" };
            text.chars().all(|character| signs.contains(character))
        }
        Value::Json(text) => matches!(text.as_str(), "" | "{}"),
        Value::Bytes(bytes) => bytes.iter().all(|&byte| byte == 0),
        Value::Date(date) => *date == Date(0),
        Value::Time(time) => *time == Time(0),
        Value::Timestamp(at) | Value::TimestampTz(at) => *at == Timestamp::EPOCH,
        Value::Array(items) => items.is_empty(),
        _ => false,
    }
}

fn refusal(mapping: &Mapping, change: &Change) -> Failure {
    let message = format!(
        "{}: a delete has a key of zero values and an old row that no stored row equals, as Debezium sends it under \
         REPLICA IDENTITY USING INDEX on other columns than the primary key",
        mapping.target.name.plain()
    );
    Failure::rejected(code::PADDED_KEY, message).with_fix(format!(
        "give {} REPLICA IDENTITY DEFAULT or FULL at the source; if the source no longer has the letter's old row, \
         delete it here by hand; then discard the letter",
        change.table.id
    ))
}
