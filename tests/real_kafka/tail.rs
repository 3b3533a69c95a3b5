//! `deltafan tail` on topics.

use std::sync::Arc;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::pipeline::{Pipeline, Process, deltafan};
use crate::support::receiver::Receiver;
use crate::support::recordings::Recording;
use crate::support::records::Table;
use crate::support::registry::Registry;
use crate::support::{kafka, service};

/// Without a configuration file.
fn tail(topic: &str, args: &[&str]) -> Process {
    let folder = Arc::new(TempDir::new().unwrap());
    let base = ["tail", "--brokers", &service("KAFKA_BROKERS"), "--topic", topic];
    Process::start(deltafan().current_dir(folder.path()).args(base).args(args), folder.clone())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn tail_prints_the_messages_that_a_webhook_gets() {
    let (receiver, recording) = (Receiver::up(), Recording::open("payments"));
    let registry = Registry::of(&recording).await;
    let pipeline = Pipeline::new().with(registry.table()).with_sink("erp", "webhook", &receiver.url);
    let records = recording.records("avro", &pipeline).await;
    kafka::produce(&records).await;
    pipeline.catch_up().await;
    let mut posted: Vec<_> =
        receiver.requests().iter().map(|request| String::from_utf8(request.body.to_vec()).unwrap()).collect();
    posted.sort();

    let (changes, all) = (posted.len().to_string(), records.len().to_string());
    let args = ["--from-beginning", "--json", "--schema-registry", &registry.url, "--max-messages", &changes];
    let by_flags = tail(&records[0].topic, &args).wait().await;
    let by_config = pipeline.command(&["tail", "--from-beginning", "--json", "--max-messages", &all]).await;
    for output in [by_flags, by_config] {
        let mut printed: Vec<_> = output.expect_code(0).stdout.lines().map(String::from).collect();
        printed.sort();
        assert_eq!(printed, posted);
    }
    let groups = kafka::admin().inner().fetch_group_list(Some("deltafan-tail"), crate::support::MAX_WAIT).unwrap();
    assert!(groups.groups().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn tail_starts_at_the_end_and_stops_at_a_bad_record_unless_told() {
    let pipeline = Pipeline::new();
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&[payments.insert(1, 10), payments.raw(2, Some(b"?"))]).await;
    let process = tail(&payments.topic, &["--max-messages", "1", "--json"]);
    process.wait_for_log("reading").await;
    kafka::produce(&[payments.update(1, 11)]).await;
    assert_eq!(
        serde_json::from_str::<Value>(&process.wait().await.expect_code(0).stdout).unwrap()["data"]["op"],
        "update"
    );

    tail(&payments.topic, &["--from-beginning"]).wait().await.expect_code(1).expect_texts(&[
        "insert",
        "[0]@1",
        "--skip-message-on-error",
    ]);
    let output =
        tail(&payments.topic, &["--from-beginning", "--skip-message-on-error", "--max-messages", "2"]).wait().await;
    output
        .expect_code(0)
        .expect_texts(&[r#"update    public.payments  key {"id":1}  after {"id":1,"amount":11,"note":null}"#]);
    tail("no.such.topic", &[]).wait().await.expect_code(1).expect_texts(&["no.such.topic does not exist"]);
}
