//! Tests that start at a real source, with a real Debezium.

mod differential;
mod first_run;
mod mysql;
mod payments;
mod pgbench;
mod privacy;
mod receivers_guide;
mod replica;
mod setups;
mod source_tables;
mod types;
mod verify;

/// Held by a test whose source writes at a fixed rate. Two at once outrun a debug build on two cores, and each then
/// falls further behind for as long as it runs.
static STEADY_LOAD: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
