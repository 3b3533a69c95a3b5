//! A team's side of deltafan: a webhook receiver and a queue consumer, as the demo runs them.
//!
//! ```text
//! WEBHOOK_SECRET=whsec_... demo_receiver webhook 127.0.0.1:8080 [UNKNOWN_CUSTOMER]...
//! AMQP_URL=amqp://...      demo_receiver queue demo.fraud
//! ```
//!
//! The webhook refuses the payments of the customers that are named.
//!
//! Delivery is at least once, so both remember the ids that they have handled. Here a set in memory does that. A real
//! receiver stores each id in the transaction that does the work, and acknowledges after the commit.

use std::collections::HashSet;
use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};
use std::{env, fmt, process};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::TryStreamExt;
use hmac::{Hmac, KeyInit, Mac};
use lapin::options::{BasicAckOptions, BasicRejectOptions};
use lapin::types::ShortString;
use lapin::{Connection, Consumer};
use serde::Deserialize;
use serde_json::Value;
use sha2::Sha256;
use tokio::net::TcpListener;
use tokio::sync::Mutex;

/// How far a request's timestamp may be from our clock. It bounds how long a captured request stays usable.
const TOLERANCE: Duration = Duration::from_secs(5 * 60);
const MAX_BODY_BYTES: usize = 32 * 1024 * 1024;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The part of deltafan's message that we use. Fields may be added, so unknown ones are ignored.
#[derive(Deserialize)]
struct Event {
    id: String,
    #[serde(rename = "type")]
    kind: String,
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    key: Value,
    /// Null for a delete.
    after: Value,
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} #{}", self.kind, self.data.key["id"])?;
        // Amounts are strings, so that no digit is lost to floating point.
        let mut values = ["customer", "amount", "status"].iter().filter_map(|column| self.data.after[column].as_str());
        values.try_for_each(|value| write!(f, " {value}"))
    }
}

#[tokio::main]
async fn main() {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let outcome = match arguments.as_slice() {
        [mode, address, unknown @ ..] if mode == "webhook" => serve(address, unknown).await,
        [mode, queue] if mode == "queue" => consume(queue).await,
        _ => {
            eprintln!("usage: demo_receiver webhook ADDRESS [UNKNOWN_CUSTOMER]... | demo_receiver queue NAME");
            process::exit(2);
        }
    };
    if let Err(error) = outcome {
        eprintln!("demo_receiver: {error}");
        process::exit(1);
    }
}

fn variable(name: &str) -> Result<String> {
    env::var(name).map_err(|_| format!("set {name}").into())
}

struct Webhook {
    key: Hmac<Sha256>,
    unknown_customers: HashSet<String>,
    seen: Mutex<SeenIds>,
}

#[derive(Default)]
struct SeenIds {
    handled: HashSet<String>,
    failed_once: HashSet<String>,
}

