//! Secrets in files are read again after a failed login.

use std::fs;

use tempfile::NamedTempFile;

use super::broker::{Broker, PASSWORD};
use crate::support::database::Database;
use crate::support::pipeline::{Pipeline, Process};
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

/// Two webhooks with more keys, both of which have delivered a first change.
async fn two_flowing_sinks(erp_keys: &str, crm_keys: &str) -> ([Receiver; 2], Table, Process, Pipeline) {
    let (erp, crm) = (Receiver::up(), Receiver::up());
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &erp.url).with(erp_keys);
    let pipeline = pipeline.with_sink("crm", "webhook", &crm.url).with(crm_keys);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&[payments.insert(1, 0)]).await;
    let process = pipeline.spawn(&["run"]);
    tokio::join!(erp.wait_for(1), crm.wait_for(1));
    ([erp, crm], payments, process, pipeline)
}

/// Waits for a request with this key, and accepts all from then on.
async fn accept_key(receiver: &Receiver, key: &str) {
    let has_come = async || receiver.requests().iter().any(|request| request.headers["x-key"] == key);
    eventually("a request has the new key", has_come).await;
    receiver.answer(|_| 200);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_new_secret_is_used_before_a_login_fails_while_another_sink_flows_on_without_a_rebalance() {
    let (file, reference) = secret_file("old");
    let (others_file, others) = secret_file("old");
    let [erp_keys, crm_keys] = [reference, others].map(|reference| format!("headers.x-key = '{reference}'"));
    let ([erp, crm], mut payments, process, _pipeline) = two_flowing_sinks(&erp_keys, &crm_keys).await;
    fs::remove_file(&others_file).unwrap();
    process.wait_for_log("cannot read the file").await;

    // An edit that nobody has asked to be loaded is not taken along.
    fs::write(&process.config, "half an edit").unwrap();
    fs::write(&file, "new").unwrap();
    process.wait_for_log("took up the changed files of secrets").await;
    kafka::produce(&[payments.insert(2, 0)]).await;
    tokio::join!(erp.wait_for(2), crm.wait_for(2));
    assert_eq!(Vec::from_iter(erp.requests().iter().map(|request| request.headers["x-key"].clone())), ["old", "new"]);
    assert_eq!(["erp", "crm"].map(|sink| process.assignments(sink)), [2, 1]);
    process.stop().await.expect_texts(&["erp: 2 delivered\n", "crm: 2 delivered\n"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_new_secret_is_used_once_another_sinks_half_written_file_is_whole() {
    let ((key_file, key), (timeout_file, timeout)) = (secret_file("old"), secret_file("5s"));
    let ([erp, _crm], mut payments, process, _pipeline) =
        two_flowing_sinks(&format!("headers.x-key = '{key}'"), &format!("timeout = '{timeout}'")).await;

    fs::write(&timeout_file, "").unwrap();
    fs::write(&key_file, "new").unwrap();
    erp.answer(|_| 401);
    kafka::produce(&[payments.insert(2, 0)]).await;
    process.wait_for_log("cannot be used").await;
    fs::write(&timeout_file, "5s").unwrap();
    accept_key(&erp, "new").await;
    erp.wait_for(2).await;
    assert_eq!(process.assignments("crm"), 1);
    process.stop().await;
}
