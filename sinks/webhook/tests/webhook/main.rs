//! The webhook sink against real HTTP servers on loopback.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod check;
mod config;
mod contract;
mod oauth2;
mod requests;
mod responses;
mod support;
mod tls;
