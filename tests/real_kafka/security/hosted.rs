//! Dead letters under a hosted cluster's topic policy: at most 8 MiB a record, and 30 days.

use super::broker::{Broker, PASSWORD};
use crate::support::pipeline::Pipeline;
use crate::support::receiver::Receiver;
use crate::support::records::Table;

/// A pipeline whose dead-letter topic the policy applies to, that topic's name, and a table.
async fn hosted(broker: &Broker, receiver: &Receiver, record_bytes: usize) -> (Pipeline, String, Table) {
    let pipeline = broker.pipeline("PLAIN", "trusted", PASSWORD);
    let (letters, topic) = (format!("hosted-{}", pipeline.name), format!("{}.public.payments", pipeline.name));
    broker.create_topic_with(&topic, &[("max.message.bytes", &record_bytes.to_string())]).await;
    let pipeline =
        pipeline.with(format!("[dead_letter]\ntopic = '{letters}'")).with_sink("erp", "webhook", &receiver.url);
    (pipeline, letters, Table::on(topic, "payments", 1))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and its jars"]
async fn letters_get_the_most_that_the_policy_allows_and_are_compressed_only_to_fit() {
    let (broker, receiver) = (Broker::shared().await, Receiver::up());
    let (pipeline, letters, payments) = hosted(&broker, &receiver, 7 << 20).await;
    let expiry = format!("{letters} keeps a dead letter for only 720 hours");
    let foretold = pipeline.command(&["check"]).await.expect_code(0).expect_texts(&["will be created", &expiry]);
    assert!(!foretold.stdout.contains("could not become a dead letter"), "{}", foretold.stdout);

    let (small, noise) = ("no change ".repeat(100), std::iter::repeat_with(|| fastrand::u8(1..)).take(6 << 20));
    for value in [small.clone().into_bytes(), noise.collect(), vec![b'x'; 20 << 20]] {
        broker.produce(payments.raw(1, Some(&value))).await;
    }
    pipeline.catch_up().await.expect_texts(&["3 dead-lettered", "keep its records for good"]);
    assert!(String::from_utf8_lossy(&broker.segment(&letters)).contains(&small));
    pipeline.command(&["check"]).await.expect_texts(&[&format!("{letters} exists"), &expiry]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and its jars"]
async fn check_says_when_a_record_could_not_fit_in_a_letter() {
    let (broker, receiver) = (Broker::shared().await, Receiver::up());
    let (pipeline, letters, payments) = hosted(&broker, &receiver, 8 << 20).await;
    pipeline.command(&["check"]).await.expect_code(0).expect_texts(&[
        &format!("a record of {} may have 8388608 bytes, but {letters} takes only 8388608", payments.topic),
        &format!("lower that of {} to 8379392", payments.topic),
    ]);
}
