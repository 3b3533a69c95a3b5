//! From a record's bytes to a [`Change`].
//!
//! The `opener` splits a record into its schema and its payload (`frame`, `avro`), and the `decoder` finds the `event`
//! in it. Each distinct schema is compiled once into a codec for each column (`schema`, `layout`, `codec`); where there
//! is none, the layout is `inferred`. The `rows` are then read through those codecs without being copied first
//! (`datum`).
//!
//! This crate is a part of `deltafan`, and not a public API: anything in it may change in any release.

#![allow(missing_docs, reason = "not a public API; an item has a comment where its name does not say enough")]

mod avro;
mod budget;
mod calendar;
mod cloud_event;
mod codec;
mod database;
mod datum;
mod decoder;
mod doubts;
mod error;
mod event;
mod familiar;
mod flattened;
mod frame;
mod guide;
mod inferred;
mod iso;
mod json;
mod key_columns;
mod layout;
mod number;
mod opener;
mod overflow;
mod padding;
mod placeholder;
mod ports;
mod rows;
mod scanner;
mod schema;
mod schema_change;
mod settings;
mod source;
mod spatial;
mod stamp;
mod stop;
mod table_name;
mod tables;
#[cfg(test)]
mod tests;
mod time_unit;

use deltafan_core::Change;

pub use self::avro::unwrap_unions;
pub use self::decoder::Decoder;
pub use self::flattened::added_fields;
pub use self::ports::{Redaction, Registered, SchemaRegistry, TargetTypes};
pub use self::settings::{Format, Settings};
pub use self::stamp::{ChangeOrder, TableName, TransactionChange, TransactionEnd, TransactionId, TransactionMetadata};
pub use self::stop::{LookupResult, Undecoded};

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
    /// From `pg_logical_emit_message`.
    LogicalMessage,
}
