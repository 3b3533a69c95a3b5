//! The PostgreSQL replica sink of deltafan.
//!
//! A batch takes one transaction. `schema` maps each shape of a source table onto its target, and alters the target
//! if need be. `render` turns values into text that the target's columns hold exactly. `write` folds the changes per
//! key and writes them set-wise. `ledger` keeps the checkpoints and the notes of dead letters beside the rows.
//! `source_tables` notices partitions, renames and lost columns at the source. [`verify`] compares the replica with its source.
//!
//! This crate is a part of `deltafan` and is not a public API. Any release may change it.

mod check;
mod classify;
mod code;
mod config;
mod connection;
mod countdown;
mod ledger;
mod names;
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
