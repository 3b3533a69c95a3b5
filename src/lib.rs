//! Delivers Debezium changes from Kafka to PostgreSQL replicas, RabbitMQ and webhooks.
//!
//! Data goes one way, `kafka → debezium → delivery → sink`, and outcomes come back as offsets.

mod cli;
mod config;
mod dead_letter;
mod debezium;
mod delivery;
mod kafka;
mod logging;
mod message;
mod pattern;
mod pipeline;
mod record;
mod rewind;
mod selection;

pub use crate::cli::main;
