//! The route that moves a sink past the record that blocks it.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::{JsonRejection, PathRejection};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use deltafan_core::Origin;
use deltafan_engine::dead_letter::{Attribution, SkipStore, Skipped};
use deltafan_kafka::Cluster;
use serde::Deserialize;

use super::access::Operator;
use super::{ANONYMOUS, Admin, ApiError};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    origin: String,
    reason: String,
    by: Option<String>,
}

pub async fn skip(
    _: Operator,
    State(admin): State<Arc<Admin>>,
    name: Result<Path<String>, PathRejection>,
    request: Result<Json<Request>, JsonRejection>,
) -> Result<Json<Skipped>, ApiError> {
    let (sink, Json(Request { origin, reason, by })) = (admin.sink(&name?)?, request?);
    let origin: Origin =
        origin.parse().map_err(|hint| ApiError::request(StatusCode::BAD_REQUEST, format!("origin: {hint}")))?;
    let factory = admin.supervisor.loader.load()?;
    let spec = factory.sink_spec(factory.config.sink(&sink.name)?);
    let store = SkipStore::new(&admin.name, &spec, Arc::new(Cluster::new(&factory.config.kafka)?));
    let attribution = Attribution { by: by.unwrap_or_else(|| ANONYMOUS.into()), reason: Some(reason) };
    let skipped = store.request(&origin, attribution).await?;
    admin.letters.invalidate();
    Ok(Json(skipped))
}
