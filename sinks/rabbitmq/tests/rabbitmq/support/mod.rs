//! Sinks, messages and brokers for the tests.

mod node;
mod test_queue;

use std::ops::Range;

use deltafan_core::{Class, Failure, Message, StreamSink};
use deltafan_rabbitmq::RabbitSink;
use deltafan_testkit::sample;
pub use deltafan_testkit::{CertificateAuthority, eventually};
pub use node::Node;
pub use test_queue::TestQueue;

/// A result, reduced to what tests compare.
pub type Outcome = Result<(), (Class, &'static str)>;

/// Whether the brokers are RabbitMQ 4, as under `scripts/test-rabbitmq4`.
pub fn limits_deliveries() -> bool {
    std::env::var_os("DELTAFAN_RABBITMQ4").is_some()
}

pub fn sink(config: serde_json::Value) -> RabbitSink {
    RabbitSink::new(serde_json::from_value(config).unwrap()).unwrap()
}

/// An insert into `public.<table>` whose body is its number, padded to one size so that batches are pipelined.
pub fn message(table: &str, number: i64) -> Message {
    sample::message(table, number, format!("{number:>500}"))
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
