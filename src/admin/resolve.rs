//! The routes that replay and discard dead letters.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use deltafan_core::Failure;
use deltafan_engine::PipelineSpec;
use deltafan_engine::dead_letter::{
    Action, Attribution, DeadLetterQueue, LetterEntry, LetterFilter, LetterOffsets, ReplayCounts, ReplayOptions,
    ReplayOutcome,
};
use deltafan_kafka::Cluster;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tracing::info;

use super::access::Operator;
use super::replay_report::{AlreadyResolved, ReplayError, ReplayReport};
use super::{ANONYMOUS, Admin, ApiError};
use crate::config::Config;
use crate::supervisor::Loaded;

/// The letters to resolve. An unknown field is refused, as leaving out a misspelt condition would widen the choice.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LetterSelector {
    ids: Option<Vec<String>>,
    sink: Option<String>,
    code: Option<String>,
    through: Option<LetterOffsets>,
    #[serde(default)]
    all: bool,
    /// Only for a replay.
    #[serde(default)]
    skip_superseded: bool,
    by: Option<String>,
    reason: Option<String>,
}

#[derive(Serialize)]
pub struct Replayed {
    #[serde(flatten)]
    counts: ReplayCounts,
    errors: Vec<ReplayError>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    already_resolved: Vec<AlreadyResolved>,
}

#[derive(Serialize)]
pub struct Discarded {
    discarded: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    already_resolved: Vec<AlreadyResolved>,
}

pub async fn replay(
    _: Operator,
    State(admin): State<Arc<Admin>>,
    selector: Result<Json<LetterSelector>, JsonRejection>,
) -> Result<Json<Replayed>, ApiError> {
    let Json(selector) = selector?;
    let (skip_superseded, (filter, attribution)) = (selector.skip_superseded, selector.into_parts()?);
    let shown = admin.replay.clone();
    let replay = |loaded: Arc<Loaded>| async move {
        let spec = loaded.factory.pipeline_spec();
        let dlq = open(&loaded.factory.config, &spec, &filter).await?;
        let entries = dlq.select(&filter)?;
        let options = ReplayOptions { attribution, dry_run: false, skip_superseded, even_if_parked: Vec::new() };
        let mut report = ReplayReport::begin(&entries);
        let stop = report.stop.clone();
        shown.send_replace(Some(report.clone()));
        let mut note = |entry: &LetterEntry, outcome: &ReplayOutcome| {
            if let (ReplayOutcome::Resolved(Action::Delivered), Some(monitor)) =
                (outcome, loaded.monitors.get(&*entry.sink))
            {
                monitor.metrics.count_replayed();
            }
            report.note(entry, outcome);
            shown.send_replace(Some(report.clone()));
        };
        let counts = stop.run_until_cancelled(dlq.replay(&entries, &options, &mut note)).await;
        report.end(counts);
        shown.send_replace(Some(report.clone()));
        let ReplayReport { counts, errors, .. } = report;
        info!(delivered = counts.delivered, still_open = counts.failed + counts.unfinished, "replayed on request");
        Ok(Replayed { counts, errors, already_resolved: AlreadyResolved::among(&entries) })
    };
    admin.resolve(replay).await.map(Json)
}

/// The letters that were in flight stay open, though they may have arrived.
pub async fn stop_replay(_: Operator, State(admin): State<Arc<Admin>>) -> Json<Value> {
    admin.replay.borrow().iter().for_each(|report| report.stop.cancel());
    Json(json!({}))
}

pub async fn discard(
    _: Operator,
    State(admin): State<Arc<Admin>>,
    selector: Result<Json<LetterSelector>, JsonRejection>,
) -> Result<Json<Discarded>, ApiError> {
    let Json(selector) = selector?;
    if selector.skip_superseded {
        return Err(ApiError::request(StatusCode::BAD_REQUEST, "skip_superseded is for a replay"));
    }
    let (filter, attribution) = selector.into_parts()?;
    let discard = |loaded: Arc<Loaded>| async move {
        let spec = loaded.factory.pipeline_spec();
        let dlq = open(&loaded.factory.config, &spec, &filter).await?;
        let entries = dlq.select(&filter)?;
        dlq.discard(&entries, &attribution).await?;
        let discarded = entries.iter().filter(|entry| entry.is_open()).count();
        info!(discarded, "discarded on request");
        Ok(Discarded { discarded, already_resolved: AlreadyResolved::among(&entries) })
    };
    admin.resolve(discard).await.map(Json)
}

impl LetterSelector {
    fn into_parts(self) -> Result<(LetterFilter, Attribution), ApiError> {
        let is_named = match &self.ids {
            Some(ids) => !ids.is_empty() && !self.all,
            None => self.all || self.sink.is_some() || self.code.is_some(),
        };
        if !is_named {
            let message = "name the letters: by a list of \"ids\", by \"sink\" or \"code\", or with \"all\": true";
            return Err(ApiError::request(StatusCode::BAD_REQUEST, message));
        }
        let filter = LetterFilter {
            ids: self.ids.unwrap_or_default(),
            sinks: Vec::from_iter(self.sink),
            codes: Vec::from_iter(self.code),
            through: self.through,
            ..LetterFilter::default()
        };
        Ok((filter, Attribution { by: self.by.unwrap_or_else(|| ANONYMOUS.into()), reason: self.reason }))
    }
}

impl Admin {
    /// Runs the work to its end even if the client goes away. It makes its own sinks, and so shares no connection with
    /// a worker.
    async fn resolve<T, F>(self: Arc<Self>, work: impl FnOnce(Arc<Loaded>) -> F) -> Result<T, ApiError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, ApiError>> + Send + 'static,
    {
        let turn = self.resolving.clone().try_acquire_owned().map_err(|_| {
            let failure = Failure::outage("busy", "another replay or discard is under way");
            ApiError::new(StatusCode::CONFLICT, failure.with_fix("try again when it has ended"))
        })?;
        let work = work(self.supervisor.loaded());
        let task = tokio::spawn(async move {
            let result = self.stop.run_until_cancelled(work).await;
            self.letters.invalidate();
            drop(turn);
            result
        });
        let ended = || Failure::outage("interrupted", "the work was cut short").with_fix("it is safe to repeat");
        task.await.ok().flatten().ok_or_else(ended)?
    }
}

pub async fn open<'a>(
    config: &Config,
    spec: &'a PipelineSpec,
    filter: &LetterFilter,
) -> Result<DeadLetterQueue<'a>, ApiError> {
    let dlq = DeadLetterQueue::open(spec, Arc::new(Cluster::new(&config.kafka)?)).await?;
    if let Some(name) = dlq.first_unknown(&filter.sinks) {
        return Err(ApiError::no_such_sink(name, config.sinks.iter().map(|sink| &sink.name)));
    }
    Ok(dlq)
}
