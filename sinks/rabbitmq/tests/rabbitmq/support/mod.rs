//! Sinks, messages and brokers for the tests.

mod authority;
mod node;
mod relay;
mod scene;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use deltafan_core::{
    Change, Class, Column, Failure, Kind, Message, Offset, Op, Partition, Source, StreamSink, Table, TableId,
    Timestamp, Value,
};
use deltafan_rabbitmq::RabbitSink;

pub use authority::Authority;
pub use node::Node;
pub use relay::Relay;
pub use scene::Scene;

/// A result, reduced to what tests compare.
pub type Outcome = Result<(), (Class, &'static str)>;

pub fn sink(config: serde_json::Value) -> RabbitSink {
    RabbitSink::new(serde_json::from_value(config).unwrap()).unwrap()
}

/// An insert into `public.<table>` whose body is its number, padded to one size so that batches are pipelined.
pub fn message(table: &str, number: i64) -> Message {
    let id = TableId { database: "shop".into(), schema: "public".into(), name: table.into() };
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
        origin: Partition::new("db.changes", 0).at(Offset(number)),
    };
    Message { id: change.id(), body: format!("{number:>500}").into(), change: Arc::new(change), replay: false }
}

pub fn payments(numbers: Range<i64>) -> Vec<Message> {
    numbers.map(|number| message("payment", number)).collect()
}

pub fn outcome(result: Result<(), Failure>) -> Outcome {
    result.map_err(|failure| (failure.class, failure.code))
}

pub async fn send(sink: &RabbitSink, messages: &[Message]) -> Vec<Outcome> {
    sink.send(messages).await.into_iter().map(outcome).collect()
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
