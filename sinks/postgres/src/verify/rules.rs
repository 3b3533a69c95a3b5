//! What a comparison has to know of the rules that stand between a source and its sink.

use deltafan_core::{Failure, Row, Table};

/// A sink's choice of rows and columns.
pub trait Rules {
    /// How the rules bear on a table.
    ///
    /// # Errors
    ///
    /// If what the replica should hold does not follow from the source's present rows.
    fn terms(&self, table: &Table) -> Result<Terms, Failure>;

    /// A stored row with its masks applied, unless the filter leaves it out. A value that was not read is
    /// [`Unchanged`](deltafan_core::Value::Unchanged).
    ///
    /// # Errors
    ///
    /// If the filter fails on the row.
    fn present(&self, table: &Table, row: Row) -> Result<Option<Row>, Failure>;
}

/// How the rules bear on one table.
#[derive(Debug)]
pub struct Terms {
    /// One for each column.
    pub views: Vec<View>,
    /// Whether each row has to be [presented](Rules::present) to learn if it belongs in the replica.
    pub is_filtered: bool,
    /// Whether deletes reach the sink.
    pub takes_deletes: bool,
    /// Whether truncates reach the sink.
    pub takes_truncates: bool,
}

/// What the sink gets of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// Its values.
    Plain,
    /// This text in place of any value.
    Replaced(&'static str),
    /// A text that only [`Rules::present`] can make, since its secret must reach no server.
    Masked,
    /// Nothing.
    Absent,
}
