//! Tests that start at a real source, with a real Debezium.

mod differential;
mod first_run;
mod payments;
mod pgbench;
mod types;
mod verify;
