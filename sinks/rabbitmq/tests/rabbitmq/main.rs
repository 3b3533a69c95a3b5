//! The RabbitMQ sink against real brokers: the one at `AMQP_URL`, and private nodes for what would disturb it.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod config;
mod contract;
mod limits;
mod message_loss;
mod outages;
mod publishing;
mod support;
mod tls;
mod topology;
