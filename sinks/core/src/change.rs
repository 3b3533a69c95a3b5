//! One change to one row.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;
use compact_str::CompactString;

use crate::{Column, Origin, Position, Table, Timestamp, TraceContext, Value};

/// A row's values, one for each of its table's [`columns`](Table::columns).
pub type Row = Vec<Value>;

/// What happened to the row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// It was inserted.
    Insert,
    /// It was updated.
    Update,
    /// It was deleted.
    Delete,
    /// It was read by a snapshot.
    Snapshot,
    /// Its whole table was emptied.
    Truncate,
}

impl Op {
    /// Every operation.
    pub const ALL: [Self; 5] = [Self::Insert, Self::Update, Self::Delete, Self::Snapshot, Self::Truncate];

    /// The name that messages and routing keys use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Snapshot => "snapshot",
            Self::Truncate => "truncate",
        }
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// When and where the source made a change.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    /// The commit's time in UTC, or for a snapshot row the snapshot's.
    pub committed_at: Timestamp,
    /// The source's transaction id.
    pub transaction_id: Option<CompactString>,
    /// The place in the source's log, where we know how to read it.
    pub position: Option<Position>,
}

/// One decoded change.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// What happened.
    pub op: Op,
    /// The table, in the shape that it had at this change.
    pub table: Arc<Table>,
    /// One value for each of the table's [`key`](Table::key) columns. Never [`Value::Unchanged`].
    pub key: Vec<Value>,
    /// The old row, only when the source logged all of it. Most updates and deletes have none.
    pub before: Option<Row>,
    /// The new row of an insert, update or snapshot, which may hold [`Value::Unchanged`].
    pub after: Option<Row>,
    /// Whether this is one half of an update that changed the key. Debezium sends that as a delete and an insert
    /// with the same [`Position::own`], often to different partitions.
    pub rekeyed: bool,
    /// When and where it happened.
    pub source: Source,
    /// The record that it was read from.
    pub origin: Origin,
    /// The same change as Debezium's own JSON, only for a sink that is to be sent that.
    pub envelope: Option<Bytes>,
    /// The trace that the record belongs to.
    pub trace: Option<Box<TraceContext>>,
}

impl Change {
    /// The columns that `after` leaves out as unchanged.
    pub fn unchanged(&self) -> impl Iterator<Item = &Column> {
        let cells = self.table.columns.iter().zip(self.after.iter().flatten());
        cells.filter(|(_, value)| matches!(value, Value::Unchanged)).map(|(column, _)| column)
    }

    /// Whether `after` leaves out a column.
    pub fn is_partial(&self) -> bool {
        self.unchanged().next().is_some()
    }

    /// Whether it is a row that a snapshot has read beside the stream, and that has no place in it.
    pub fn is_incremental_snapshot(&self) -> bool {
        self.op == Op::Snapshot && self.source.position.is_none()
    }

    /// Whether the table lists all of the source's columns. A tombstone describes only the key, and a truncate perhaps
    /// not even that.
    pub fn lists_all_columns(&self) -> bool {
        self.after.is_some() || self.before.is_some() || self.table.columns.len() > self.key.len()
    }

    /// A row of which only the key is known, and the rest is [`Value::Unchanged`].
    pub fn key_as_row(&self) -> Row {
        let value = |index| self.table.key.iter().zip(&self.key).find(|(part, _)| **part == index);
        (0..self.table.columns.len()).map(|index| value(index).map_or(Value::Unchanged, |(_, it)| it.clone())).collect()
    }

    /// Bytes that are equal for two changes of one table exactly when their keys are. Empty without a key.
    pub fn key_identity(&self) -> Vec<u8> {
        identity(&self.key)
    }

    /// Stands for [`key_identity`](Self::key_identity) in a hash table, without copying the key.
    pub fn row_key(&self) -> RowKey<'_> {
        RowKey(&self.key)
    }

    /// The bytes that this change takes in memory, without the table that it shares.
    pub fn size(&self) -> usize {
        let values = self.key.iter().chain(self.before.iter().flatten()).chain(self.after.iter().flatten());
        size_of::<Self>() + values.map(Value::size).sum::<usize>() + self.envelope.as_ref().map_or(0, Bytes::len)
    }
}

/// A change's key, which equals another exactly when their identities do.
#[derive(Clone, Copy, Debug)]
pub struct RowKey<'a>(&'a [Value]);

impl Hash for RowKey<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.iter().for_each(|value| value.visit_identity(&mut |_, bytes| hasher.write(bytes)));
    }
}

impl PartialEq for RowKey<'_> {
    fn eq(&self, other: &Self) -> bool {
        match (self.0, other.0) {
            ([Value::Int(own)], [Value::Int(other)]) => own == other,
            ([Value::Text(own)], [Value::Text(other)]) => own == other,
            (own, other) => identity(own) == identity(other),
        }
    }
}

impl Eq for RowKey<'_> {}

fn identity(key: &[Value]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(32);
    key.iter().for_each(|value| value.write_identity(&mut bytes));
    bytes
}
