//! What a filter's variables stand for in one evaluation.

use deltafan_core::{Change, Op, Table, Value};

use super::row::Row;

#[derive(Clone, Copy)]
pub struct Variables<'a> {
    pub op: Op,
    pub table: &'a Table,
    /// What `table` stands for, if not one of the table's own names.
    pub table_name: Option<&'a str>,
    pub row: Option<Row<'a>>,
    pub before: Option<Row<'a>>,
    pub after: Option<Row<'a>>,
}

impl<'a> Variables<'a> {
    /// All but `row`.
    pub fn of(change: &'a Change) -> Self {
        let table = &*change.table;
        let row = |values: &'a Vec<Value>| Row::new(table, values);
        Self {
            op: change.op,
            table,
            table_name: None,
            row: None,
            before: change.before.as_ref().map(row),
            after: change.after.as_ref().map(row),
        }
    }

    /// Those of a change that brings a row without an old one.
    pub fn of_new_row(op: Op, table: &'a Table, values: &'a [Value]) -> Self {
        Self { op, table, table_name: None, row: None, before: None, after: None }.with_row(Row::new(table, values))
    }

    /// `after` follows `row`, so that an update's new values cannot let its old ones through.
    pub fn with_row(self, row: Row<'a>) -> Self {
        Self { row: Some(row), after: Some(row), ..self }
    }
}
