//! Letters that are hard to write.

use rdkafka::admin::{AdminOptions, AlterConfig, ResourceSpecifier};
use rdkafka::producer::{FutureProducer, FutureRecord};

use super::list;
use crate::support::pipeline::Pipeline;
use crate::support::receiver::Receiver;
use crate::support::records::Table;
use crate::support::{MAX_WAIT, eventually, kafka};

/// Bytes that no codec can shrink.
fn random_bytes(length: usize) -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u8(..)).take(length).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_record_as_large_as_its_topic_allows_becomes_a_letter() {
    const LIMIT: usize = 12 << 20;
    let receiver = Receiver::up();
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url);
    let topic = format!("{}.public.blobs", pipeline.name);
    kafka::create_topic(&topic, 1, &[("max.message.bytes", &LIMIT.to_string())]).await;
    // A batch and its one record take 74 bytes of the limit. Three are more than is read back at a time.
    let value = random_bytes(LIMIT - 74);
    let producer: FutureProducer = kafka::client().create().unwrap();
    for _ in 0..3 {
        let sent = producer.send(FutureRecord::<(), _>::to(&topic).payload(&value), MAX_WAIT).await;
        sent.map_err(|(error, _)| error).unwrap();
    }
    pipeline.catch_up().await.expect_texts(&["3 dead-lettered"]);
    assert!(pipeline.dead_letters()[0].value == Some(value));
    assert_eq!(super::letters(&pipeline, "list", 0).await.stdout.lines().count(), 3);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_letter_that_cannot_be_written_holds_the_offset_until_it_can() {
    let receiver = Receiver::up();
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url);
    let (group, letter_topic) = (format!("{}.erp", pipeline.name), format!("{}.dead-letter", pipeline.name));
    kafka::create_topic(&letter_topic, 1, &[("max.message.bytes", "1000")]).await;
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&[payments.insert(1, 0), payments.raw(2, Some(&random_bytes(5000))), payments.insert(3, 0)]).await;

    let process = pipeline.spawn(&["run"]);
    process.wait_for_log("a dead letter cannot be written").await;
    process.wait_for_log("max.message.bytes").await;
    eventually("the offset rests at the record", async || kafka::lag(&group, &payments.topic) == 2).await;

    let raised = AlterConfig::new(ResourceSpecifier::Topic(&letter_topic)).set("max.message.bytes", "100000");
    kafka::admin().alter_configs([&raised], &AdminOptions::new()).await.unwrap();
    eventually("the offset moves on", async || kafka::lag(&group, &payments.topic) == 0).await;
    process.stop().await.expect_texts(&["2 delivered, 1 dead-lettered"]);
    assert_eq!(list(&pipeline, "").await.len(), 1);
}
