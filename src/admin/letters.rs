//! The routes that show dead letters. Only the last shows a row.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use deltafan_engine::dead_letter::{
    ChangeReader, LetterDetails, LetterEntry, LetterFilter, LetterId, LetterIndex, LetterOffsets, Masks, Resolution,
};
use deltafan_kafka::Cluster;
use serde::{Deserialize, Serialize};

use super::access::Operator;
use super::status::Time;
use super::{Admin, ApiError, resolve};

const DEFAULT_PAGE: usize = 50;
const LARGEST_PAGE: usize = 500;

#[derive(Serialize)]
pub struct Causes {
    causes: Vec<Cause>,
}

#[derive(Serialize)]
struct Cause {
    sink: String,
    code: String,
    count: usize,
    /// That of the newest.
    summary: String,
    /// How many different summaries the letters have.
    summaries: usize,
    first_failed_at: Time,
    last_failed_at: Time,
    /// With it, a replay or a discard takes these letters and no later ones.
    through: LetterOffsets,
}

/// The open letters by sink and code, the most numerous first.
pub async fn causes(State(admin): State<Arc<Admin>>) -> Result<Json<Causes>, ApiError> {
    let letters = admin.letters.get().await?;
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    letters.iter().for_each(|entry| groups.entry((&entry.sink, &entry.code)).or_default().push(entry));
    let cause = |group: Vec<&LetterEntry>| {
        let (oldest, newest) = (group.first()?, group.last()?);
        Some(Cause {
            sink: newest.sink.to_string(),
            code: newest.code.to_string(),
            count: group.len(),
            summary: newest.summary.to_string(),
            summaries: group.iter().map(|entry| &entry.summary).collect::<HashSet<_>>().len(),
            first_failed_at: Time(oldest.failed_at),
            last_failed_at: Time(newest.failed_at),
            through: LetterOffsets::after(group),
        })
    };
    let mut causes: Vec<_> = groups.into_values().filter_map(cause).collect();
    causes.sort_by_key(|cause| Reverse(cause.count));
    Ok(Json(Causes { causes }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PageRequest {
    sink: Option<String>,
    code: Option<String>,
    #[serde(default)]
    skip: usize,
    limit: Option<usize>,
}

#[derive(Serialize)]
pub struct Page {
    total: usize,
    letters: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    id: LetterId,
    sink: String,
    code: String,
    origin: String,
    failed_at: Time,
    summary: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    resolution: Option<Box<Resolution>>,
}

/// The open letters, newest first.
pub async fn list(
    State(admin): State<Arc<Admin>>,
    request: Result<Query<PageRequest>, QueryRejection>,
) -> Result<Json<Page>, ApiError> {
    let Query(request) = request?;
    let filter = request.filter()?;
    let letters = admin.letters.get().await?;
    let config = &admin.supervisor.loaded().factory.config;
    let is_unknown = |name: &&String| config.sink(name).is_err() && letters.count_of(name) == 0;
    if let Some(name) = filter.sinks.iter().find(is_unknown) {
        return Err(ApiError::no_such_sink(name, config.sinks.iter().map(|sink| &sink.name)));
    }
    Ok(Json(request.page(letters.iter().rev().filter(|entry| filter.matches(entry)))))
}

/// The resolved letters, the latest resolution first. A reason is free text, and so needs the token.
pub async fn resolved(
    _: Operator,
    State(admin): State<Arc<Admin>>,
    request: Result<Query<PageRequest>, QueryRejection>,
) -> Result<Json<Page>, ApiError> {
    let (Query(request), factory) = (request?, &admin.supervisor.loaded().factory);
    let (filter, spec) = (LetterFilter { resolved: true, ..request.filter()? }, factory.pipeline_spec());
    let dlq = resolve::open(&factory.config, &spec, &filter).await?;
    let mut entries = dlq.select(&filter)?;
    entries.retain(|entry| !entry.is_open());
    entries.sort_by_key(|entry| entry.resolution.as_ref().map(|resolution| resolution.at));
    Ok(Json(request.page(entries.into_iter().rev())))
}

impl PageRequest {
    fn filter(&self) -> Result<LetterFilter, ApiError> {
        if self.limit > Some(LARGEST_PAGE) {
            return Err(ApiError::request(
                StatusCode::BAD_REQUEST,
                format!("limit is at most {LARGEST_PAGE}; use skip"),
            ));
        }
        let [sinks, codes] = [&self.sink, &self.code].map(|given| Vec::from_iter(given.clone()));
        Ok(LetterFilter { sinks, codes, ..LetterFilter::default() })
    }

    fn page<'e>(&self, matching: impl Iterator<Item = &'e LetterEntry> + Clone) -> Page {
        let line = |entry: &LetterEntry| Line {
            id: entry.id,
            sink: entry.sink.to_string(),
            code: entry.code.to_string(),
            origin: entry.origin.to_string(),
            failed_at: Time(entry.failed_at),
            summary: entry.summary.to_string(),
            resolution: entry.resolution.clone(),
        };
        let page = matching.clone().skip(self.skip).take(self.limit.unwrap_or(DEFAULT_PAGE));
        Page { letters: page.map(line).collect(), total: matching.count() }
    }
}

pub async fn show(
    _: Operator,
    State(admin): State<Arc<Admin>>,
    id: Result<Path<String>, PathRejection>,
) -> Result<Json<LetterDetails>, ApiError> {
    let (Path(id), factory) = (id?, &admin.supervisor.loaded().factory);
    let cluster = Arc::new(Cluster::new(&factory.config.kafka)?);
    let spec = factory.pipeline_spec();
    let dlq = LetterIndex::new(&spec.name, &spec.sinks, cluster).updated().await?.find(&spec, &id).await?;
    let entries = dlq.select(&LetterFilter { ids: vec![id], ..LetterFilter::default() })?;
    let letter = dlq.letters(&entries).next().await?;
    let letter = letter.ok_or_else(|| ApiError::request(StatusCode::NOT_FOUND, "there is no such letter"))?;
    Ok(Json(LetterDetails::new(letter, &dlq, &mut ChangeReader::new(&spec.decoding), Masks::On).await?))
}
