//! Warns of a NULL that may stand for an unchanged TOAST value (a large value that the update did not touch).
//!
//! Debezium has a placeholder for some types only. For the others it sends an untouched large value as NULL, which
//! nothing in the record tells from a real one. `REPLICA IDENTITY FULL` is the remedy.

use std::collections::HashSet;
use std::hash::BuildHasher;

use deltafan_core::{BinaryMode, Change, Column, Kind, Op, Value};

/// Enough to make the point, and a bound on memory.
const MAX_WARNINGS: usize = 1_000;

/// The array types that have a placeholder, as Debezium names them.
const SAFE_ARRAYS: [&str; 10] =
    ["_TEXT", "_VARCHAR", "_BPCHAR", "_JSON", "_JSONB", "_BYTEA", "_INT4", "_INT8", "_DATE", "_UUID"];

#[derive(Default)]
pub struct ToastWarnings {
    warned: HashSet<u64>,
}

impl ToastWarnings {
    /// Warns once for each column.
    pub fn warn_once(&mut self, change: &Change) {
        for column in ambiguous_nulls(change) {
            let place = self.warned.hasher().hash_one((&change.table.id, &column.name));
            if self.warned.len() < MAX_WARNINGS && self.warned.insert(place) {
                tracing::warn!(
                    "{}: an update has NULL in column {:?}, and for this type Debezium also sends NULL in place of a \
                     large value that was not touched; if the column can hold about 2 kB or more, give the source \
                     table REPLICA IDENTITY FULL",
                    change.table.id,
                    column.name,
                );
            }
        }
    }
}

/// The columns whose NULL in `after` may not be one.
pub fn ambiguous_nulls(change: &Change) -> impl Iterator<Item = &Column> {
    let may_lack_values =
        change.before.is_none() && (change.op == Op::Update || (change.op == Op::Insert && change.rekeyed));
    let cells = change.table.columns.iter().zip(change.after.iter().filter(move |_| may_lack_values).flatten());
    cells
        .filter(|(column, value)| **value == Value::Null && lacks_placeholder(column, change.table.binary_mode))
        .map(|(column, _)| column)
}

/// Decimals and bit strings lack one too, but are so seldom large that a warning would be noise.
fn lacks_placeholder(column: &Column, binary_mode: BinaryMode) -> bool {
    match (&column.kind, column.source_type.as_ref().map(|source| source.name.as_str())) {
        (Kind::Geometry | Kind::Geography | Kind::Vector | Kind::SparseVector, _) => true,
        (_, Some("BYTEA")) => matches!(binary_mode, BinaryMode::Base64 | BinaryMode::Base64UrlSafe),
        (_, Some("_BYTEA")) => binary_mode != BinaryMode::Bytes,
        (Kind::Array(_), Some(name)) => !SAFE_ARRAYS.contains(&name),
        (Kind::Array(item), None) => !matches!(
            **item,
            Kind::Text | Kind::Json | Kind::Bytes | Kind::Int32 | Kind::Int64 | Kind::Date | Kind::Uuid
        ),
        _ => false,
    }
}
