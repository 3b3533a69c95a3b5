//! The admin listener: health checks, metrics, a JSON API and the console.
//!
//! What the workers know is read from their monitors. What only Kafka knows, the lag and the open letters, comes from
//! a `cached_query`, which runs only while somebody wants it.

mod access;
mod api_error;
mod cached_query;
mod console;
mod letters;
mod metrics;
mod queries;
mod replay_report;
mod resolve;
mod server;
mod sinks;
mod skip;
pub mod status;
mod trace;

use std::sync::Arc;

use axum::Router;
use axum::extract::State as Shared;
use axum::http::StatusCode;
use axum::middleware::map_response;
use axum::routing::{get, post};
use deltafan_core::Failure;
use deltafan_engine::dead_letter::OpenLetters;
use deltafan_engine::delivery::State;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::info;

use self::api_error::ApiError;
use self::cached_query::CachedQuery;
use self::queries::{LagQuery, Lags, LetterQuery};
use self::replay_report::ReplayReport;
use crate::supervisor::Supervisor;

/// Who is recorded for a request that names nobody.
const ANONYMOUS: &str = "the admin listener";

/// What the routes share.
struct Admin {
    name: String,
    supervisor: Arc<Supervisor>,
    stop: CancellationToken,
    lags: CachedQuery<Arc<Lags>>,
    letters: CachedQuery<OpenLetters>,
    /// Two replays at once would send the same letters twice.
    resolving: Arc<Semaphore>,
    replay: watch::Sender<Option<ReplayReport>>,
    /// A search may read whole topics, on the threads that the sinks need too.
    searching: Semaphore,
}

/// It serves until it is dropped.
pub struct Listener {
    _open: DropGuard,
}

impl Listener {
    /// Listens if the configuration says so. `stop` is the pipeline's, and only ends its readiness.
    pub async fn start(supervisor: &Arc<Supervisor>, stop: &CancellationToken) -> Result<Option<Self>, Failure> {
        let config = &supervisor.loaded().factory.config;
        let Some(address) = &config.admin.listen else { return Ok(None) };
        let unusable = |error| {
            Failure::blocked("admin_listen", format!("cannot listen on {address}: {error}")).with_fix(
                "give admin.listen a free port of this host; for a second process, set DELTAFAN_ADMIN__LISTEN to \
                 another address, or to nothing",
            )
        };
        let socket = TcpListener::bind(address).await.map_err(unusable)?;
        info!("admin listener: http://{}/", socket.local_addr().map_err(unusable)?);

        let closed = CancellationToken::new();
        let admin = Admin {
            name: config.name.clone(),
            supervisor: supervisor.clone(),
            stop: stop.clone(),
            lags: CachedQuery::start::<LagQuery>(supervisor.clone(), &closed),
            letters: CachedQuery::start::<LetterQuery>(supervisor.clone(), &closed),
            resolving: Arc::new(Semaphore::new(1)),
            replay: watch::Sender::default(),
            searching: Semaphore::new(1),
        };
        let server = server::serve(socket, routes().with_state(Arc::new(admin)));
        tokio::spawn(closed.clone().run_until_cancelled_owned(server));
        Ok(Some(Self { _open: closed.drop_guard() }))
    }
}

/// A handler that changes anything or shows a row takes an [`access::Operator`].
fn routes() -> Router<Arc<Admin>> {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics::scrape))
        .route("/api/status", get(sinks::status))
        .route("/api/reload", post(sinks::reload))
        .route("/api/sinks/{name}/pause", post(sinks::pause))
        .route("/api/sinks/{name}/resume", post(sinks::resume))
        .route("/api/sinks/{name}/retry", post(sinks::retry))
        .route("/api/sinks/{name}/skip", post(skip::skip))
        .route("/api/dead-letters", get(letters::list))
        .route("/api/dead-letters/causes", get(letters::causes))
        .route("/api/dead-letters/resolved", get(letters::resolved))
        .route("/api/dead-letters/{id}", get(letters::show))
        .route("/api/dead-letters/replay", post(resolve::replay))
        .route("/api/dead-letters/replay/stop", post(resolve::stop_replay))
        .route("/api/dead-letters/discard", post(resolve::discard))
        .route("/api/trace", post(trace::trace))
        .merge(console::routes())
        .fallback(async || ApiError::request(StatusCode::NOT_FOUND, "there is no such route"))
        .method_not_allowed_fallback(async || {
            ApiError::request(StatusCode::METHOD_NOT_ALLOWED, "use GET to look and POST to act")
        })
        .layer(map_response(access::add_security_headers))
}

/// No sink has a say: one that is down must not get the process taken away from the others.
async fn readiness(Shared(admin): Shared<Arc<Admin>>) -> (StatusCode, &'static str) {
    match admin.supervisor.kafka.status().state() {
        _ if admin.stop.is_cancelled() => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        State::Flowing => (StatusCode::OK, "ready\n"),
        State::Starting => (StatusCode::SERVICE_UNAVAILABLE, "starting\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "Kafka cannot be reached\n"),
    }
}
