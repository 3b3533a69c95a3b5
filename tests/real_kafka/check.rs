//! `deltafan check`.

use crate::support::database::Database;
use crate::support::kafka;
use crate::support::pipeline::Pipeline;
use crate::support::queue::Queue;
use crate::support::receiver::Receiver;
use crate::support::records::Table;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, PostgreSQL and RabbitMQ"]
async fn check_tries_everything_and_writes_nothing() {
    let (replica, queue, receiver) = (Database::new().await, Queue::new(), Receiver::up());
    let pipeline = queue.attach(Pipeline::new(), "fraud").with_sink("replica", "postgres", &replica.url);
    let pipeline = pipeline.with_sink("erp", "webhook", &receiver.url);
    let mut payments = Table::new(&pipeline, "payments", 2).await;
    kafka::produce(&[payments.insert(1, 0)]).await;

    let group = format!("group {}.erp: Describe, Read", pipeline.name);
    pipeline.command(&["check"]).await.expect_code(0).expect_texts(&[
        &payments.topic,
        "dead-letter will be created",
        &group,
    ]);
    assert!(receiver.requests().is_empty());
    let tables = "select count(*) from pg_tables where schemaname in ('public', 'deltafan')";
    assert_eq!(replica.text(tables).await, "0");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn check_reports_every_problem_with_its_fix() {
    let (replica, receiver) = (Database::new().await, Receiver::down());
    replica.sql("create table payments (id int, amount bigint, note text)").await;
    let mut pipeline =
        Pipeline::new().with_sink("replica", "postgres", &replica.url).with_sink("erp", "webhook", &receiver.url);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&[payments.insert(1, 0)]).await;
    pipeline.config = pipeline.config.replace("topics = [", &format!("topics = ['{}x', ", payments.topic));

    let output = pipeline.command(&["check", "--json"]).await.expect_code(1);
    let report: serde_json::Value = serde_json::from_str(&output.stdout).unwrap();
    let fix = |findings: &serde_json::Value| {
        let error = findings.as_array().unwrap().iter().find(|finding| finding["severity"] == "error").unwrap();
        error["fix"].as_str().unwrap().to_lowercase()
    };
    assert!(fix(&report["kafka"]).contains(&format!("(there is {})", payments.topic)));
    assert!(fix(&report["sinks"]["replica"]).contains("create unique index"));
    assert!(!fix(&report["sinks"]["erp"]).is_empty());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_lossy_connector_and_a_short_token_are_warned_of_without_failing() {
    let receiver = Receiver::up();
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url);
    Table::new(&pipeline, "payments", 1).await;
    pipeline.command(&["check"]).await.expect_code(0).expect_texts(&["  not checked: the settings that are not given"]);
    pipeline
        .command(&["check", "--json"])
        .await
        .expect_code(0)
        .expect_texts(&[r#""connector":[],"connector_unchecked":"the"#, r#""admin":[]"#]);

    let mut pipeline = pipeline.with("[source.connector]\n'decimal.handling.mode' = 'double'");
    pipeline = pipeline.with("[admin]\nlisten = '127.0.0.1:0'\ntoken = 'short'");
    let expected = ["decimals are rounded", "decimal.handling.mode=precise", "admin.token is shorter than 16"];
    pipeline.command(&["check"]).await.expect_code(0).expect_texts(&expected);

    pipeline.config = pipeline.config.replace("'short'", "'${NO_SUCH_TOKEN}'");
    pipeline.command(&["check"]).await.expect_code(2).expect_texts(&["NO_SUCH_TOKEN is not set"]);
}
