//! The webhook sink of deltafan: one POST for each change, signed by the Standard Webhooks specification.
//!
//! This crate is a part of `deltafan` and is not a public API. Any release may change it.

mod classify;
mod config;
mod endpoint;
mod signature;
mod sink;

pub use config::{Config, StatusClass};
pub use sink::WebhookSink;
