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
