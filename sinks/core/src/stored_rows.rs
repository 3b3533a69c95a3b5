//! What a comparison has to know of the rules that stand between a source and its sink.

use crate::{Failure, Row, Table};

/// A sink's choice of rows and columns.
pub trait StoredRowRules {
    /// How the rules bear on a table.
    ///
    /// # Errors
    ///
    /// If what the replica should hold does not follow from the source's present rows.
    fn for_table(&self, table: &Table) -> Result<TableRules, Failure>;

    /// What the sink gets of each of a table's columns.
    ///
    /// # Errors
    ///
    /// If a rule names a column that the table lacks.
    fn views(&self, table: &Table) -> Result<Vec<ColumnView>, Failure>;

    /// A stored row with its masks applied, unless the filter leaves it out. A value that was not read is
    /// [`Unchanged`](crate::Value::Unchanged).
    ///
    /// # Errors
    ///
    /// If the filter fails on the row.
    fn present(&self, table: &Table, row: Row) -> Result<Option<Row>, Failure>;
}

/// How the rules bear on one table.
#[derive(Debug)]
pub struct TableRules {
    /// One for each column.
    pub views: Vec<ColumnView>,
    /// Whether each row has to be [presented](StoredRowRules::present) to learn if it belongs in the replica.
    pub is_filtered: bool,
    /// Whether deletes reach the sink.
    pub takes_deletes: bool,
    /// Whether truncates reach the sink.
    pub takes_truncates: bool,
}

/// What the sink gets of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnView {
    /// Its values.
    Plain,
    /// This text in place of any value.
    Replaced(&'static str),
    /// A text that only [`StoredRowRules::present`] can make, since its secret must reach no server.
    Masked,
    /// It is JSON, some of whose members are masked.
    MembersMasked,
    /// Nothing.
    Absent,
}
