//! A change as a handler gets it.

use std::fmt;

use deltafan_core::{Message, Op};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::HandlerError;
use crate::field_names::field_names;

/// One change to one row, after the sink's rules.
///
/// Rows are read into any type that implements serde's `Deserialize`, from the JSON that a webhook would get: decimals
/// are exact strings, dates and times are ISO 8601, and bytes are base64. Its `Debug` shows no values.
#[derive(Clone)]
pub struct Change {
    table: String,
    message: Message,
}

#[derive(Deserialize)]
struct Document<'a> {
    #[serde(borrow)]
    data: Rows<'a>,
}

#[derive(Deserialize)]
struct Rows<'a> {
    #[serde(borrow)]
    key: &'a RawValue,
    before: &'a RawValue,
    after: &'a RawValue,
}

impl Change {
    pub(super) fn new(message: Message) -> Self {
        Self { table: message.change.table.id.to_string(), message }
    }

    pub(super) fn op(&self) -> Op {
        self.message.change.op
    }

    /// The same whenever this change comes again, and never that of another.
    pub fn id(&self) -> &str {
        &self.message.id
    }

    /// The source table, as `schema.table`.
    pub fn table(&self) -> &str {
        &self.table
    }

    /// Whether the row was read by a snapshot, and not inserted just now.
    pub fn is_snapshot(&self) -> bool {
        self.op() == Op::Snapshot
    }

    /// Whether this is a replayed dead letter, which may be older than changes of its row that you have had.
    pub fn is_replay(&self) -> bool {
        self.message.replay
    }

    /// The key's columns. Ask for an `Option` if the table may have no key.
    ///
    /// # Errors
    ///
    /// The change is [rejected](HandlerError::rejected) if they do not fit `T`.
    pub fn key<T: DeserializeOwned>(&self) -> Result<T, HandlerError> {
        self.read("key", |rows| rows.key)
    }

    /// The old row of an update or a delete, if the source logged it.
    ///
    /// # Errors
    ///
    /// The change is [rejected](HandlerError::rejected) if the row does not fit `T`.
    pub fn before<T: DeserializeOwned>(&self) -> Result<Option<T>, HandlerError> {
        self.read("old row", |rows| rows.before)
    }

    /// The new row of a change that was created or updated, without its [`unchanged`](Self::unchanged) columns.
    ///
    /// # Errors
    ///
    /// The change is [rejected](HandlerError::rejected) if the row does not fit `T`. So it is if `T` is a struct with
    /// a field for an unchanged column, which an `Option` would take for NULL. Read such rows into a map, or into a
    /// struct without that field. The fields of a `#[serde(flatten)]` struct cannot be checked.
    pub fn after<T: DeserializeOwned>(&self) -> Result<T, HandlerError> {
        match self.unchanged().find(|column| field_names::<T>().contains(column)) {
            Some(column) => Err(HandlerError::unchanged(self.table(), column)),
            None => self.read("new row", |rows| rows.after),
        }
    }

    /// The columns with large values that the change did not touch, and that Debezium therefore left out.
    pub fn unchanged(&self) -> impl Iterator<Item = &str> {
        self.message.change.unchanged().map(|column| column.name.as_str())
    }

    /// The whole message as JSON, which also has the commit time, the transaction and the position.
    pub fn json(&self) -> &[u8] {
        &self.message.body
    }

    fn read<T: DeserializeOwned>(&self, part: &str, pick: fn(Rows<'_>) -> &RawValue) -> Result<T, HandlerError> {
        serde_json::from_slice(self.json())
            .and_then(|document: Document<'_>| serde_json::from_str(pick(document.data).get()))
            .map_err(|error| HandlerError::wrong_type(self.table(), part, std::any::type_name::<T>(), &error))
    }
}

impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut change = f.debug_struct("Change");
        change.field("id", &self.id()).field("table", &self.table).field("op", &self.op()).finish_non_exhaustive()
    }
}
