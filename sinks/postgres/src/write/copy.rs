//! Writes rows that should be new with `COPY`, which costs the server half of what an upsert does.

use std::time::Duration;

use deltafan_core::{Class, Failure};

use super::binary_value::Encoder;
use super::row_arrays::{Columns, names};
use crate::connection::Transaction;
use crate::render::Cell;
use crate::schema::mapping::Mapping;

/// Fewer do not pay for the statements around a `COPY`.
pub const MIN_ROWS: usize = 500;
/// A snapshot over stored rows would fail at every try, each of which the server logs.
const WRITES_WITHOUT_COPY_AFTER_A_FAILURE: u8 = 100;

/// Whether so many rows are worth a `COPY`. Beside an upsert that they could join, it adds three round trips, and each
/// row saves a few microseconds.
pub fn pays(rows: usize, is_beside_upsert: bool, round_trip: Duration) -> bool {
    rows >= MIN_ROWS && (!is_beside_upsert || rows as u128 >= round_trip.as_micros())
}

/// Says whether the rows were written. If not, as when one of them is stored already, nothing was done.
pub async fn try_to_add(
    tx: &mut Transaction<'_>,
    mapping: &Mapping,
    columns: &Columns<'_>,
    rows: &[&[Cell<'_>]],
) -> Result<bool, Failure> {
    // `COPY` takes no notice of rules.
    if mapping.target.has_rules || mapping.writes_without_copy.take() {
        return Ok(false);
    }
    let (format, data) = match binary(columns, rows) {
        Some(data) => ("FORMAT binary", data),
        None => ("ENCODING 'UTF8'", text(columns, rows)),
    };
    tx.script("SAVEPOINT copy").await?;
    let sql = format!("COPY {} ({}) FROM STDIN ({format})", mapping.target.name, names(columns));
    match tx.copy(&sql, &data).await {
        // The savepoint ends with the one around it, or with the transaction.
        Ok(()) => Ok(true),
        Err(failure) if failure.class == Class::Outage => Err(failure),
        Err(_) => {
            mapping.writes_without_copy.set(WRITES_WITHOUT_COPY_AFTER_A_FAILURE);
            tx.script("ROLLBACK TO copy; RELEASE copy").await.map(|()| false)
        }
    }
}

/// The rows in the binary format, if all their values have one.
fn binary(columns: &Columns<'_>, rows: &[&[Cell<'_>]]) -> Option<Vec<u8>> {
    const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
    let encoders = columns.iter().map(|(index, column)| Some((*index, Encoder::of(&column.target.ty)?)));
    let (encoders, fields) = (encoders.collect::<Option<Vec<_>>>()?, i16::try_from(columns.len()).ok()?);
    let mut data = Vec::with_capacity(rows.len() * columns.len() * 24);
    data.extend_from_slice(HEADER);
    for row in rows {
        data.extend(fields.to_be_bytes());
        for &(index, encoder) in &encoders {
            encoder.push(row[index].text(), &mut data)?;
        }
    }
    data.extend((-1i16).to_be_bytes());
    Some(data)
}

fn text(columns: &Columns<'_>, rows: &[&[Cell<'_>]]) -> Vec<u8> {
    let mut data = Vec::with_capacity(rows.len() * columns.len() * 20);
    for row in rows {
        for (place, &(index, _)) in columns.iter().enumerate() {
            push_field(&mut data, row[index].text());
            data.push(if place + 1 < columns.len() { b'\t' } else { b'\n' });
        }
    }
    data
}

fn push_field(data: &mut Vec<u8>, text: Option<&str>) {
    let Some(text) = text.map(str::as_bytes) else { return data.extend_from_slice(br"\N") };
    // Without an early exit, the compiler tests many bytes at once.
    if !text.iter().fold(false, |found, &byte| found | (byte == b'\\') | (byte < b' ')) {
        return data.extend_from_slice(text);
    }
    for &byte in text {
        match byte {
            b'\\' => data.extend_from_slice(br"\\"),
            b'\t' => data.extend_from_slice(br"\t"),
            b'\n' => data.extend_from_slice(br"\n"),
            b'\r' => data.extend_from_slice(br"\r"),
            _ => data.push(byte),
        }
    }
}
