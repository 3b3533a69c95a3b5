//! A webhook receiver that writes each change of a payment into a history table, exactly once.
//!
//! ```text
//! WEBHOOK_SECRET=whsec_... DATABASE_URL=postgres://... webhook_receiver 127.0.0.1:8080
//! ```
//!
//! `docs/guides/webhook-receiver.md` walks through it.

use std::env;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use sqlx::postgres::PgPoolOptions;
use sqlx::{PgConnection, PgPool};
use standardwebhooks::{HEADER_WEBHOOK_ID, Webhook};
use tokio::net::TcpListener;

const MAX_BODY_BYTES: usize = 32 * 1024 * 1024;
/// Below the sink's `timeout`, so that deltafan hears of an outage instead of guessing at one.
const CONNECTION_WAIT: Duration = Duration::from_secs(5);

const TABLES: &str = "
    create table if not exists handled_changes (id text primary key, at timestamptz not null default now());
    create table if not exists payment_history (
        line    bigint generated always as identity primary key,
        op      text not null,
        payment bigint,
        amount  numeric
    )";

struct Receiver {
    webhook: Webhook,
    database: PgPool,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let address = env::args().nth(1).ok_or("usage: webhook_receiver ADDRESS")?;
    let webhook = Webhook::new(&variable("WEBHOOK_SECRET")?)?;
    let database = PgPoolOptions::new().acquire_timeout(CONNECTION_WAIT).connect(&variable("DATABASE_URL")?).await?;
    sqlx::raw_sql(TABLES).execute(&database).await?;

    let app = Router::new()
        .route("/payments", post(receive))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(Arc::new(Receiver { webhook, database }));
    let listener = TcpListener::bind(address).await?;
    eprintln!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

/// An empty secret would be one that anybody can sign with.
fn variable(name: &str) -> Result<String, String> {
    env::var(name).ok().filter(|value| !value.is_empty()).ok_or_else(|| format!("set {name}"))
}

/// The status tells deltafan what to do next.
async fn receive(State(receiver): State<Arc<Receiver>>, headers: HeaderMap, body: String) -> (StatusCode, String) {
    // The signature covers the id, the timestamp and the body's exact bytes, so this comes before any parsing. It is
    // compared in constant time, and a timestamp more than five minutes from our clock is refused.
    if let Err(error) = receiver.webhook.verify(body.as_bytes(), &headers) {
        return (StatusCode::UNAUTHORIZED, error.to_string());
    }
    let Some(Ok(id)) = headers.get(HEADER_WEBHOOK_ID).map(|id| id.to_str()) else {
        return (StatusCode::UNAUTHORIZED, "the request has no id".into());
    };
    match handle_once(&receiver.database, id, &body).await {
        Ok(()) => (StatusCode::NO_CONTENT, String::new()),
        // The answer's text goes into the dead letter.
        Err(error) if is_about_the_change(&error) => (StatusCode::UNPROCESSABLE_ENTITY, error.to_string()),
        Err(error) => {
            eprintln!("cannot handle {id}: {error}");
            (StatusCode::SERVICE_UNAVAILABLE, String::new())
        }
    }
}

/// The id and the work commit together or not at all. A repeat that arrives meanwhile waits on the primary key.
async fn handle_once(database: &PgPool, id: &str, message: &str) -> sqlx::Result<()> {
    let mut transaction = database.begin().await?;
    let note = sqlx::query("insert into handled_changes (id) values ($1) on conflict do nothing").bind(id);
    let is_new = note.execute(&mut *transaction).await?.rows_affected() == 1;
    if is_new {
        work(&mut transaction, message).await?;
    }
    transaction.commit().await
}

/// Put your own work here. PostgreSQL reads the amount from the message, so no digit is lost to floating point.
async fn work(transaction: &mut PgConnection, message: &str) -> sqlx::Result<()> {
    let statement = "
        insert into payment_history (op, payment, amount)
        select data ->> 'op', (data #>> '{key,id}')::bigint, (data #>> '{after,amount}')::numeric
        from jsonb_extract_path($1::jsonb, 'data') as data";
    sqlx::query(statement).bind(message).execute(transaction).await.map(drop)
}

/// SQLSTATE classes 22 and 23: an invalid value and a violated constraint. Trying again would not help.
fn is_about_the_change(error: &sqlx::Error) -> bool {
    let state = error.as_database_error().and_then(|error| error.code());
    state.is_some_and(|state| state.starts_with("22") || state.starts_with("23"))
}
