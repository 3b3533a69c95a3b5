use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use deltafan_core::{Change, Column, Kind, Offset, Op, Partition, Position, Table, TableId, Timestamp, Value};

pub const NULL: Value = Value::Null;
pub const UNCHANGED: Value = Value::Unchanged;

pub fn int(number: i64) -> Value {
    Value::Int(number)
}

pub fn text(text: &str) -> Value {
    Value::text(text)
}

/// One shape of a source table, which makes changes. They get their offsets from a `Pipeline`.
#[derive(Clone)]
pub struct TestTable(pub Arc<Table>);

impl TestTable {
    /// The first `key_length` columns are the key. A name without a schema is in `public`.
    pub fn new(name: &str, key_length: usize, columns: &[(&str, Kind)]) -> Self {
        let (schema, name) = name.split_once('.').unwrap_or(("public", name));
        Self(Arc::new(Table {
            source_name: "db1".into(),
            id: TableId { database: "shop".into(), schema: schema.into(), name: name.into() },
            columns: columns.iter().map(|(name, kind)| Column::new(*name, kind.clone())).collect(),
            key: (0..key_length).collect(),
            ..Table::default()
        }))
    }

    /// A table `(id integer PRIMARY KEY, v text)`.
    pub fn simple(name: &str) -> Self {
        Self::new(name, 1, &[("id", Kind::Int32), ("v", Kind::Text)])
    }

    pub fn with(mut self, change: impl FnOnce(&mut Table)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    pub fn insert(&self, row: impl Into<Vec<Value>>) -> Change {
        self.change(Op::Insert, None, Some(row.into()))
    }

    /// A row of the initial snapshot.
    pub fn read(&self, row: impl Into<Vec<Value>>) -> Change {
        let mut change = self.change(Op::Snapshot, None, Some(row.into()));
        change.source.position = Some(Position::WalSnapshot { lsn: 1 });
        change
    }

    pub fn update(&self, row: impl Into<Vec<Value>>) -> Change {
        self.change(Op::Update, None, Some(row.into()))
    }

    pub fn delete(&self, key: impl Into<Vec<Value>>) -> Change {
        Change { key: key.into(), ..self.change(Op::Delete, None, None) }
    }

    pub fn truncate(&self) -> Change {
        self.clone().with(|table| table.key.clear()).change(Op::Truncate, None, None)
    }

    /// The delete and the insert of a key change.
    pub fn rekey(&self, old_key: impl Into<Vec<Value>>, row: impl Into<Vec<Value>>) -> [Change; 2] {
        let delete = Change { rekeyed: true, ..self.delete(old_key) };
        let insert = Change { rekeyed: true, source: delete.source.clone(), ..self.insert(row) };
        [delete, insert]
    }

    pub fn change(&self, op: Op, before: Option<Vec<Value>>, after: Option<Vec<Value>>) -> Change {
        static LSN: AtomicU64 = AtomicU64::new(1);
        let position = Position::Wal { lsn: LSN.fetch_add(1, Ordering::Relaxed), previous_commit: None };
        Change {
            op,
            table: Arc::clone(&self.0),
            key: after.iter().flatten().take(self.0.key.len()).cloned().collect(),
            before,
            after,
            rekeyed: false,
            envelope: None,
            trace: None,
            source: deltafan_core::Source {
                committed_at: Timestamp::EPOCH,
                transaction_id: None,
                position: Some(position),
            },
            origin: Partition::new("changes", 0).at(Offset(0)),
        }
    }
}
