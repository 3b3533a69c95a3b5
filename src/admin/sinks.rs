//! The routes for the sinks' status, pause and resume.

use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use deltafan_core::Failure;
use serde_json::{Value, json};
use tracing::info;

use super::access::Operator;
use super::report::{Buffer, Report, SinkReport, Time, TopicReport, Trouble};
use super::{Admin, Refusal};
use crate::config::SinkConfig;
use crate::delivery::Monitor;
use crate::pipeline::Pipeline;

/// A sink that this process runs.
pub struct Facts {
    pub name: String,
    kind: String,
    pub buffer_limit: usize,
    pub monitor: Arc<Monitor>,
}

impl Facts {
    pub fn of(sink: &SinkConfig, pipeline: &Pipeline) -> Option<Self> {
        let monitor = pipeline.monitors.get(&sink.name)?.clone();
        Some(Self { name: sink.name.clone(), kind: sink.kind.clone(), buffer_limit: sink.policy.buffer_bytes, monitor })
    }

    fn state(&self) -> Json<Value> {
        Json(json!({"name": self.name, "state": self.monitor.status().state()}))
    }
}

pub async fn status(State(admin): State<Arc<Admin>>) -> Json<Report> {
    let (lags, letters) = tokio::join!(admin.lags.look(), admin.letters.look());
    let unanswered = || lags.as_ref().err().or(letters.as_ref().err()).map(Trouble::from);
    let kafka = admin.pipeline.kafka.status().obstacle().map(Trouble::from).or_else(unanswered);
    let survey = lags.as_ref().ok().map(|lags| &lags.survey);
    let topics = survey.iter().flat_map(|survey| &survey.topics.0);
    let report = |sink: &Facts| {
        let (status, meters) = (sink.monitor.status(), &sink.monitor.meters);
        SinkReport {
            name: sink.name.clone(),
            r#type: sink.kind.clone(),
            state: status.state(),
            error: status.last_error().map(Trouble::from),
            next_retry: status.next_retry().map(Time),
            lag: survey.and_then(|survey| survey.lags.get(&sink.name).cloned()),
            dead_letters: letters.as_ref().ok().map(|letters| letters.count_of(&sink.name)),
            changes: meters.outcomes().map(|(outcome, count)| (outcome.into(), count)).collect(),
            retries: meters.retries(),
            buffer: Buffer { used: meters.buffered(), limit: sink.buffer_limit },
        }
    };
    Json(Report {
        pipeline: admin.name.clone(),
        version: env!("CARGO_PKG_VERSION").into(),
        at: Time(SystemTime::now()),
        actions: admin.token.is_some(),
        kafka,
        topics: topics.map(|(name, it)| TopicReport { name: name.to_string(), partitions: it.partitions }).collect(),
        sinks: admin.sinks.iter().map(report).collect(),
    })
}

pub async fn pause(
    _: Operator,
    State(admin): State<Arc<Admin>>,
    name: Result<Path<String>, PathRejection>,
) -> Result<Json<Value>, Refusal> {
    let sink = admin.sink(&name?)?;
    info!(sink = sink.name, "pausing on request");
    sink.monitor.pause().await;
    Ok(sink.state())
}

pub async fn resume(
    _: Operator,
    State(admin): State<Arc<Admin>>,
    name: Result<Path<String>, PathRejection>,
) -> Result<Json<Value>, Refusal> {
    let sink = admin.sink(&name?)?;
    info!(sink = sink.name, "resuming on request");
    sink.monitor.resume();
    Ok(sink.state())
}

impl Admin {
    fn sink(&self, name: &str) -> Result<&Facts, Refusal> {
        self.sinks.iter().find(|sink| sink.name == name).ok_or_else(|| {
            let names: Vec<_> = self.sinks.iter().map(|sink| sink.name.as_str()).collect();
            let failure = Failure::rejected("no_such_sink", format!("this process runs no sink {name:?}"));
            Refusal::new(StatusCode::NOT_FOUND, failure.with_fix(format!("name one of {}", names.join(", "))))
        })
    }
}
