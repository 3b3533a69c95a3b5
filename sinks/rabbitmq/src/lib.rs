//! The RabbitMQ sink of deltafan: persistent messages to one exchange, with pipelined publisher confirms.
//!
//! This crate is a part of `deltafan` and is not a public API. Any release may change it.

mod amqp_message;
mod broker;
mod classify;
mod config;
mod flow_control;
mod publisher;
mod queue_arguments;
mod server_version;
mod shape;
mod sink;
mod tls;
mod topology;
mod unroutable;

pub use config::{Argument, Config, OnUnroutable, Queue, QueueType};
pub use sink::RabbitSink;
