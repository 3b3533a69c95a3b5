//! A source table with its target, and how single rows stand in the two.

use std::sync::Arc;

use deltafan_core::{Failure, StoredRowRules, Table};
use serde::Serialize;

use super::columns::OmittedColumn;
use super::keyless;
use super::rows::version;
use super::side::{TableSide, digest};
use super::value_reader::ValueReader;
use crate::replica::Replica;
use crate::schema::catalog::TargetColumn;

/// The most keys in one statement.
const PAGE: u32 = 1_000;

/// Names a row: by the texts of its key, or without a key by its digest.
pub type Key = Vec<String>;

/// What one side holds under a [`Key`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RowVersion {
    /// The row's digest, or without a key how many such rows there are. `None` if there is none that counts.
    pub content: Option<i64>,
    /// The transaction that wrote it.
    pub writer: Option<u32>,
}

/// What both sides hold under a [`Key`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RowComparison {
    /// The source's row, as the sink would get it.
    pub source: RowVersion,
    /// The replica's, as it was just before.
    pub replica: RowVersion,
}

/// What is wrong with the replica's row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DifferenceKind {
    /// It should not be there.
    Extra,
    /// It has other values.
    Changed,
    /// It is not there.
    Missing,
}

/// A row that differs, for people.
#[derive(Debug)]
pub struct Difference {
    /// The key's columns and values. Without a key, the `ctid` of one such row on the side that has more.
    pub key: Vec<(String, String)>,
    /// The columns of a changed row that differ.
    pub columns: Vec<String>,
}

/// Why the replica may have rows that the source lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ExtraRows {
    Never,
    /// They are differences, but may be wanted.
    FromTruncates,
    FromDeletes,
}

/// A column of the replica that is compared.
pub(super) struct ComparedColumn {
    /// The index among the source's columns.
    pub index: usize,
    pub target: TargetColumn,
}

/// A source table with its target.
pub struct TablePair<'a> {
    /// The source's table, with all its columns.
    pub table: Arc<Table>,
    /// The columns that the sink gets but that are not compared.
    pub omitted_columns: Vec<OmittedColumn>,
    /// How many rows the source's planner expects.
    pub estimate: u64,
    /// Why a repair might do harm, and should be made only on demand.
    pub repair_risk: Option<Failure>,
    pub(super) sink: &'a Replica,
    pub(super) rules: &'a dyn StoredRowRules,
    pub(super) source: TableSide<'a>,
    pub(super) replica: TableSide<'a>,
    /// One for each of a side's `prints`, with the SQL for the text that it would be repaired with.
    pub(super) printed: Vec<(ComparedColumn, String)>,
    /// One for each of the replica's `fetched`.
    pub(super) masked: Vec<ComparedColumn>,
    /// For each of the source's `fetched`, the column's index and how to read it.
    pub(super) readers: Vec<(usize, ValueReader)>,
    pub(super) extra_rows: ExtraRows,
    /// Whether checksums over one range of keys should be equal on both sides.
    pub(super) has_checksums: bool,
    pub(super) is_filtered: bool,
    /// How many rows make a short statement.
    pub(super) chunk_rows: u32,
}

impl TablePair<'_> {
    /// Whether rows are found by a key, and not by a scan of the whole table.
    pub fn has_key(&self) -> bool {
        !self.table.key.is_empty()
    }

    /// What is wrong if the two sides have these [contents](RowVersion::content), and with how many rows.
    pub fn difference_kind(&self, source: Option<i64>, replica: Option<i64>) -> Option<(DifferenceKind, u64)> {
        let difference_kind = match (source, replica) {
            _ if source == replica => return None,
            _ if !self.has_key() => {
                let (source, replica) = (source.unwrap_or(0), replica.unwrap_or(0));
                (
                    if source > replica { DifferenceKind::Missing } else { DifferenceKind::Extra },
                    source.abs_diff(replica),
                )
            }
            (None, _) => (DifferenceKind::Extra, 1),
            (_, None) => (DifferenceKind::Missing, 1),
            _ => (DifferenceKind::Changed, 1),
        };
        (difference_kind.0 != DifferenceKind::Extra || self.extra_rows != ExtraRows::FromDeletes)
            .then_some(difference_kind)
    }

    /// Looks at rows, one result for each. The replica comes first, so that it is never seen to be ahead.
    pub async fn compare_rows(&self, keys: &[&Key]) -> Result<Vec<RowComparison>, Failure> {
        if !self.has_key() {
            return keyless::compare_rows(self, keys).await;
        }
        let mut comparisons = Vec::with_capacity(keys.len());
        for keys in keys.chunks(self.page() as usize) {
            let (replica, source) = (self.replica_rows(keys, &[]).await?, self.source_rows(keys, &[]).await?);
            comparisons.extend(
                keys.iter().map(|key| RowComparison { source: version(&source, key), replica: version(&replica, key) }),
            );
        }
        Ok(comparisons)
    }

    /// Says which rows these are and where they differ, one result for each.
    pub async fn describe(&self, rows: &[(&Key, DifferenceKind)]) -> Result<Vec<Difference>, Failure> {
        if !self.has_key() {
            return keyless::describe(self, rows).await;
        }
        let digests = |side: &TableSide<'_>| -> Vec<_> {
            side.prints.iter().map(|print| format!("{}::text", digest(std::slice::from_ref(print)))).collect()
        };
        let mut differences = Vec::new();
        for rows in rows.chunks(self.page() as usize) {
            let keys: Vec<_> = rows.iter().map(|(key, _)| *key).collect();
            let replica = self.replica_rows(&keys, &digests(&self.replica)).await?;
            let source = self.source_rows(&keys, &digests(&self.source)).await?;
            differences.extend(rows.iter().map(|&(key, difference_kind)| {
                let both = source.get(key).zip(replica.get(key)).filter(|_| difference_kind == DifferenceKind::Changed);
                let cells = both.into_iter().flat_map(|(source, replica)| source.cells.iter().zip(&replica.cells));
                let differing = self.compared().zip(cells).filter(|(_, (source, replica))| source != replica);
                let columns = differing.filter_map(|(column, _)| self.table.columns.get(column.index));
                Difference {
                    key: self.table.key_columns().map(|column| column.name.clone()).zip(key.clone()).collect(),
                    columns: columns.map(|column| column.name.clone()).collect(),
                }
            }));
        }
        Ok(differences)
    }

    pub(super) fn page(&self) -> u32 {
        self.chunk_rows.min(PAGE)
    }

    /// In the order of a row's cells.
    pub(super) fn compared(&self) -> impl Iterator<Item = &ComparedColumn> {
        self.printed.iter().map(|(column, _)| column).chain(&self.masked)
    }
}
