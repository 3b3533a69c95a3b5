//! Secrets in files are read again after a failed login.

use std::fs;

use tempfile::NamedTempFile;

use super::broker::{Broker, PASSWORD};
use crate::support::database::Database;
use crate::support::pipeline::Pipeline;
use crate::support::receiver::Receiver;
use crate::support::records::Table;
use crate::support::{eventually, kafka};

/// A file with this text, and the configuration's reference to it.
fn secret_file(text: &str) -> (NamedTempFile, String) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    let reference = format!("${{file:{}}}", file.path().display());
    (file, reference)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and its jars"]
async fn a_new_kafka_password_is_picked_up_at_the_start_and_while_running() {
    let (broker, receiver, (file, reference)) = (Broker::shared().await, Receiver::up(), secret_file("outdated"));
    let pipeline = broker.pipeline("SCRAM-SHA-512", "rotating", &reference).with_sink("erp", "webhook", &receiver.url);
    let mut payments = broker.table(&pipeline).await;
    broker.produce(payments.insert(1, 0)).await;

    let process = pipeline.spawn(&["run"]);
    process.wait_for_log("Authentication failed").await;
    fs::write(&file, PASSWORD).unwrap();
    receiver.wait_for(1).await;

    let seen = process.log().len();
    let change = ["--alter", "--user", "rotating", "--add-config", "SCRAM-SHA-512=[password=the-next-one]"];
    broker.administer("kafka.admin.ConfigCommand", &change).await;
    eventually("a login fails", async || process.log()[seen..].contains("code=\"credentials\"")).await;
    broker.produce(payments.insert(2, 0)).await;
    fs::write(&file, "the-next-one").unwrap();
    receiver.wait_for(2).await;

    // Only new clients can commit, so this shows that all were replaced.
    broker.produce(payments.insert(3, 0)).await;
    receiver.wait_for(3).await;
    process.stop().await;
    pipeline.catch_up().await.expect_texts(&["erp: 0 delivered"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_new_replica_password_is_picked_up() {
    let (replica, (file, reference)) = (Database::new().await, secret_file("outdated"));
    let password = reqwest::Url::parse(&replica.url).unwrap().password().unwrap().to_owned();
    let url = replica.url.replace(&format!(":{password}@"), &format!(":{reference}@"));
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &url);
    kafka::produce(&[Table::new(&pipeline, "payments", 1).await.insert(1, 7)]).await;

    let process = pipeline.spawn(&["run"]);
    process.wait_for_log("code=\"credentials\"").await;
    fs::write(&file, password).unwrap();
    replica.wait_for("select amount from payments", "7").await;
    process.stop().await;
}
