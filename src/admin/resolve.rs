//! The routes that replay and discard dead letters.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use deltafan_core::Failure;
use deltafan_engine::PipelineSpec;
use deltafan_engine::dead_letter::{
    Attribution, DeadLetterQueue, LetterEntry, LetterFilter, LetterId, LetterOffsets, ReplayCounts, ReplayOptions,
    ReplayOutcome,
};
use deltafan_kafka::Cluster;
use serde::{Deserialize, Serialize};
use tracing::info;

use super::access::Operator;
use super::{ANONYMOUS, Admin, ApiError};
use crate::config::Config;
use crate::supervisor::Loaded;

/// How many of a replay's errors are told.
const MOST_ERRORS: usize = 20;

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
}

#[derive(Serialize)]
struct ReplayError {
    /// `None` if the sink's whole replay ended early.
    id: Option<LetterId>,
    sink: String,
    code: &'static str,
    message: String,
    fix: Option<String>,
}

#[derive(Serialize)]
pub struct Discarded {
    discarded: usize,
}

pub async fn replay(
    _: Operator,
    State(admin): State<Arc<Admin>>,
    selector: Result<Json<LetterSelector>, JsonRejection>,
) -> Result<Json<Replayed>, ApiError> {
    let Json(selector) = selector?;
    let (skip_superseded, (filter, attribution)) = (selector.skip_superseded, selector.into_parts()?);
    let replay = |loaded: Arc<Loaded>| async move {
        let spec = loaded.factory.pipeline_spec();
        let dlq = open(&loaded.factory.config, &spec, &filter).await?;
        let entries = dlq.select(&filter)?;
        let options = ReplayOptions { attribution, dry_run: false, skip_superseded, even_if_parked: Vec::new() };
        let mut failed = Vec::new();
        let mut note = |entry: &LetterEntry, outcome: &ReplayOutcome| match outcome {
            ReplayOutcome::Failed(why) if failed.len() < MOST_ERRORS => {
                failed.push(error(Some(entry.id), &entry.sink, why))
            }
            _ => {}
        };
        let counts = dlq.replay(&entries, &options, &mut note).await;
        info!(delivered = counts.delivered, still_open = counts.failed + counts.unfinished, "replayed on request");
        let stopped = counts.stopped.iter().map(|(sink, why)| error(None, sink, why));
        Ok(Replayed { errors: stopped.chain(failed).collect(), counts })
    };
    admin.resolve(replay).await.map(Json)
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
        Ok(Discarded { discarded })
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

async fn open<'a>(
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

fn error(id: Option<LetterId>, sink: &str, why: &Failure) -> ReplayError {
    ReplayError { id, sink: sink.into(), code: why.code, message: why.message.clone(), fix: why.fix.clone() }
}
