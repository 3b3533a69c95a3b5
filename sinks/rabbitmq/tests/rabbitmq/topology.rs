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
    let scene = Scene::new("prepare").await;
    let sink = scene.sink(json!({}));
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
    scene.channel().await.queue_declare(scene.name.clone().into(), durable, arguments).await.unwrap();
    scene.clear().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn an_exchange_and_a_queue_of_other_types_are_used_as_they_are() {
    let scene = Scene::new("existing").await;
    let (channel, name) = (scene.channel().await, || scene.name.clone().into());
    channel.exchange_declare(name(), ExchangeKind::Fanout, Default::default(), Default::default()).await.unwrap();
    scene.sink(json!({"queues": [{"name": scene.name, "type": "classic"}]})).prepare().await.unwrap();

    let sink = scene.sink(json!({"queues": [{"name": scene.name, "arguments": {"x-max-length": 9}}]}));
    assert_eq!(send(&sink, &payments(0..2)).await, [Ok(()); 2]);
    assert_eq!(scene.numbers().await, [0, 1]);
    scene.clear().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_refusal_is_not_heard_again_however_few_channels_there_may_be() {
    let scene = Scene::new("channels").await;
    let (url, other) = (format!("{}?channel_max=2", scene.url), format!("{}.other", scene.name));
    scene.sink(json!({"queues": [{"name": scene.name, "type": "classic"}]})).prepare().await.unwrap();

    let sink = scene.sink(json!({"url": url, "queues": [{"name": other}, {"name": other}, {"name": scene.name}]}));
    assert_eq!(findings(&sink, Severity::Ok, "exists").await, 2);
    assert_eq!(send(&sink, &payments(0..2)).await, [Ok(()); 2]);
    assert_eq!(scene.numbers().await, [0, 1]);
    scene.channel().await.queue_delete(other.into(), Default::default()).await.unwrap();
    scene.clear().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn an_argument_that_the_broker_refuses_blocks_with_its_reason() {
    let scene = Scene::new("bad-argument").await;
    let sink = scene.sink(json!({"queues": [{"name": scene.name, "arguments": {"x-max-length": "many"}}]}));
    let failure = sink.prepare().await.unwrap_err();
    assert_eq!((failure.class, failure.code), (Class::Blocked, "topology"));
    assert!(failure.message.contains("x-max-length"), "{failure}");
    scene.clear().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_deleted_exchange_is_an_outage_and_is_declared_again() {
    let scene = Scene::new("deleted").await;
    let sink = scene.sink(json!({}));
    assert_eq!(send(&sink, &payments(0..1)).await, [Ok(())]);
    scene.clear().await;

    assert_eq!(send(&sink, &payments(0..200)).await, [Err((Class::Outage, "no_exchange")); 200]);
    assert_eq!(send(&sink, &payments(1..3)).await, [Ok(()); 2]);
    assert_eq!(scene.numbers().await, [1, 2]);
    scene.clear().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_missing_exchange_blocks_a_sink_that_may_not_declare() {
    let scene = Scene::new("undeclared").await;
    let sink = scene.sink(json!({"declare": false, "queues": []}));
    assert_eq!(findings(&sink, Severity::Error, "no exchange").await, 1);
    assert_eq!(send(&sink, &payments(0..2)).await, [Err((Class::Blocked, "no_exchange")); 2]);
}
