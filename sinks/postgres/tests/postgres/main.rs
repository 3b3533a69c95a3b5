//! Drives the sink against the server at `POSTGRES_URL`, each test in a database of its own.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod aliases;
mod batching;
mod bulk;
mod checkpoints;
mod connections;
mod dead_letters;
mod definitions;
mod history;
mod inheritance;
mod key_overlaps;
mod keys;
mod names;
mod options;
mod partitions;
mod privileges;
mod refusals;
mod renames;
mod rewinds;
mod schema;
mod shared_statements;
mod support;
mod tls;
mod toast;
mod types;
mod unsent_columns;
mod upgrade;
mod version_18;
