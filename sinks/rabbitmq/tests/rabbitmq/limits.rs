//! A broker's size limit, permissions and alarms, each on a private node.

use deltafan_core::{Class, Message, Severity, Sink};
use serde_json::json;

use crate::support::*;

async fn node(settings: &str) -> (Node, TestQueue) {
    let node = Node::start(|address| format!("listeners.tcp.default = {address}\n{settings}")).await;
    let queue = TestQueue::at(node.url("guest:guest"), "limits").await;
    (node, queue)
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn an_oversized_message_is_rejected_alone_and_its_neighbours_arrive_once() {
    let (_node, queue) = node("max_message_size = 4096").await;
    let mut messages = payments(0..8);
    for (index, size) in [(2, 4097), (3, 4096), (6, 1_000_000)] {
        messages[index] =
            Message { body: (" ".repeat(size - 1) + &index.to_string()).into(), ..messages[index].clone() };
    }
    let too_large = Err((Class::Rejected, "too_large"));
    let expected = [Ok(()), Ok(()), too_large, Ok(()), Ok(()), Ok(()), too_large, Ok(())];
    assert_eq!(send(&queue.sink(json!({})), &messages).await, expected);
    assert_eq!(queue.numbers().await, [0, 1, 3, 4, 5, 7]);
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn without_declaring_the_right_to_publish_is_enough() {
    let (node, queue) = node("").await;
    node.control(&["add_user", "writer", "secret"]).await;
    node.control(&["set_permissions", "writer", "^$", "^test", "^$"]).await;
    let url = node.url("writer:secret");
    assert_eq!(outcome(queue.sink(json!({"url": url})).prepare().await), Err((Class::Blocked, "permission")));

    queue.sink(json!({})).prepare().await.unwrap();
    let sink = queue.sink(json!({"url": url, "declare": false, "queues": []}));
    assert!(sink.check(&[]).await.iter().all(|finding| finding.severity < Severity::Error));
    sink.prepare().await.unwrap();
    assert_eq!(send(&sink, &payments(0..2)).await, [Ok(()); 2]);

    let forbidden = queue.sink(json!({"url": url, "exchange": "amq.topic", "declare": false, "queues": []}));
    assert_eq!(send(&forbidden, &payments(0..2)).await, [Err((Class::Blocked, "permission")); 2]);
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn an_alarm_is_an_outage_that_leaves_no_connection_behind() {
    let (node, queue) = node("heartbeat = 5").await;
    let sink = queue.sink(json!({"timeout": "2s"}));
    node.control(&["set_vm_memory_high_watermark", "0"]).await;
    for _ in 0..2 {
        let is_blocked = async || send(&sink, &payments(0..2)).await == [Err((Class::Outage, "alarm")); 2];
        eventually("the alarm blocks the sink", is_blocked).await;
    }
    let is_gone = async || !node.control(&["list_connections", "client_properties"]).await.contains("deltafan");
    eventually("the broker has no connection from the sink", is_gone).await;

    node.control(&["set_vm_memory_high_watermark", "0.9"]).await;
    eventually("the sink delivers", async || send(&sink, &payments(0..2)).await == [Ok(()); 2]).await;
}
