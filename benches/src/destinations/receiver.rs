//! A webhook that keeps what it gets and answers at once. A row with a negative amount always gets a 503.

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use tokio::sync::Mutex;

use super::Arrivals;
use crate::server::Server;
use crate::stack::wait_until;
use crate::stopwatch::Gauge;

const NEGATIVE_AMOUNT: &[u8] = br#""amount":"-"#;

pub struct Receiver {
    server: Server,
    arrivals: Arc<Mutex<Arrivals>>,
    expected: usize,
}

impl Receiver {
    /// Requests at one time, for the sink and its floor alike. It is the sink's default.
    pub const CONCURRENCY: usize = 16;

    pub fn start(expected: usize) -> Result<Self> {
        let arrivals = Arc::default();
        let server = Server::start(Router::new().route("/", post(receive)).with_state(Arc::clone(&arrivals)))?;
        Ok(Self { server, arrivals, expected })
    }

    pub fn url(&self) -> &str {
        &self.server.url
    }

    /// Waits for the expected number of messages, and takes all that there are.
    pub async fn collect(&self) -> Result<Arrivals> {
        let is_complete = async || Ok(self.arrivals.lock().await.count() >= self.expected);
        wait_until("the webhook has had every message", is_complete).await?;
        Ok(std::mem::take(&mut *self.arrivals.lock().await))
    }
}

impl Gauge for &Receiver {
    async fn share(&mut self) -> Result<f64> {
        Ok(self.arrivals.lock().await.count() as f64 / self.expected as f64)
    }
}

async fn receive(State(arrivals): State<Arc<Mutex<Arrivals>>>, body: Bytes) -> StatusCode {
    if body.windows(NEGATIVE_AMOUNT.len()).any(|part| part == NEGATIVE_AMOUNT) {
        return StatusCode::SERVICE_UNAVAILABLE;
    }
    arrivals.lock().await.push(body.to_vec());
    StatusCode::NO_CONTENT
}
