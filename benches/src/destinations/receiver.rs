//! A webhook that keeps what it gets. A row with a negative amount always gets a 503.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use serde_json::value::RawValue;
use tokio::sync::Mutex;

use super::Arrivals;
use crate::server::Server;
use crate::stack::wait_until;
use crate::stopwatch::Gauge;

const NEGATIVE_AMOUNT: &[u8] = br#""amount":"-"#;

/// What the receiver expects, and how long it takes.
#[derive(Clone, Copy)]
pub struct Api {
    /// The sink's keys that make such requests.
    pub keys: &'static str,
    delay: Duration,
}

impl Api {
    pub const PLAIN: Self = Self { keys: "", delay: Duration::ZERO };
    pub const SHAPED: Self = Self {
        keys: r#"request.method = "PUT"
request.path = "/payments/{key.id}"
request.headers = { x-currency = "{row.currency}" }
request.body = '{"id": id, "data": {"key": key}, "cents": after.amount * 100, "paid": after.settled, "at": after.created_at}'"#,
        ..Self::PLAIN
    };
    pub const SLOW: Self = Self { keys: "", delay: Duration::from_millis(20) };
    pub const SLOW_BATCHES: Self = Self { keys: "batch.size = 100", ..Self::SLOW };
}

pub struct Receiver {
    pub api: Api,
    server: Server,
    arrivals: Arc<Mutex<Arrivals>>,
    expected: usize,
}

impl Receiver {
    /// Requests at one time, for the sink and its floor alike. It is the sink's default.
    pub const CONCURRENCY: usize = 16;

    pub fn start(expected: usize, api: Api) -> Result<Self> {
        let arrivals = Arc::default();
        let server = Server::start(Router::new().fallback(receive).with_state((Arc::clone(&arrivals), api)))?;
        Ok(Self { api, server, arrivals, expected })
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

async fn receive(State((arrivals, api)): State<(Arc<Mutex<Arrivals>>, Api)>, body: Bytes) -> StatusCode {
    if body.windows(NEGATIVE_AMOUNT.len()).any(|part| part == NEGATIVE_AMOUNT) {
        return StatusCode::SERVICE_UNAVAILABLE;
    }
    if !api.delay.is_zero() {
        tokio::time::sleep(api.delay).await;
    }
    let batch = body.starts_with(b"[").then(|| serde_json::from_slice::<Vec<&RawValue>>(&body).ok()).flatten();
    let mut arrivals = arrivals.lock().await;
    match batch {
        Some(messages) => messages.iter().for_each(|message| arrivals.push(message.get().into())),
        None => arrivals.push(body.to_vec()),
    }
    StatusCode::NO_CONTENT
}
