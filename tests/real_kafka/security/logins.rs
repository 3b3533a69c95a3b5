//! Each way of logging in to Kafka, done right and done wrong.

use std::path::Path;
use std::time::{Duration, Instant};

use deltafan_testkit::CertificateAuthority;
use futures_util::future::join_all;

use super::broker::{Broker, PASSWORD, pipeline_at};
use crate::support::pipeline::Pipeline;
use crate::support::receiver::Receiver;

const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

/// The properties of a client that trusts `ca` and shows `identity`.
fn tls(ca: &Path, identity: Option<&Path>) -> String {
    let shown = identity.map(|file| format!("ssl.certificate.location = {file:?}\nssl.key.location = {file:?}"));
    format!("security.protocol = 'SSL'\nssl.ca.location = {ca:?}\n{}", shown.unwrap_or_default())
}

async fn expect_delivery(broker: &Broker, pipeline: Pipeline) {
    let receiver = Receiver::up();
    let pipeline = pipeline.with_sink("erp", "webhook", &receiver.url);
    broker.produce(broker.table(&pipeline).await.insert(1, 0)).await;
    pipeline.catch_up().await;
    assert_eq!(receiver.accepted().len(), 1);
}

/// Both commands must give up soon and say why.
async fn expect_refusal(pipeline: Pipeline, cause: &[&str]) {
    let (receiver, began) = (Receiver::up(), Instant::now());
    let pipeline = pipeline.with_sink("erp", "webhook", &receiver.url);
    for output in join_all([pipeline.command(&["check"]), pipeline.command(&["run", "--until-caught-up"])]).await {
        output.expect_code(1).expect_texts(cause);
    }
    assert!(began.elapsed() < Duration::from_secs(30), "it took {:?}", began.elapsed());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and its jars"]
async fn a_client_certificate_from_a_private_authority_logs_in() {
    let broker = Broker::shared().await;
    let properties = tls(&broker.authority.file, Some(&broker.authority.issue_bundle("trusted")));
    expect_delivery(&broker, pipeline_at(&broker.tls_address, &properties)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and its jars"]
async fn a_broker_is_refused_if_its_certificate_has_another_authority_or_name() {
    let (broker, other) = (Broker::shared().await, CertificateAuthority::new("another authority"));
    let identity = broker.authority.issue_bundle("trusted");
    let other_authority = pipeline_at(&broker.tls_address, &tls(&other.file, Some(&identity)));
    let by_name = broker.tls_address.replace("127.0.0.1", "localhost");
    let other_name = pipeline_at(&by_name, &tls(&broker.authority.file, Some(&identity)));
    let cause = ["certificate verify failed", "check the ssl.* settings"];
    join_all([other_authority, other_name].map(|pipeline| expect_refusal(pipeline, &cause))).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and its jars"]
async fn a_missing_or_forged_client_certificate_is_named_as_the_cause() {
    let broker = Broker::shared().await;
    // A certificate is sent only if its issuer has a name that the broker asks for.
    let namesake = CertificateAuthority::new("the cluster's authority");
    let pipelines = [None, Some(namesake.issue_bundle("trusted"))]
        .map(|identity| pipeline_at(&broker.tls_address, &tls(&broker.authority.file, identity.as_deref())));
    join_all(pipelines.map(|pipeline| expect_refusal(pipeline, &["alert", "certificate", "check the ssl.* settings"])))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and its jars"]
async fn plain_and_scram_log_in() {
    let broker = Broker::shared().await;
    for mechanism in MECHANISMS {
        expect_delivery(&broker, broker.pipeline(mechanism, "trusted", PASSWORD)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and its jars"]
async fn a_wrong_password_is_named_as_the_cause() {
    let broker = Broker::shared().await;
    let cause = ["Authentication failed", "check the sasl.* settings"];
    for mechanism in MECHANISMS {
        expect_refusal(broker.pipeline(mechanism, "trusted", "mistaken"), &cause).await;
    }
}
