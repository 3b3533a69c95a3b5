//! Declaring, and `deltafan check`.

use deltafan_core::{Class, Severity, Sink};
use deltafan_rabbitmq::RabbitSink;
use lapin::ExchangeKind;
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use serde_json::json;

use crate::support::*;

async fn findings(sink: &RabbitSink, severity: Severity, words: &str) -> usize {
    sink.check(&[]).await.iter().filter(|found| found.severity == severity && found.message.contains(words)).count()
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn check_declares_nothing_and_prepare_declares_a_quorum_queue() {
    let queue = TestQueue::new("prepare").await;
    let sink = queue.sink(json!({}));
    for _ in 0..2 {
        assert_eq!(findings(&sink, Severity::Ok, "will be declared").await, 2);
    }
    sink.prepare().await.unwrap();
    assert_eq!(findings(&sink, Severity::Ok, "exists").await, 2);

    // The broker takes a second declaration only if it equals the first.
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
    let durable = QueueDeclareOptions { durable: true, ..Default::default() };
    if limits_deliveries() {
        arguments.insert("x-delivery-limit".into(), AMQPValue::LongLongInt(i32::MAX.into()));
    }
    queue.channel().await.queue_declare(queue.name.clone().into(), durable, arguments).await.unwrap();
    queue.delete().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn an_exchange_and_a_queue_of_other_types_are_used_as_they_are() {
    let queue = TestQueue::new("existing").await;
    let (channel, name) = (queue.channel().await, || queue.name.clone().into());
    channel.exchange_declare(name(), ExchangeKind::Fanout, Default::default(), Default::default()).await.unwrap();
    queue.sink(json!({"queues": [{"name": queue.name, "type": "classic"}]})).prepare().await.unwrap();

    let sink = queue.sink(json!({"queues": [{"name": queue.name, "arguments": {"x-max-length": 9}}]}));
    assert_eq!(send(&sink, &payments(0..2)).await, [Ok(()); 2]);
    assert_eq!(queue.numbers().await, [0, 1]);
    queue.delete().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_refusal_is_not_repeated_under_a_low_channel_max() {
    let queue = TestQueue::new("channels").await;
    let (url, other) = (format!("{}?channel_max=2", queue.url), format!("{}.other", queue.name));
    queue.sink(json!({"queues": [{"name": queue.name, "type": "classic"}]})).prepare().await.unwrap();

    let sink = queue.sink(json!({"url": url, "queues": [{"name": other}, {"name": other}, {"name": queue.name}]}));
    assert_eq!(findings(&sink, Severity::Ok, "exists").await, 2);
    assert_eq!(send(&sink, &payments(0..2)).await, [Ok(()); 2]);
    assert_eq!(queue.numbers().await, [0, 1]);
    queue.channel().await.queue_delete(other.into(), Default::default()).await.unwrap();
    queue.delete().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn an_argument_that_the_broker_refuses_blocks_with_its_reason() {
    let queue = TestQueue::new("bad-argument").await;
    let sink = queue.sink(json!({"queues": [{"name": queue.name, "arguments": {"x-max-length": "many"}}]}));
    let failure = sink.prepare().await.unwrap_err();
    assert_eq!((failure.class, failure.code), (Class::Blocked, "topology"));
    assert!(failure.message.contains("x-max-length"), "{failure}");
    queue.delete().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_deleted_exchange_is_an_outage_and_is_declared_again() {
    let queue = TestQueue::new("deleted").await;
    let sink = queue.sink(json!({}));
    assert_eq!(send(&sink, &payments(0..1)).await, [Ok(())]);
    queue.delete().await;

    assert_eq!(send(&sink, &payments(0..200)).await, [Err((Class::Outage, "no_exchange")); 200]);
    assert_eq!(send(&sink, &payments(1..3)).await, [Ok(()); 2]);
    assert_eq!(queue.numbers().await, [1, 2]);
    queue.delete().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_missing_exchange_blocks_a_sink_that_may_not_declare() {
    let queue = TestQueue::new("undeclared").await;
    let sink = queue.sink(json!({"declare": false, "queues": []}));
    assert_eq!(findings(&sink, Severity::Error, "no exchange").await, 1);
    assert_eq!(send(&sink, &payments(0..2)).await, [Err((Class::Blocked, "no_exchange")); 2]);
}
