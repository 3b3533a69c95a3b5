//! The webhook sink of deltafan: a request for each message or batch, signed by the Standard Webhooks specification.
//!
//! This crate is a part of `deltafan` and is not a public API. Any release may change it.

mod batch;
mod classify;
mod config;
mod endpoint;
mod request;
mod signature;
mod sink;

pub use config::{Config, StatusClass};
pub use sink::WebhookSink;
