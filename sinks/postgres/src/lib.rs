//! The PostgreSQL replica sink of deltafan.
//!
//! A batch takes one transaction.
//!
//! | module | job |
//! |---|---|
//! | `replica` | Runs that transaction, and those of a replay and a rewind. |
//! | `schema` | Maps each shape (one version of a source table's columns) onto its target, which it may alter. |
//! | `render` | Turns values into text that the target's columns hold exactly. |
//! | `write` | Reduces the changes to one for each key, or makes a version of each, and writes them with set-based SQL. |
//! | `metadata` | Keeps the checkpoints and the notes of dead letters beside the rows, in the `deltafan` schema. |
//! | `source_tables` | Notices partitions, renames and dropped columns at the source. |
//! | [`verify`] | Compares the replica with its source. |
//! | [`definitions`] | Gives the replica the source's own types, tables, indexes and constraints. |
//! | [`sweep`] | Removes the rows that a backfill did not find at the source. |
//! | [`promote`] | Hands the replica over to an application. |
//!
//! This crate is a part of `deltafan` and is not a public API. Any release may change it.

mod check;
mod check_values;
mod classify;
mod code;
mod config;
mod connection;
pub mod definitions;
mod metadata;
mod names;
pub mod promote;
mod remaining_uses;
mod render;
mod replica;
mod schema;
mod sink;
mod source_tables;
pub mod sweep;
pub mod verify;
mod warnings;
mod write;

pub use config::{Config, Deletes, Mode, SchemaChanges, TargetTable, TimeRounding, Truncates};
pub use sink::PostgresSink;
