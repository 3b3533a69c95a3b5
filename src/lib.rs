//! Delivers Debezium changes from Kafka to PostgreSQL replicas, RabbitMQ and webhooks.
//!
//! As a library, it also delivers them to your own code. Implement [`Handler`], register it with an [`App`] under the
//! name of a sink of `type = "handler"`, and it gets the decoding, rules, order, retries and dead letters of any sink.
//!
//! ```no_run
#![doc = include_str!("../examples/handler.rs")]
//! ```

mod admin;
mod app;
mod backfill;
mod cli;
mod config;
mod connector;
mod factory;
mod field_names;
mod handler;
mod kafka_login;
mod lag;
mod logging;
mod registry;
mod rewind;
mod schema_registry;
mod search_scope;
mod sink_group;
mod supervisor;
mod trace;
mod verify;

pub use crate::app::{App, Error};
pub use crate::handler::{Change, Handler, HandlerError};
