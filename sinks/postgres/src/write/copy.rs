//! Writes rows that should be new with `COPY`, which costs the server half of what an upsert does.

use deltafan_core::{Class, Failure};

use super::row_arrays::{Columns, names};
use crate::connection::Transaction;
use crate::render::Cell;
use crate::schema::mapping::Mapping;

/// Fewer do not pay for the extra round trips.
pub const MIN_ROWS: usize = 500;
/// A snapshot over stored rows would fail at every try, each of which the server logs.
const WRITES_WITHOUT_COPY_AFTER_A_FAILURE: u8 = 100;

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
    let mut data = Vec::with_capacity(rows.len() * columns.len() * 20);
    for row in rows {
        for (place, &(index, _)) in columns.iter().enumerate() {
            push_field(&mut data, row[index].text());
            data.push(if place + 1 < columns.len() { b'\t' } else { b'\n' });
        }
    }
    tx.script("SAVEPOINT copy").await?;
    let sql = format!("COPY {} ({}) FROM STDIN (ENCODING 'UTF8')", mapping.target.name, names(columns));
    match tx.copy(&sql, &data).await {
        Ok(()) => tx.script("RELEASE copy").await.map(|()| true),
        Err(failure) if failure.class == Class::Outage => Err(failure),
        Err(_) => {
            mapping.writes_without_copy.set(WRITES_WITHOUT_COPY_AFTER_A_FAILURE);
            tx.script("ROLLBACK TO copy; RELEASE copy").await.map(|()| false)
        }
    }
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
