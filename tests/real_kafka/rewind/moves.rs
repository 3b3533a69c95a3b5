//! Where a rewind takes a sink, and when it refuses.

use std::time::{Duration, SystemTime};

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::Fixture;
use crate::support::eventually;
use crate::support::kafka::{self, Record};
use crate::support::records::Table;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn going_back_to_a_time_repeats_records_and_does_not_take_them_for_resends() {
    let mut fixture = Fixture::new().await;
    fixture.insert(0..2).await;
    fixture.pipeline.catch_up().await;
    let between = humantime::format_rfc3339_millis(SystemTime::now());
    fixture.insert(2..5).await;
    fixture.pipeline.catch_up().await;

    fixture.rewind_both("--to earliest --dry-run --json", 0, &["\"repeated\":5"]).await;
    fixture.rewind_both(&format!("--to {between}"), 0, &["from 5 to 2, 3 repeated"]).await;
    assert_eq!(kafka::lag(&format!("{}.replica", fixture.pipeline.name), &fixture.payments.topic), 3);
    fixture.pipeline.catch_up().await.expect_texts(&["erp: 3 delivered\n", "replica: 3 delivered\n"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn only_a_stopped_sink_moves_and_no_other_with_it() {
    let mut fixture = Fixture::new().await;
    fixture.insert(0..1).await;
    let process = fixture.pipeline.spawn(&["run"]);
    fixture.receiver.wait_for(1).await;
    fixture.replica.wait_for("select id from payments", "0").await;
    fixture.rewind_both("--to latest", 1, &["has members that are running"]).await;
    process.stop().await;

    fixture.insert(1..4).await;
    fixture.rewind("erp", "--to latest --topic nothing", 1).await.expect_texts(&["reads no topic"]);
    fixture.rewind("erp", "--to latest --topic *.payments[0]", 0).await.expect_texts(&["from 1 to 4, 3 skipped"]);
    fixture.pipeline.catch_up().await.expect_texts(&["erp: 0 delivered\n", "replica: 3 delivered\n"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_sink_takes_over_exactly_where_a_stopped_group_left_off() {
    let mut fixture = Fixture::new().await;
    fixture.insert(0..4).await;
    let _never_written = Table::new(&fixture.pipeline, "refunds", 1).await;
    let group = format!("connect-{}", fixture.pipeline.name);
    let flags = format!("--to group:{group}");
    fixture.rewind_both(&flags, 1, &["has no offset for"]).await;

    let mut config = kafka::client();
    let connector: BaseConsumer =
        config.remove("message.max.bytes").set("group.id", &group).set("enable.auto.commit", "false").create().unwrap();
    connector.subscribe(&[&fixture.payments.topic]).unwrap();
    eventually("the connector has joined", async || {
        connector.poll(Duration::from_millis(50));
        connector.assignment().unwrap().count() > 0
    })
    .await;
    let mut offsets = TopicPartitionList::new();
    offsets.add_partition_offset(&fixture.payments.topic, 0, Offset::Offset(2)).unwrap();
    connector.commit(&offsets, CommitMode::Sync).unwrap();
    fixture.rewind_both(&flags, 1, &["has members that are running"]).await;

    drop(connector);
    fixture.rewind_both(&flags, 0, &["from no position to 2"]).await;
    fixture.pipeline.catch_up().await;
    fixture.expect_ids(&[2, 3]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_keyless_table_is_read_again_only_when_emptied_and_from_its_beginning() {
    let mut fixture = Fixture::new().await;
    let mut history = Table::new(&fixture.pipeline, "history", 1).await;
    kafka::produce(&[Record { key: None, ..history.insert(1, 0) }]).await;
    fixture.insert(0..2).await;
    fixture.pipeline.catch_up().await;
    let between = humantime::format_rfc3339_millis(SystemTime::now());
    kafka::produce(&[Record { key: None, ..history.insert(1, 0) }]).await;
    fixture.pipeline.catch_up().await;

    fixture.rewind("replica", "--to earliest", 1).await.expect_texts(&["would double", "public.history"]);
    fixture.rewind("replica", &format!("--to {between} --empty-keyless"), 1).await.expect_texts(&["--to earliest"]);
    fixture.rewind("replica", "--to earliest --topic *.payments", 0).await;
    fixture.rewind("replica", "--to earliest --empty-keyless", 0).await.expect_texts(&["history has no key"]);
    let counts = "select (select count(*) from history), (select count(*) from payments)";
    assert_eq!(fixture.replica.text(counts).await, "0|2");
    fixture.pipeline.catch_up().await;
    assert_eq!(fixture.replica.text(counts).await, "2|2");
}
