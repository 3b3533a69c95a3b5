//! The PostgreSQL replica sink of deltafan.
//!
//! A batch takes one transaction.
//!
//! | module | job |
//! |---|---|
//! | `replica` | Runs that transaction, and those of a replay and a rewind. |
//! | `schema` | Maps each shape (one version of a source table's columns) onto its target, which it may alter. |
//! | `render` | Turns values into text that the target's columns hold exactly. |
//! | `write` | Reduces the changes to one for each key, and writes them with set-based SQL. |
//! | `metadata` | Keeps the checkpoints and the notes of dead letters beside the rows, in the `deltafan` schema. |
//! | `source_tables` | Notices partitions, renames and dropped columns at the source. |
//! | [`verify`] | Compares the replica with its source. |
//!
//! This crate is a part of `deltafan` and is not a public API. Any release may change it.

mod check;
mod check_values;
mod classify;
mod code;
mod config;
mod connection;
mod metadata;
mod names;
mod remaining_uses;
mod render;
mod replica;
mod schema;
mod sink;
mod source_tables;
pub mod verify;
mod warnings;
mod write;

pub use config::{Config, Deletes, SchemaChanges, TargetTable, TimeRounding, Truncates};
pub use sink::PostgresSink;
