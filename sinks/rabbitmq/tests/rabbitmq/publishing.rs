//! What reaches a queue, and what is said of the rest.

use deltafan_core::{Class, Message};
use serde_json::json;

use crate::support::*;

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_message_is_persistent_and_carries_its_routing_key_and_type() {
    let queue = TestQueue::new("properties").await;
    let messages = [message("payment", 1), Message { replay: true, ..message("payment", 2) }];
    assert_eq!(send(&queue.sink(json!({"routing_key": "{source}.{table}"})), &messages).await, [Ok(()); 2]);

    let deliveries = queue.deliveries().await;
    assert_eq!(deliveries.len(), 2);
    for delivery in &deliveries {
        let properties = &delivery.properties;
        assert_eq!(delivery.routing_key.as_str(), "dbserver1.payment");
        assert_eq!(properties.delivery_mode(), &Some(2));
        assert_eq!(properties.content_type(), &Some("application/json".into()));
        assert_eq!(properties.kind(), &Some("public.payment.insert".into()));
    }
    queue.delete().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn exactly_the_unroutable_messages_of_a_batch_are_rejected_and_the_rest_keep_their_order() {
    let queue = TestQueue::new("unroutable").await;
    let sink = queue.sink(json!({"queues": [{"name": queue.name, "bindings": ["*.payment.*"]}]}));
    let is_routed = |number: &i64| number % 3 != 0;
    let table = |number| if is_routed(&number) { "payment" } else { "audit" };
    let messages: Vec<_> = (0..900).map(|number| message(table(number), number)).collect();

    let expected = (0..900).map(|number| is_routed(&number).then_some(()).ok_or((Class::Rejected, "unroutable")));
    assert_eq!(send(&sink, &messages).await, expected.collect::<Vec<_>>());
    assert_eq!(queue.numbers().await, (0..900).filter(is_routed).collect::<Vec<_>>());
    queue.delete().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn unroutable_messages_can_be_dropped() {
    let queue = TestQueue::new("drop").await;
    assert_eq!(send(&queue.sink(json!({"queues": [], "on_unroutable": "drop"})), &payments(0..3)).await, [Ok(()); 3]);
    queue.delete().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn an_overlong_routing_key_is_rejected_alone() {
    let queue = TestQueue::new("long-key").await;
    let messages = [message("payment", 1), message(&"x".repeat(256), 2), message(&"x".repeat(255), 3)];
    let outcomes = send(&queue.sink(json!({"routing_key": "{table}"})), &messages).await;
    assert_eq!(outcomes, [Ok(()), Err((Class::Rejected, "routing_key")), Ok(())]);
    assert_eq!(queue.numbers().await, [1, 3]);
    queue.delete().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_full_queue_is_an_outage_for_what_it_does_not_take() {
    let queue = TestQueue::new("full").await;
    let arguments = json!({"x-max-length": 2, "x-overflow": "reject-publish"});
    let sink = queue.sink(json!({"queues": [{"name": queue.name, "type": "classic", "arguments": arguments}]}));
    assert_eq!(send(&sink, &payments(0..3)).await, [Ok(()), Ok(()), Err((Class::Outage, "nacked"))]);
    queue.delete().await;
}
