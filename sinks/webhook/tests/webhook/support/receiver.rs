//! An HTTP server that records what it is sent.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::{ConnectInfo, DefaultBodyLimit};
use axum::http::{HeaderMap, Method, Uri};
use axum::response::IntoResponse;
use tokio::net::TcpListener;

#[derive(Clone)]
pub struct Request {
    pub peer: SocketAddr,
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}

pub struct Receiver {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Receiver {
    /// `answer` gets each request with its number, from 1.
    pub async fn start<R: IntoResponse>(answer: impl Fn(usize, &Request) -> R + Clone + Send + Sync + 'static) -> Self {
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let log = Arc::clone(&requests);
        let handler = move |ConnectInfo(peer), method, uri, headers, body| async move {
            let request = Request { peer, method, uri, headers, body };
            let mut log = log.lock().unwrap();
            log.push(request.clone());
            answer(log.len(), &request).into_response()
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router = axum::Router::new().fallback(handler).layer(DefaultBodyLimit::disable());
        let service = router.into_make_service_with_connect_info::<SocketAddr>();
        tokio::spawn(axum::serve(listener, service).into_future());
        Self { url, requests }
    }

    pub async fn answering(status: u16) -> Self {
        Self::start(move |_, _| (axum::http::StatusCode::from_u16(status).unwrap(), "some words")).await
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}
