//! The routes for the sinks' status, pause, resume and retry, and for a reload.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use deltafan_core::Failure;
use deltafan_engine::delivery::Monitor;
use serde_json::{Value, json};
use tracing::info;

use super::access::Operator;
use super::cached_query::STILL_COUNTING;
use super::status::{Buffer, ErrorStatus, PipelineStatus, SinkStatus, Time, TopicStatus};
use super::{Admin, ApiError};
use crate::config::SinkConfig;
use crate::supervisor::{Loaded, Reloaded};

/// For how long a pause or a resume waits for Kafka.
const STORE_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn status(State(admin): State<Arc<Admin>>) -> Json<PipelineStatus> {
    let (lags, letters) = tokio::join!(admin.lags.get(), admin.letters.get());
    let mut failures = [lags.as_ref().err(), letters.as_ref().err()].into_iter().flatten();
    let unanswered = || failures.find(|failure| failure.code != STILL_COUNTING).map(ErrorStatus::from);
    let kafka = admin.supervisor.kafka.status().obstacle().map(ErrorStatus::from).or_else(unanswered);
    let snapshot = lags.as_ref().ok().map(|lags| &lags.snapshot);
    let topics = snapshot.iter().flat_map(|snapshot| &snapshot.topics.0);
    let loaded = admin.supervisor.loaded();
    let report = |(sink, monitor): (&SinkConfig, &Arc<Monitor>)| {
        let (status, metrics) = (admin.supervisor.status_of(monitor), &monitor.metrics);
        let lag = snapshot.and_then(|snapshot| snapshot.lags.get(&sink.name));
        let gap = lag.and_then(|lag| lag.gap.as_ref()).filter(|_| status.obstacle().is_none());
        SinkStatus {
            name: sink.name.clone(),
            r#type: sink.r#type.clone(),
            state: status.state(),
            error: gap.map(ErrorStatus::from).or_else(|| status.last_error().map(ErrorStatus::from)),
            next_retry: status.next_retry().map(Time),
            lag: lag.cloned(),
            dead_letters: letters.as_ref().ok().map(|letters| letters.count_of(&sink.name)),
            changes: metrics.outcomes().map(|(outcome, count)| (outcome.into(), count)).collect(),
            retries: metrics.retries(),
            replayed: metrics.replayed(),
            buffer: Buffer { used: metrics.buffered(), limit: sink.policy.buffer_bytes },
            hot_row: status.hot_row,
        }
    };
    Json(PipelineStatus {
        pipeline: admin.name.clone(),
        version: env!("CARGO_PKG_VERSION").into(),
        at: Time(SystemTime::now()),
        actions: loaded.token.is_some(),
        kafka,
        reload: admin.supervisor.reloads.refusal().as_ref().map(ErrorStatus::from),
        replay: admin.replay.borrow().clone(),
        topics: topics.map(|(name, it)| TopicStatus { name: name.to_string(), partitions: it.partitions }).collect(),
        sinks: loaded.sinks().map(report).collect(),
    })
}

pub async fn pause(
    _: Operator,
    State(admin): State<Arc<Admin>>,
    name: Result<Path<String>, PathRejection>,
) -> Result<Json<Value>, ApiError> {
    set_paused(admin.supervisor.loaded(), &name?, true).await
}

pub async fn resume(
    _: Operator,
    State(admin): State<Arc<Admin>>,
    name: Result<Path<String>, PathRejection>,
) -> Result<Json<Value>, ApiError> {
    set_paused(admin.supervisor.loaded(), &name?, false).await
}

pub async fn retry(
    _: Operator,
    State(admin): State<Arc<Admin>>,
    name: Result<Path<String>, PathRejection>,
) -> Result<Json<Value>, ApiError> {
    let loaded = admin.supervisor.loaded();
    let (sink, monitor) = local_sink(&loaded, &name?)?;
    monitor.retry();
    Ok(Json(json!({"name": sink.name, "state": monitor.status().state()})))
}

async fn set_paused(loaded: Arc<Loaded>, name: &str, paused: bool) -> Result<Json<Value>, ApiError> {
    let (sink, monitor) = local_sink(&loaded, name)?;
    let (spec, monitor) = (loaded.factory.sink_spec(sink), monitor.clone());
    info!(sink = name, "{} on request", if paused { "pausing" } else { "resuming" });
    // It goes on if the client leaves or the wait is over, so that the processes come to agree.
    let (clients, own) = (loaded.clients.clone(), monitor.clone());
    let store = tokio::spawn(async move { clients.pauses.set(&spec, &own, paused).await });
    let silence = || Failure::outage("kafka_unavailable", "Kafka does not answer").with_fix("ask again when it does");
    let stored = tokio::time::timeout(STORE_TIMEOUT, store).await.ok().and_then(Result::ok);
    stored.unwrap_or_else(|| Err(silence())).map_err(|failure| Failure {
        message: format!("this holds only for this process, until it restarts: {}", failure.message),
        ..failure
    })?;
    monitor.wait_while_pausing().await;
    Ok(Json(json!({"name": name, "state": monitor.status().state()})))
}

pub async fn reload(_: Operator, State(admin): State<Arc<Admin>>) -> Result<Json<Reloaded>, ApiError> {
    let reloaded = admin.stop.run_until_cancelled(admin.supervisor.reloads.request()).await;
    let reloaded = reloaded.ok_or_else(|| Failure::outage("interrupted", "the process is stopping"))?;
    admin.lags.invalidate();
    reloaded.map(Json).map_err(|error| ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, error.into()))
}

pub fn local_sink<'a>(loaded: &'a Loaded, name: &str) -> Result<(&'a SinkConfig, &'a Arc<Monitor>), ApiError> {
    let sink = loaded.sinks().find(|(sink, _)| sink.name == name);
    sink.ok_or_else(|| ApiError::no_such_sink(name, loaded.monitors.keys()))
}
