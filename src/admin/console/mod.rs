//! The web console: a page and its assets, compiled into the binary as they are written.
//!
//! They hold no data and need no token. All that the page shows comes from the API, by relative URLs.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

const HTML: &str = "text/html; charset=utf-8";

/// Serves the page at `/`.
pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    Router::new().route("/", get(async || ([(CONTENT_TYPE, HTML)], include_str!("index.html"))))
}
