//! Made-up changes for tests.

use std::sync::Arc;

use deltafan_core::{Change, Column, Kind, Offset, Op, Origin, Partition, Position, Source, Table, TableId};
use deltafan_core::{Decimal, Timestamp, Value};

/// An insert into `public.payments`, whose key is its first `key` columns.
pub fn insert(key: usize, cells: &[(&str, Value)]) -> Change {
    let table = Table {
        source_name: "dbserver1".into(),
        id: TableId { database: "shop".into(), schema: "public".into(), name: "payments".into() },
        columns: cells.iter().map(|(name, _)| Column::new(*name, Kind::Int64)).collect(),
        key: (0..key).collect(),
        binary_mode: Default::default(),
    };
    let row: Vec<_> = cells.iter().map(|(_, value)| value.clone()).collect();
    let position = Some(Position::Wal { lsn: 7, previous_commit: None });
    Change {
        op: Op::Insert,
        table: Arc::new(table),
        key: row[..key].to_vec(),
        before: None,
        after: Some(row),
        rekeyed: false,
        envelope: None,
        source: Source { committed_at: Timestamp::EPOCH, transaction_id: None, position },
        origin: Origin { partition: Partition { topic: "payments".into(), number: 0 }, offset: Offset(0) },
    }
}

pub fn decimal(text: &str) -> Value {
    Value::Decimal(Decimal::parse(text).unwrap())
}
