//! Tests that need what only Kafka itself has.

mod admin;
mod check;
mod conflicts;
mod console;
mod dead_letters;
mod formats;
mod library;
mod limits;
mod log_topic;
mod processes;
mod recovery;
mod retries;
mod rewind;
mod security;
mod selection;
mod status;
mod tail;
mod topics;
mod transactions;
mod webhook_receiver;
