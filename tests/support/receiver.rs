//! A webhook receiver on loopback, whose answers a test decides.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use serde_json::Value;
use tokio::net::TcpSocket;

use super::eventually;

/// In place of a status: the connection is closed without an answer.
pub const RESET: u16 = 0;

#[derive(Clone)]
pub struct Request {
    /// The method, the path and the query.
    pub line: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub message: Value,
    pub status: u16,
    pub at: Instant,
}

/// A status, and how long it takes.
pub struct Answer(pub u16, pub Duration);

impl From<u16> for Answer {
    fn from(status: u16) -> Self {
        Self(status, Duration::ZERO)
    }
}

struct Shared {
    answer: Box<dyn FnMut(&Value) -> Answer + Send>,
    requests: Vec<Request>,
}

pub struct Receiver {
    pub url: String,
    /// Bound but not listening, so that connections are refused and the port stays ours.
    socket: Option<TcpSocket>,
    shared: Arc<Mutex<Shared>>,
}

impl Receiver {
    /// It accepts every message.
    pub fn up() -> Self {
        let mut receiver = Self::down();
        receiver.listen();
        receiver
    }

    pub fn down() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let shared = Arc::new(Mutex::new(Shared { answer: Box::new(|_| 200.into()), requests: Vec::new() }));
        Self { url: format!("http://{}/hook", socket.local_addr().unwrap()), socket: Some(socket), shared }
    }

    /// It serves until the test's runtime ends.
    pub fn listen(&mut self) {
        let listener = self.socket.take().unwrap().listen(128).unwrap();
        let app = Router::new()
            .fallback(axum::routing::any(receive).head(StatusCode::METHOD_NOT_ALLOWED))
            .layer(DefaultBodyLimit::disable());
        tokio::spawn(axum::serve(listener, app.with_state(self.shared.clone())).into_future());
    }

    pub fn answer<A: Into<Answer>>(&self, mut answer: impl FnMut(&Value) -> A + Send + 'static) {
        self.shared.lock().unwrap().answer = Box::new(move |message| answer(message).into());
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.lock().unwrap().requests.clone()
    }

    /// The accepted messages, each at its first arrival.
    pub fn accepted(&self) -> Vec<Value> {
        let mut seen = HashSet::new();
        let accepted = self.requests().into_iter().filter(|request| request.status == 200);
        accepted.map(|request| request.message).filter(|message| seen.insert(message["id"].to_string())).collect()
    }

    pub async fn wait_for(&self, accepted: usize) -> Vec<Value> {
        eventually(&format!("{accepted} messages are accepted"), async || self.accepted().len() >= accepted).await;
        self.accepted()
    }
}

async fn receive(
    State(shared): State<Arc<Mutex<Shared>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> StatusCode {
    let message = if body.is_empty() { Value::Null } else { serde_json::from_slice(&body).unwrap() };
    let Answer(status, delay) = {
        let mut shared = shared.lock().unwrap();
        let answer = (shared.answer)(&message);
        shared.requests.push(Request {
            line: format!("{method} {uri}"),
            headers,
            body,
            message,
            status: answer.0,
            at: Instant::now(),
        });
        answer
    };
    tokio::time::sleep(delay).await;
    if status == RESET {
        // It ends the connection's task, and unlike a panic prints nothing.
        std::panic::resume_unwind(Box::new(()));
    }
    StatusCode::from_u16(status).unwrap()
}

/// Asserts that the requests came no faster than `per_second`, by their times of arrival alone.
///
/// A request that is held up on its way arrives nearer to the next ones. So the first, which also has to connect, is
/// left out, and the others may be a second short in all. With no limit they come within milliseconds.
#[track_caller]
pub fn assert_rate_limited(requests: &[Request], per_second: u32) {
    let times: Vec<_> = requests[1..].iter().map(|request| request.at).collect();
    let due = Duration::from_secs(times.len() as u64 - 1) / per_second;
    assert!(due >= Duration::from_secs(4), "too few requests to tell");
    let took = times[times.len() - 1] - times[0];
    assert!(took >= due - Duration::from_secs(1), "{} requests came within {took:?}", times.len());
}

pub fn id_of(message: &Value) -> i64 {
    message["data"]["key"]["id"].as_i64().unwrap()
}

/// Each row's amounts, in the order of the messages.
pub fn amounts_by_id(messages: &[Value]) -> BTreeMap<i64, Vec<i64>> {
    let mut amounts = BTreeMap::<_, Vec<_>>::new();
    for message in messages {
        amounts.entry(id_of(message)).or_default().extend(message["data"]["after"]["amount"].as_i64());
    }
    amounts
}

/// What [`amounts_by_id`] gives for all of a table's `history`, in order.
pub fn whole_history(ids: std::ops::Range<i64>, last: i64) -> BTreeMap<i64, Vec<i64>> {
    ids.map(|id| (id, (0..=last).collect())).collect()
}
