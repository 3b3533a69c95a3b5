//! The web console: a page and its assets, compiled into the binary as they are written.
//!
//! They hold no data and need no token. All that the page shows comes from the API, by relative URLs.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

const HTML: &str = "text/html; charset=utf-8";
const CSS: &str = "text/css; charset=utf-8";
const JAVASCRIPT: &str = "text/javascript; charset=utf-8";
const SVG: &str = "image/svg+xml";

struct Asset {
    path: &'static str,
    media_type: &'static str,
    text: &'static str,
}

/// The file of that name beside this one, served under `/console/`.
macro_rules! asset {
    ($file:literal, $media_type:expr) => {
        Asset { path: concat!("/console/", $file), media_type: $media_type, text: include_str!($file) }
    };
}

const ASSETS: &[Asset] = &[
    Asset { path: "/", media_type: HTML, text: include_str!("index.html") },
    asset!("icon.svg", SVG),
    asset!("css/base.css", CSS),
    asset!("css/charts.css", CSS),
    asset!("css/flow.css", CSS),
    asset!("css/letters.css", CSS),
    asset!("css/page.css", CSS),
    asset!("js/api.js", JAVASCRIPT),
    asset!("js/charts/chart.js", JAVASCRIPT),
    asset!("js/charts/history.js", JAVASCRIPT),
    asset!("js/charts/panel.js", JAVASCRIPT),
    asset!("js/dialog.js", JAVASCRIPT),
    asset!("js/dom.js", JAVASCRIPT),
    asset!("js/flow/panel.js", JAVASCRIPT),
    asset!("js/flow/sink.js", JAVASCRIPT),
    asset!("js/flow/state.js", JAVASCRIPT),
    asset!("js/flow/wires.js", JAVASCRIPT),
    asset!("js/format.js", JAVASCRIPT),
    asset!("js/letters/cause.js", JAVASCRIPT),
    asset!("js/letters/change.js", JAVASCRIPT),
    asset!("js/letters/json.js", JAVASCRIPT),
    asset!("js/letters/letter.js", JAVASCRIPT),
    asset!("js/letters/panel.js", JAVASCRIPT),
    asset!("js/letters/replay.js", JAVASCRIPT),
    asset!("js/letters/resolve.js", JAVASCRIPT),
    asset!("js/letters/resolved.js", JAVASCRIPT),
    asset!("js/main.js", JAVASCRIPT),
    asset!("js/problem.js", JAVASCRIPT),
    asset!("js/summary.js", JAVASCRIPT),
    asset!("js/text.js", JAVASCRIPT),
    asset!("js/token.js", JAVASCRIPT),
    asset!("js/trace.js", JAVASCRIPT),
];

/// Serves the page at `/`, and its assets under `/console/`.
pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    ASSETS.iter().fold(Router::new(), |router, asset| {
        router.route(asset.path, get(async || ([(CONTENT_TYPE, asset.media_type)], asset.text)))
    })
}
