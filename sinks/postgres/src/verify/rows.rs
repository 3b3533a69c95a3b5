//! Rows of either side, brought to where they can be compared.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use deltafan_core::{Failure, Value};

use super::not_comparable;
use super::side::FetchedRow;
use super::table_pair::{Key, RowVersion, TablePair};

/// A row as one side shows it.
pub(super) struct ComparableRow {
    pub version: RowVersion,
    /// What was asked for besides, and then the masked columns.
    pub cells: Vec<Option<String>>,
}

pub(super) type Rows = HashMap<Key, ComparableRow>;

impl TablePair<'_> {
    pub(super) async fn source_rows(&self, keys: &[&Key], besides: &[String]) -> Result<Rows, Failure> {
        self.as_the_sink_sees(self.source.server.fetch(self.source.lookup(keys, besides)).await?)
    }

    pub(super) async fn replica_rows(&self, keys: &[&Key], besides: &[String]) -> Result<Rows, Failure> {
        self.replica.server.fetch(self.replica.lookup(keys, besides)).await.map(as_stored)
    }

    /// Applies the filter and the masks to the source's rows.
    pub(super) fn as_the_sink_sees(&self, records: Vec<FetchedRow>) -> Result<Rows, Failure> {
        if self.masked.is_empty() && !self.is_filtered {
            return Ok(as_stored(records));
        }
        let present = |(key, digest, writer, fetched, besides): FetchedRow| {
            let mut row = vec![Value::Unchanged; self.table.columns.len()];
            for ((index, reader), text) in self.readers.iter().zip(fetched) {
                if let Some((cell, value)) = row.get_mut(*index).zip(reader.parse(text.as_deref())) {
                    *cell = value;
                }
            }
            let Some(row) = self.rules.present(&self.table, row)? else {
                return Ok((
                    key,
                    ComparableRow {
                        version: RowVersion { content: None, writer: writer.try_into().ok() },
                        cells: vec![],
                    },
                ));
            };
            let masked = self.masked.iter().map(|column| match row.get(column.index) {
                Some(Value::Null) => Ok(None),
                Some(Value::Text(text) | Value::Json(text)) => Ok(Some(text.to_string())),
                _ => {
                    Err(not_comparable(format!("a value for the masked column {} cannot be read", column.target.name)))
                }
            });
            Ok(comparable((key, digest, writer, masked.collect::<Result<_, _>>()?, besides)))
        };
        records.into_iter().map(present).collect()
    }
}

pub(super) fn as_stored(records: Vec<FetchedRow>) -> Rows {
    records.into_iter().map(comparable).collect()
}

pub(super) fn version(rows: &Rows, key: &Key) -> RowVersion {
    rows.get(key).map(|row| row.version).unwrap_or_default()
}

fn comparable((key, digest, writer, masked, mut cells): FetchedRow) -> (Key, ComparableRow) {
    let mut hasher = DefaultHasher::new();
    (digest, &masked).hash(&mut hasher);
    cells.extend(masked);
    (
        key,
        ComparableRow {
            version: RowVersion { content: Some(hasher.finish().cast_signed()), writer: writer.try_into().ok() },
            cells,
        },
    )
}
