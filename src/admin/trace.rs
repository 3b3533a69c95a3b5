//! The route that traces a row or a message.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use deltafan_core::Failure;
use deltafan_engine::dead_letter::Masks;
use deltafan_engine::delivery::State as SinkState;
use deltafan_engine::search::Wanted;
use deltafan_kafka::Cluster;
use serde::{Deserialize, Serialize};

use super::access::Operator;
use super::{Admin, ApiError};
use crate::trace::{Fate, Traced, Tracer};

/// It is a body, since a row's values must stay out of the URLs that proxies log.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    /// As the command's arguments.
    query: Vec<String>,
}

#[derive(Serialize)]
pub struct Trace {
    changes: Vec<Traced>,
    /// Kafka no longer has the records before this one.
    cut_off: Option<String>,
}

pub async fn trace(
    _: Operator,
    State(admin): State<Arc<Admin>>,
    request: Result<Json<Request>, JsonRejection>,
) -> Result<Json<Trace>, ApiError> {
    let mut words = request?.0.query.into_iter();
    let subject = words.next().unwrap_or_default();
    let conditions = words.map(|word| word.parse()).collect::<Result<_, &str>>().map_err(String::from);
    let wanted = conditions.and_then(|conditions| Wanted::of(&subject, conditions));
    let wanted = wanted.map_err(|hint| ApiError::request(StatusCode::BAD_REQUEST, hint))?;
    let _turn = admin.searching.try_acquire().map_err(|_| {
        let failure = Failure::outage("busy", "another search is under way");
        ApiError::new(StatusCode::CONFLICT, failure.with_fix("try again when it has ended"))
    })?;
    let loaded = admin.supervisor.loaded();
    let factory = &loaded.factory;
    let cluster = Arc::new(Cluster::new(&factory.config.kafka)?);
    let tracer = Tracer::new(factory, &cluster, wanted, None).await?;
    let mut changes = tracer.trace(tracer.search()?, Masks::On).await?;
    for (sink, fate) in changes.iter_mut().flat_map(|change| &mut change.sinks) {
        match (fate, loaded.monitors.get(sink).map(|monitor| monitor.status().state())) {
            (Fate::Waiting { state, .. }, Some(SinkState::Blocked)) => *state = "blocked",
            (Fate::Waiting { state, .. }, Some(SinkState::Waiting)) => *state = "waiting",
            _ => {}
        }
    }
    Ok(Json(Trace { changes, cut_off: tracer.scope.cut_off().map(|origin| origin.to_string()) }))
}
