//! An application's event, as Debezium's outbox event router publishes it.
//!
//! It is an insert into a table of fixed columns, so that rules, order and shaping treat it like any other change.

use crate::{Change, Column, Kind, Table, TableId, Value};

/// The application's id of the event.
pub const ID: &str = "id";
/// Its type.
pub const TYPE: &str = "type";
/// Its aggregate's id, which is the key.
pub const SUBJECT: &str = "subject";
/// Its payload.
pub const DATA: &str = "data";
/// The record's other headers.
pub const HEADERS: &str = "headers";

/// The table of one topic's events, with the columns in the order above.
pub fn table(source_name: &str, name: &str, has_subject: bool) -> Table {
    let columns =
        [(ID, Kind::Text), (TYPE, Kind::Text), (SUBJECT, Kind::Text), (DATA, Kind::Json), (HEADERS, Kind::Json)];
    Table {
        source_name: source_name.into(),
        id: TableId { database: String::new(), schema: "outbox".into(), name: name.into() },
        key: Vec::from_iter(columns.iter().position(|(name, _)| has_subject && *name == SUBJECT)),
        columns: columns.map(|(name, kind)| Column::new(name, kind)).into(),
        is_outbox: true,
        ..Table::default()
    }
}

/// A column of an event, unless the change is none or a rule has left the column out.
pub fn value<'a>(change: &'a Change, column: &str) -> Option<&'a Value> {
    let row = change.after.as_ref().filter(|_| change.table.is_outbox)?;
    row.get(change.table.index_of(column)?)
}

/// The same, for a column of text.
pub fn text<'a>(change: &'a Change, column: &str) -> Option<&'a str> {
    if let Value::Text(text) = value(change, column)? { Some(text) } else { None }
}
