//! The PostgreSQL replica sink of deltafan.
//!
//! A batch takes one transaction. `schema` maps each shape of a source table onto its target, and alters the target
//! if need be. `render` turns values into text that the target's columns hold exactly. `write` reduces the changes per
//! key and writes them with set-based SQL. `metadata` keeps the checkpoints and the notes of dead letters beside the rows.
//! `source_tables` notices partitions, renames and lost columns at the source. [`verify`] compares the replica with its source.
//!
//! This crate is a part of `deltafan` and is not a public API. Any release may change it.

mod check;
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
