//! The one HTTP client of deltafan: TLS, proxy, timeouts and OAuth2.
//!
//! This crate is a part of `deltafan` and is not a public API. Any release may change it.

mod classify;
mod client;
mod oauth2;
mod response;

pub use classify::{PROXY_LOGIN_FIX, request_failure};
pub use client::{Timeouts, http_client, origin, parse_url};
pub use oauth2::{ClientAuth, OAuth2, Token, TokenCache};
pub use response::{BoundedResponse, read_body};