async fn serve(address: &str, unknown_customers: &[String]) -> Result<()> {
    let key = variable("WEBHOOK_SECRET")?.strip_prefix("whsec_").and_then(|key| BASE64_STANDARD.decode(key).ok());
    let key = Hmac::new_from_slice(&key.ok_or("WEBHOOK_SECRET is not \"whsec_\" followed by base64")?)?;
    let unknown_customers = unknown_customers.iter().cloned().collect();
    let app = Router::new()
        .fallback_service(post(receive).with_state(Arc::new(Webhook {
            key,
            unknown_customers,
            seen: Mutex::default(),
        })))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
    let listener = TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

/// The status tells deltafan what to do: 2xx goes on, 500 retries, 400 and 422 make a dead letter, and 401 stops the
/// sink until an operator has mended the secret.
async fn receive(State(webhook): State<Arc<Webhook>>, headers: HeaderMap, body: Bytes) -> (StatusCode, &'static str) {
    if let Err(reason) = verify(&webhook.key, &headers, &body) {
        println!("refused a request: {reason}");
        return (StatusCode::UNAUTHORIZED, reason);
    }
    let Ok(event) = serde_json::from_slice::<Event>(&body) else {
        println!("refused a request: not a change");
        return (StatusCode::BAD_REQUEST, "not a change");
    };

    let mut seen = webhook.seen.lock().await;
    if seen.handled.contains(&event.id) {
        println!("accepted {event} (a repeat, ignored)");
        return (StatusCode::OK, "");
    }
    match event.data.after["customer"].as_str() {
        Some(customer) if webhook.unknown_customers.contains(customer) => {
            println!("refused {event} (422, no such customer)");
            (StatusCode::UNPROCESSABLE_ENTITY, "no such customer")
        }
        Some("flaky") if seen.failed_once.insert(event.id.clone()) => {
            println!("retry {event} (500, the database is busy)");
            (StatusCode::INTERNAL_SERVER_ERROR, "the database is busy")
        }
        _ => {
            println!("accepted {event}");
            // Only now: an id noted before the work is done would turn a retry into a lost change.
            seen.handled.insert(event.id);
            (StatusCode::OK, "")
        }
    }
}

/// Checks a Standard Webhooks signature. It covers the body's exact bytes, so this comes before any parsing.
fn verify(key: &Hmac<Sha256>, headers: &HeaderMap, body: &[u8]) -> std::result::Result<(), &'static str> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).ok_or("not signed");
    let (id, timestamp) = (header("webhook-id")?, header("webhook-timestamp")?);

    let sent = Duration::from_secs(timestamp.parse().map_err(|_| "malformed timestamp")?);
    if UNIX_EPOCH.elapsed().unwrap_or_default().abs_diff(sent) > TOLERANCE {
        return Err("stale timestamp");
    }

    let expected = key.clone().chain_update(format!("{id}.{timestamp}.")).chain_update(body);
    // There is one signature for each secret of a rotation. `verify_slice` compares in constant time.
    let is_genuine = header("webhook-signature")?
        .split(' ')
        .filter_map(|signature| BASE64_STANDARD.decode(signature.strip_prefix("v1,")?).ok())
        .any(|signature| expected.clone().verify_slice(&signature).is_ok());
    if is_genuine { Ok(()) } else { Err("wrong signature") }
}

async fn consume(queue: &str) -> Result<()> {
    let (_connection, mut consumer) = subscribe(&variable("AMQP_URL")?, ShortString::try_new(queue)?).await?;
    let mut handled = HashSet::new();
    while let Some(delivery) = consumer.try_next().await? {
        let Ok(event) = serde_json::from_slice::<Event>(&delivery.data) else {
            eprintln!("rejected a message that is not a change");
            delivery.reject(BasicRejectOptions { requeue: false }).await?;
            continue;
        };
        let note = if handled.insert(event.id.clone()) { "" } else { " (a repeat, ignored)" };
        println!("received {event}{note}");
        // Last, so that a crash before this line brings the message again.
        delivery.ack(BasicAckOptions::default()).await?;
    }
    Err("the queue was deleted".into())
}

/// Waits for deltafan to declare the queue.
async fn subscribe(url: &str, queue: ShortString) -> lapin::Result<(Connection, Consumer)> {
    const NOT_FOUND: u16 = 404;
    // A quorum queue that is still being made can answer so, which closes the whole connection.
    const INTERNAL_ERROR: u16 = 541;
    let is_too_early = |error: &lapin::Error| match error.kind() {
        lapin::ErrorKind::ProtocolError(reply) => matches!(reply.get_id(), NOT_FOUND | INTERNAL_ERROR),
        _ => false,
    };
    loop {
        let connection = Connection::connect(url, Default::default()).await?;
        let channel = connection.create_channel().await?;
        channel.basic_qos(100, Default::default()).await?;
        match channel.basic_consume(queue.clone(), "".into(), Default::default(), Default::default()).await {
            Err(error) if is_too_early(&error) => tokio::time::sleep(Duration::from_millis(250)).await,
            outcome => return Ok((connection, outcome?)),
        }
    }
}
