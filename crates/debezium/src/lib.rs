//! From a record's bytes to a [`Change`].
//!
//! The [`Decoder`] takes a record through four steps, each in its own folder:
//!
//! 1. `wire` splits the key and the value into a schema and a JSON payload. They may be JSON, a CloudEvent, or
//!    in a schema registry's format. A key may also be text.
//! 2. `event` finds the operation, the table, the position and the rows, in an envelope or in a flattened row.
//!    An outbox event has no row of the source's, and is complete after this step.
//! 3. `schema` gives the rows a layout, with a codec for each column. Each distinct schema is compiled once. A record
//!    without one takes its types from the replica's columns, or stays untyped.
//! 4. `value` has those codecs. `event::rows` runs them over the key and the rows, which completes the change.
//!
//! All four borrow from the record's text through `json`, which never builds a tree of values.
//!
//! The crate does no I/O. When it needs a registry's schema or a replica's types, it returns a `lookup` that runs on
//! one of the `ports`, and the record is decoded again with the result. `error` says why a record cannot be decoded.
//!
//! `settings` has the connector's options that bear on decoding, and `database` the sources whose connectors differ.
//! `envelope_output` goes the other way: it writes a change as Debezium's envelope, under a sink's rules.
//! `incremental_snapshot` has the records by which a snapshot is asked for and followed.
//!
//! This crate is a part of `deltafan`, and not a public API: anything in it may change in any release.

#![allow(missing_docs, reason = "not a public API; an item has a comment where its name does not say enough")]

mod database;
mod decoder;
mod detected;
mod envelope_output;
mod error;
mod event;
pub mod incremental_snapshot;
mod json;
mod lookup;
mod ports;
mod predicate;
mod schema;
mod settings;
#[cfg(test)]
mod tests;
mod value;
mod wire;

use deltafan_core::Change;

pub use self::decoder::Decoder;
pub use self::detected::Detected;
pub use self::event::flattened::added_fields;
pub use self::event::outbox::OutboxRouter;
pub use self::event::transaction_metadata::{
    ChangeOrder, TableName, TransactionChange, TransactionEnd, TransactionId, TransactionMetadata,
};
pub use self::lookup::{LookupResult, Undecoded};
pub use self::ports::{Redaction, Registered, SchemaRegistry, TargetTypes};
pub use self::settings::{Format, Settings};
pub use self::wire::avro::unwrap_unions;
pub use self::wire::key::KeyField;
pub use self::wire::schema_id::{ApicurioIds, SchemaId};

/// Changes with each start of the connector. Older versions lack it.
pub const RUN_ID_HEADER: &str = "__debezium.context.runId";
/// Marks the delete of a key change.
const NEW_KEY_HEADER: &str = "__debezium.newkey";
/// Marks its insert.
const OLD_KEY_HEADER: &str = "__debezium.oldkey";

/// Debezium puts `_` for each UTF-16 unit that Kafka does not allow in a topic's name.
pub fn topic_name(wanted: &str) -> String {
    let allowed = |unit| u8::try_from(unit).ok().filter(|byte| byte.is_ascii_alphanumeric() || b".-".contains(byte));
    wanted.encode_utf16().map(|unit| allowed(unit).map_or('_', char::from)).collect()
}

/// What a record holds.
#[derive(Debug, PartialEq)]
#[expect(
    clippy::large_enum_variant,
    reason = "nearly every record is a change, and a box would cost each an allocation"
)]
pub enum Decoded {
    Change(Change),
    Skip(Skip),
}

/// The records that Debezium writes besides changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skip {
    Tombstone,
    Heartbeat,
    SchemaChange,
    Transaction,
    /// From `pg_logical_emit_message`, or a watermark of TiCDC's.
    LogicalMessage,
    /// Only a replica passes over these.
    OutboxEvent,
}
