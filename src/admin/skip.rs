//! The route that moves a sink past the record that blocks it.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::{JsonRejection, PathRejection};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use deltafan_core::Origin;
use deltafan_engine::dead_letter::{Attribution, SkipStore, Skipped};
use serde::Deserialize;

use super::access::Operator;
use super::sinks::local_sink;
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
    let loaded = admin.supervisor.loaded();
    let ((sink, _), Json(Request { origin, reason, by })) = (local_sink(&loaded, &name?)?, request?);
    let origin: Origin =
        origin.parse().map_err(|hint| ApiError::request(StatusCode::BAD_REQUEST, format!("origin: {hint}")))?;
    let store = SkipStore::new(&admin.name, &loaded.factory.sink_spec(sink), loaded.clients.cluster.clone());
    let attribution = Attribution { by: by.unwrap_or_else(|| ANONYMOUS.into()), reason: Some(reason) };
    let skipped = store.request(&origin, attribution).await?;
    admin.letters.invalidate();
    Ok(Json(skipped))
}
