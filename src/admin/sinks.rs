//! The routes for the sinks' status, pause and resume.

use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use deltafan_engine::delivery::Monitor;
use serde_json::{Value, json};
use tracing::info;

use super::access::Operator;
use super::cached_query::STILL_COUNTING;
use super::status::{Buffer, ErrorStatus, PipelineStatus, SinkStatus, Time, TopicStatus};
use super::{Admin, ApiError};
use crate::config::SinkConfig;
use crate::supervisor::Supervisor;

/// A sink that this process runs.
pub struct LocalSink {
    pub name: String,
    r#type: String,
    pub buffer_limit: usize,
    pub monitor: Arc<Monitor>,
}

impl LocalSink {
    pub fn of(sink: &SinkConfig, supervisor: &Supervisor) -> Option<Self> {
        let monitor = supervisor.monitors.get(&sink.name)?.clone();
        Some(Self {
            name: sink.name.clone(),
            r#type: sink.r#type.clone(),
            buffer_limit: sink.policy.buffer_bytes,
            monitor,
        })
    }

    fn state(&self) -> Json<Value> {
        Json(json!({"name": self.name, "state": self.monitor.status().state()}))
    }
}

pub async fn status(State(admin): State<Arc<Admin>>) -> Json<PipelineStatus> {
    let (lags, letters) = tokio::join!(admin.lags.get(), admin.letters.get());
    let mut failures = [lags.as_ref().err(), letters.as_ref().err()].into_iter().flatten();
    let unanswered = || failures.find(|failure| failure.code != STILL_COUNTING).map(ErrorStatus::from);
    let kafka = admin.supervisor.kafka.status().obstacle().map(ErrorStatus::from).or_else(unanswered);
    let snapshot = lags.as_ref().ok().map(|lags| &lags.snapshot);
    let topics = snapshot.iter().flat_map(|snapshot| &snapshot.topics.0);
    let report = |sink: &LocalSink| {
        let (status, metrics) = (admin.supervisor.status_of(&sink.monitor), &sink.monitor.metrics);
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
            buffer: Buffer { used: metrics.buffered(), limit: sink.buffer_limit },
            hot_row: status.hot_row,
        }
    };
    Json(PipelineStatus {
        pipeline: admin.name.clone(),
        version: env!("CARGO_PKG_VERSION").into(),
        at: Time(SystemTime::now()),
        actions: admin.token.is_some(),
        kafka,
        topics: topics.map(|(name, it)| TopicStatus { name: name.to_string(), partitions: it.partitions }).collect(),
        sinks: admin.sinks.iter().map(report).collect(),
    })
}

pub async fn pause(
    _: Operator,
    State(admin): State<Arc<Admin>>,
    name: Result<Path<String>, PathRejection>,
) -> Result<Json<Value>, ApiError> {
    let sink = admin.sink(&name?)?;
    info!(sink = sink.name, "pausing on request");
    sink.monitor.pause().await;
    Ok(sink.state())
}

pub async fn resume(
    _: Operator,
    State(admin): State<Arc<Admin>>,
    name: Result<Path<String>, PathRejection>,
) -> Result<Json<Value>, ApiError> {
    let sink = admin.sink(&name?)?;
    info!(sink = sink.name, "resuming on request");
    sink.monitor.resume();
    Ok(sink.state())
}

impl Admin {
    pub(super) fn sink(&self, name: &str) -> Result<&LocalSink, ApiError> {
        let sink = self.sinks.iter().find(|sink| sink.name == name);
        sink.ok_or_else(|| ApiError::no_such_sink(name, self.sinks.iter().map(|sink| &sink.name)))
    }
}
