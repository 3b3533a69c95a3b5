//! Queues that would drop messages which they have confirmed.

use deltafan_core::{Class, Finding, Severity, Sink};
use deltafan_rabbitmq::RabbitSink;
use lapin::options::{BasicGetOptions, BasicRejectOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use serde_json::json;

use crate::support::*;

async fn warnings(sink: &RabbitSink) -> Vec<Finding> {
    sink.check(&[]).await.into_iter().filter(|finding| finding.severity > Severity::Ok).collect()
}

/// Turns the queue's one message away more often than RabbitMQ 4 allows by default.
async fn survives_redeliveries(queue: &TestQueue) {
    let channel = queue.channel().await;
    for _ in 0..25 {
        eventually("the message is delivered again", async || {
            let got = channel.basic_get(queue.name.clone().into(), BasicGetOptions::default()).await.unwrap();
            let Some(got) = got else { return false };
            got.reject(BasicRejectOptions { requeue: true }).await.unwrap()
        })
        .await;
    }
    eventually("the message is still there", async || queue.numbers().await == [0]).await;
}

/// Sends more than fits, one at a time.
async fn keeps_what_it_confirms(queue: &TestQueue, sink: &RabbitSink) {
    let mut confirmed = Vec::new();
    for number in 0..12 {
        match send(sink, &[message("payment", number)]).await[0] {
            Ok(()) => confirmed.push(number),
            refused => assert_eq!(refused, Err((Class::Outage, "nacked"))),
        }
    }
    assert!(confirmed.len() < 12);
    assert_eq!(queue.numbers().await, confirmed);
}

/// Declares the queue as release 0.1.0 did, with room for two messages.
async fn declare_as_before(queue: &TestQueue) {
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
    arguments.insert("x-max-length".into(), AMQPValue::LongLongInt(2));
    let durable = QueueDeclareOptions { durable: true, ..Default::default() };
    queue.channel().await.queue_declare(queue.name.clone().into(), durable, arguments).await.unwrap();
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_message_outlasts_any_number_of_redeliveries() {
    for arguments in [json!({}), json!({"x-delivery-limit": -1})] {
        let queue = TestQueue::new("redeliveries").await;
        let sink = queue.sink(json!({"queues": [{"name": queue.name, "arguments": arguments}]}));
        assert_eq!(send(&sink, &payments(0..1)).await, [Ok(())]);
        survives_redeliveries(&queue).await;
        assert_eq!(warnings(&sink).await, []);
        queue.delete().await;
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_full_queue_refuses_the_new_message_and_keeps_the_old() {
    for (kind, arguments) in [("quorum", json!({"x-max-length": 2})), ("classic", json!({"x-max-length-bytes": 1200}))]
    {
        let queue = TestQueue::new("full").await;
        let sink = queue.sink(json!({"queues": [{"name": queue.name, "type": kind, "arguments": arguments}]}));
        keeps_what_it_confirms(&queue, &sink).await;
        assert_eq!(warnings(&sink).await, []);
        queue.delete().await;
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_queue_that_is_asked_to_drop_its_oldest_does() {
    let queue = TestQueue::new("asked").await;
    let arguments = json!({"x-max-length": 2, "x-overflow": "drop-head"});
    let sink = queue.sink(json!({"queues": [{"name": queue.name, "type": "classic", "arguments": arguments}]}));
    assert_eq!(send(&sink, &payments(0..5)).await, [Ok(()); 5]);
    assert_eq!(queue.numbers().await, [3, 4]);
    assert_eq!(warnings(&sink).await, []);
    queue.delete().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_queue_declared_earlier_keeps_working_and_the_advised_policy_fixes_it() {
    let node = Node::start(|address| format!("listeners.tcp.default = {address}")).await;
    let queue = TestQueue::at(node.url("guest:guest"), "earlier").await;
    declare_as_before(&queue).await;
    let sink = |limit| queue.sink(json!({"queues": [{"name": queue.name, "arguments": {"x-max-length": limit}}]}));
    let (sink, edited) = (sink(2), sink(9));
    sink.prepare().await.unwrap();

    let found = warnings(&sink).await;
    assert_eq!(found, warnings(&edited).await);
    let [Finding { severity: Severity::Warning, message, fix: Some(fix) }] = &found[..] else { panic!("{found:?}") };
    assert!(message.contains("oldest messages"), "{message}");
    assert_eq!(message.contains("20 redeliveries"), limits_deliveries(), "{message}");

    let command = fix.strip_prefix("run: rabbitmqctl ").unwrap().split(';').next().unwrap();
    node.control(&Vec::from_iter(command.split(' ').map(|word| word.trim_matches('\'')))).await;
    assert_eq!(send(&sink, &payments(0..1)).await, [Ok(())]);
    survives_redeliveries(&queue).await;
    keeps_what_it_confirms(&queue, &sink).await;
}
