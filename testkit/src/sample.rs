//! Made-up changes and messages.

use std::sync::Arc;

use deltafan_core::{
    Change, Column, Decimal, Encoder, Kind, Message, Offset, Op, Partition, Position, Source, Table, TableId,
    Timestamp, Value,
};

/// An insert into `public.payments`, whose key is its first `key` columns.
pub fn insert(key: usize, cells: &[(&str, Value)]) -> Change {
    let table = Table {
        source_name: "dbserver1".into(),
        id: TableId { database: "shop".into(), schema: "public".into(), name: "payments".into() },
        columns: cells.iter().map(|(name, _)| Column::new(*name, Kind::Int64)).collect(),
        key: (0..key).collect(),
        ..Table::default()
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
        trace: None,
        source: Source { committed_at: Timestamp::EPOCH, transaction_id: None, position },
        origin: Partition::new("payments", 0).at(Offset(0)),
    }
}

/// A message with this body, about the insert of the row `id` into `public.<table>`.
pub fn message(table: &str, id: i64, body: String) -> Message {
    let mut change = insert(1, &[("id", Value::Int(id))]);
    Arc::make_mut(&mut change.table).id.name = table.into();
    Message { body: body.into(), ..Encoder::default().encode(Arc::new(change), false).unwrap() }
}

/// The number that the text spells.
pub fn decimal(text: &str) -> Value {
    Value::Decimal(Decimal::parse(text).unwrap())
}
