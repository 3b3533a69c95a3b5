//! Tests that start at a real source, with a real Debezium.

mod differential;
mod payments;
mod types;
mod verify;
