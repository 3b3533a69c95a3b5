//! What `provide.transaction.metadata` adds: a block in each change, and a topic of BEGIN and END records.

use compact_str::{CompactString, format_compact};
use deltafan_core::{Op, Position};

use super::envelope::Event;
use crate::error::DecodeError;
use crate::json::datum::{Datum, Fields};

/// The part of a transaction's id that all its records share.
pub type TransactionId = CompactString;
/// `schema.table`, as an END names it.
pub type TableName = CompactString;

/// A record's part in a transaction of the source.
#[derive(Clone, Debug, PartialEq)]
pub enum TransactionMetadata {
    Begin(TransactionId),
    Change(TransactionChange),
    End(TransactionEnd),
}

/// A change. A connector that restarts inside the transaction may count from 1 again.
#[derive(Clone, Debug, PartialEq)]
pub struct TransactionChange {
    pub transaction: TransactionId,
    pub table: TableName,
    /// Counts the transaction's changes to this table, from 1.
    pub number: u64,
    pub order: ChangeOrder,
    pub committed_us: i64,
    /// PostgreSQL's LSN of the commit before its own.
    pub previous_commit: Option<u64>,
}

/// Sorts a transaction's changes as the source made them, however they were counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChangeOrder {
    /// `total_order` again, for a binary log alone: its positions may wrap or repeat within a transaction.
    pub binlog_order: Option<u64>,
    pub position: [u64; 3],
    /// The halves of a key change share a position, and the delete comes first.
    pub is_no_delete: bool,
    pub total_order: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TransactionEnd {
    pub transaction: TransactionId,
    /// PostgreSQL's LSN of the commit.
    pub commit: Option<u64>,
    /// The commit's time, in milliseconds.
    pub committed_ms: i64,
    /// How many changes each table had.
    pub counts: Vec<(TableName, u64)>,
}

impl TransactionMetadata {
    pub(crate) fn of_change(envelope: &Fields<'_>, event: &Event<'_>) -> Result<Option<Self>, DecodeError> {
        if envelope.get("transaction").is_null() {
            return Ok(None);
        }
        let change = |block: &Datum<'_>| {
            let block = block.fields()?;
            let total_order = block.read("total_order", Datum::int)?;
            let is_binlog = matches!(event.source.position, Some(Position::Binlog { .. }));
            Ok(Self::Change(TransactionChange {
                transaction: split(block.read("id", Datum::text)?).0,
                table: format_compact!("{}.{}", event.names.schema, event.names.table),
                number: block.read("data_collection_order", Datum::int)?,
                committed_us: event.source.committed_at.unix_micros(),
                previous_commit: match event.source.position {
                    Some(Position::Wal { previous_commit, .. }) => previous_commit,
                    _ => None,
                },
                order: ChangeOrder {
                    binlog_order: is_binlog.then_some(total_order),
                    position: event.source.position.as_ref().map(Position::own).unwrap_or_default(),
                    is_no_delete: event.source.position.is_some() && event.op != Op::Delete,
                    total_order,
                },
            }))
        };
        envelope.read("transaction", change).map(Some)
    }

    pub(crate) fn of_boundary(value: &Fields<'_>) -> Result<Self, DecodeError> {
        let (transaction, commit) = split(value.read("id", Datum::text)?);
        if value.read("status", Datum::text)? == "BEGIN" {
            return Ok(Self::Begin(transaction));
        }
        let count = |item: &Datum<'_>| {
            let item = item.fields()?;
            Ok((item.read("data_collection", Datum::text)?.into(), item.read("event_count", Datum::int)?))
        };
        let counts = value.read("data_collections", |list| match list {
            Datum::Null => Ok(Vec::new()),
            list => list.items()?.iter().map(count).collect(),
        })?;
        // Connectors before 1.9 give no time.
        let committed_ms = value.get("ts_ms").int().unwrap_or(0);
        Ok(Self::End(TransactionEnd { transaction, commit, committed_ms, counts }))
    }
}

/// PostgreSQL's id is `txId:lsn`, with another LSN in each record. MySQL's has a colon too, and is the same in all.
fn split(id: &str) -> (TransactionId, Option<u64>) {
    let parts = id.split_once(':').filter(|(number, _)| number.parse::<u64>().is_ok());
    parts.map_or((id.into(), None), |(number, lsn)| (number.into(), lsn.parse().ok()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_postgresqls_id_loses_its_second_part() {
        assert_eq!(split("6575:2269800824"), ("6575".into(), Some(2_269_800_824)));
        for id in ["6575", "3e11fa47-71ca-11e1-9e33-c80aa9429562:23", "file=binlog.000003,pos=1207"] {
            assert_eq!(split(id), (id.into(), None));
        }
    }
}
