//! Sinks, messages and servers for the tests.

mod receiver;

use deltafan_core::{Class, Failure, Message, StreamSink};
pub use deltafan_testkit::CertificateAuthority;
use deltafan_testkit::sample;
use deltafan_webhook::WebhookSink;
pub use receiver::Receiver;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

pub fn sink(config: serde_json::Value) -> WebhookSink {
    WebhookSink::new(serde_json::from_value(config).unwrap()).unwrap()
}

pub fn message(number: i64) -> Message {
    sample::message("payment", number, format!(r#"{{"n":{number}}}"#))
}

pub async fn send(sink: &WebhookSink) -> Result<(), Failure> {
    sink.send(&[message(1)]).await.remove(0)
}

/// The class and code with which a message fails.
pub async fn failure(sink: &WebhookSink) -> (Class, &'static str) {
    let failure = send(sink).await.unwrap_err();
    (failure.class, failure.code)
}

/// A URL that refuses connections for as long as the socket lives.
pub fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

/// The URL of a server that hands each connection to `serve`, for what no HTTP library would do.
pub async fn raw_server<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> String
where
    F: Future<Output = ()> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(stream));
        }
    });
    url
}

/// Reads a request's head, and answers with exactly these bytes.
pub async fn reply(stream: &mut TcpStream, bytes: &str) {
    let mut lines = BufReader::new(&mut *stream).lines();
    while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
    stream.write_all(bytes.as_bytes()).await.unwrap();
}

/// Keeps a connection open, and silent, until the client closes it.
pub async fn stall(mut stream: TcpStream) {
    let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
}
