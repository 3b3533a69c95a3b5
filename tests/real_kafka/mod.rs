//! Tests that need what only Kafka itself has.

mod admin;
mod bad_rows;
mod binlog;
mod check;
mod conflicts;
mod console;
mod continuity;
mod dead_letters;
mod formats;
mod library;
mod limits;
mod log_topic;
mod privacy;
mod processes;
mod recovery;
mod retries;
mod rewind;
mod security;
mod selection;
mod setups;
mod status;
mod tail;
mod topics;
mod transactions;
mod upgrade;
mod webhook_receiver;
