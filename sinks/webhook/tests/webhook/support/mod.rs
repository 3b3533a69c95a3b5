//! Sinks, messages and servers for the tests.

mod authority;
mod receiver;

use std::sync::Arc;

use deltafan_core::{
    Change, Class, Column, Failure, Kind, Message, Offset, Op, Partition, Source, StreamSink, Table, TableId,
    Timestamp, Value,
};
use deltafan_webhook::WebhookSink;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

pub use authority::Authority;
pub use receiver::Receiver;

pub fn sink(config: serde_json::Value) -> WebhookSink {
    WebhookSink::new(serde_json::from_value(config).unwrap()).unwrap()
}

pub fn message(number: i64) -> Message {
    let id = TableId { database: "shop".into(), schema: "public".into(), name: "payment".into() };
    let table = Table {
        source_name: "db".into(),
        id,
        columns: vec![Column::new("id", Kind::Int64)],
        key: vec![0],
        binary_mode: Default::default(),
    };
    let change = Change {
        op: Op::Insert,
        table: Arc::new(table),
        key: vec![Value::Int(number)],
        before: None,
        after: Some(vec![Value::Int(number)]),
        rekeyed: false,
        envelope: None,
        source: Source { committed_at: Timestamp::EPOCH, transaction_id: None, position: None },
        origin: Partition::new("db.public.payment", 0).at(Offset(number)),
    };
    Message { id: change.id(), body: format!(r#"{{"n":{number}}}"#).into(), change: Arc::new(change), replay: false }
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
