//! The identity of a change.

use std::fmt;

use sha2::{Digest, Sha256};

use crate::{Change, Op, Position, Table, outbox};

/// Names one change, however often it is delivered. It prints as 32 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ChangeId([u8; 16]);

impl Change {
    /// The id by which a receiver recognises this change after a retry, a restart, a replay or Debezium's re-send.
    ///
    /// Receivers store ids, so what goes into one must never change. It is taken after a sink's masks, since a hash
    /// over a clear key could be undone by trying every key.
    pub fn id(&self) -> ChangeId {
        let mut hash = Sha256::new();
        let mut field = |bytes: &[u8]| {
            hash.update((bytes.len() as u64).to_be_bytes());
            hash.update(bytes);
        };
        let (table, source) = (&self.table, &self.source);
        for name in [&table.source_name, &table.id.database, &table.id.schema, &table.id.name] {
            field(name.as_bytes());
        }
        field(self.op.as_str().as_bytes());
        field(&source.committed_at.unix_micros().div_euclid(1_000).to_be_bytes());
        field(&self.key_identity());
        let is_placed = |position: &&Position| !matches!(position, Position::Binlog { offset: 0, .. });
        let position = source.position.as_ref().filter(|position| self.op == Op::Snapshot || is_placed(position));
        if let Some(position) = position {
            field(position.own().map(u64::to_be_bytes).as_flattened());
        }
        // Two changes must never share an id, even at the price of not recognising a re-send.
        let shares_position =
            self.op == Op::Snapshot || (self.op == Op::Insert && matches!(position, Some(Position::Wal { .. })));
        let names_its_row = !self.key.is_empty()
            && table.key.last() != Some(&Table::HIDDEN_KEY)
            && !(table.key_may_repeat && shares_position);
        if position.is_none() || (!names_its_row && self.op != Op::Truncate) {
            field(self.origin.partition.topic.as_bytes());
            field(&self.origin.partition.number.to_be_bytes());
            field(&self.origin.offset.0.to_be_bytes());
        } else if let Some(Position::Binlog { repeat: repeat @ 1.., .. }) = position {
            field(&repeat.to_be_bytes());
        }
        let mut id = [0; 16];
        id.copy_from_slice(&hash.finalize()[..16]);
        ChangeId(id)
    }

    /// The id of the message that carries it alone. An outbox event has the application's own.
    pub fn message_id(&self) -> String {
        outbox::text(self, outbox::ID).map_or_else(|| self.id().to_string(), String::from)
    }
}

impl fmt::Display for ChangeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}
