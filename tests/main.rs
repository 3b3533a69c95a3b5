//! Tests of the built `deltafan` binary, grouped by what they need. `scripts/test` starts the services and runs them;
//! a plain `cargo test` lists those that need a service as ignored.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod any_broker;
mod offline;
mod real_debezium;
mod real_kafka;
mod support;
