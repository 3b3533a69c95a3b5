//! A row far above Kafka's default limit.

use serde_json::json;

use crate::support::database::Database;
use crate::support::kafka;
use crate::support::pipeline::Pipeline;
use crate::support::queue::Queue;
use crate::support::receiver::Receiver;
use crate::support::records::Table;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, PostgreSQL and RabbitMQ"]
async fn a_row_of_ten_megabytes_reaches_every_sink() {
    let (replica, mut queue, receiver) = (Database::new().await, Queue::new(), Receiver::up());
    let pipeline = queue.attach(Pipeline::new(), "fraud").with_sink("replica", "postgres", &replica.url);
    let pipeline = pipeline.with_sink("erp", "webhook", &receiver.url);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    payments.topic.push_str("_large");
    kafka::create_topic(&payments.topic, 1, &[("max.message.bytes", "20000000")]).await;
    // Random, so that compression leaves it larger than a fetch.
    let note: String = std::iter::repeat_with(fastrand::alphanumeric).take(10 << 20).collect();
    let large = payments.change("c", 1, json!({"id": 1, "amount": 0, "note": note}));
    kafka::produce(&[large, payments.insert(2, 0)]).await;

    pipeline.catch_up().await.expect_texts(&["erp: 2 delivered", "fraud: 2 delivered", "replica: 2 delivered"]);
    // Not `assert_eq`, which would print the note.
    assert!(replica.text("select note from payments where id = 1").await == note);
    for messages in [queue.messages(2).await, receiver.accepted()] {
        assert!(messages.iter().any(|message| message["data"]["after"]["note"] == note));
    }
}
