//! A schema registry on loopback that answers from a recording.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::serve::Listener;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::recordings::Recording;

/// Where Apicurio serves Confluent's API.
const BASE: &str = "/apis/ccompat/v7";
/// And its own.
const OWN_BASE: &str = "/apis/registry/v2";

#[derive(Default)]
pub struct RegistryState {
    /// By path, such as `/schemas/ids/1`.
    pub documents: HashMap<String, Value>,
    /// The `authorization` header that requests need.
    pub authorization: Option<String>,
    pub is_down: bool,
    pub requests: usize,
}

pub struct Registry {
    pub url: String,
    pub recording: Arc<Mutex<RegistryState>>,
}

impl Registry {
    pub async fn of(recording: &Recording) -> Self {
        Self::on_loopback(recorded(recording)).await
    }

    /// Their ids count from 1.
    pub async fn with_schemas(schemas: &[Value]) -> Self {
        Self::on_loopback(
            schemas.iter().zip(1..).map(|(schema, id)| json!({"id": id, "schema": schema.to_string()})).collect(),
        )
        .await
    }

    pub fn serve(recording: &Recording, origin: &str, listener: impl Listener<Addr = SocketAddr>) -> Self {
        Self::start(recorded(recording), origin, listener)
    }

    pub async fn on_loopback(schemas: Vec<Value>) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self::start(schemas, &format!("http://{}", listener.local_addr().unwrap()), listener)
    }

    fn start(schemas: Vec<Value>, origin: &str, listener: impl Listener<Addr = SocketAddr>) -> Self {
        let path = |schema: &Value| match schema["guid"].as_str() {
            Some(guid) => format!("/schemas/guids/{guid}"),
            None => format!("/schemas/ids/{}", schema["id"]),
        };
        let documents = schemas.into_iter().map(|schema| (path(&schema), schema)).collect();
        let recording = Arc::new(Mutex::new(RegistryState { documents, ..RegistryState::default() }));
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer).with_state(recording.clone())).into_future());
        Self { url: format!("{origin}{BASE}"), recording }
    }

    /// The configuration's table. More of its keys may follow.
    pub fn table(&self) -> String {
        format!("[schema_registry]\nurl = '{}'", self.url)
    }
}

fn recorded(recording: &Recording) -> Vec<Value> {
    recording.schemas("avro").unwrap()
}

async fn answer(
    State(recording): State<Arc<Mutex<RegistryState>>>,
    uri: Uri,
    headers: HeaderMap,
) -> (StatusCode, Json<Value>) {
    let mut recording = recording.lock().unwrap();
    recording.requests += 1;
    let authorization = headers.get("authorization").map(|value| value.to_str().unwrap().to_owned());
    let refusal = |status, code| (status, Json(json!({"error_code": code, "message": ""})));
    let path = uri.path().strip_prefix(BASE).or(uri.path().strip_prefix(OWN_BASE));
    match path.map(|path| recording.documents.get(path)) {
        _ if recording.is_down => refusal(StatusCode::SERVICE_UNAVAILABLE, 503),
        _ if authorization != recording.authorization => refusal(StatusCode::UNAUTHORIZED, 401),
        Some(Some(document)) => (StatusCode::OK, Json(document.clone())),
        Some(None) => refusal(StatusCode::NOT_FOUND, 40403),
        None => refusal(StatusCode::NOT_FOUND, 404),
    }
}
