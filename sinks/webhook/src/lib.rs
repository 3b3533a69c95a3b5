//! The webhook sink of deltafan: one POST for each change, signed by the Standard Webhooks specification.
//!
//! This crate is a part of `deltafan`. Only what that crate re-exports is a stable interface.

mod answer;
mod classify;
mod client;
mod config;
mod endpoint;
mod oauth2;
mod signature;
mod sink;

pub use classify::request_failure;
pub use client::{Timeouts, http_client};
pub use config::{ClientAuth, Config, OAuth2, Verdict};
pub use sink::WebhookSink;
