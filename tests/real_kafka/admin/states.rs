use std::time::SystemTime;

use reqwest::Method;
use serde_json::json;

use super::webhook;
use crate::support::admin::AdminProcess;
use crate::support::pipeline::Pipeline;
use crate::support::receiver::{Receiver, id_of};
use crate::support::records::Table;
use crate::support::{eventually, kafka, service};

async fn probes(admin: &AdminProcess) -> [u16; 2] {
    let probe = async |path| admin.request(Method::GET, path).send().await.unwrap().status().as_u16();
    [probe("healthz").await, probe("readyz").await]
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn each_state_comes_with_its_cause_and_fails_no_probe() {
    let receiver = Receiver::up();
    receiver.answer(|message| if id_of(message) == 0 { 500 } else { 200 });
    let (pipeline, mut payments) = webhook(&receiver, "retry.max_attempts = 100000", 3).await;
    let admin = AdminProcess::start(&pipeline).await;

    let sink = admin.wait_for("erp", |sink| sink["state"] == "retrying" && sink["next_retry"].is_string()).await;
    assert_eq!(sink["error"]["code"], "http_500");
    assert_eq!(sink["error"]["origin"], format!("{}[0]@0", payments.topic));
    admin.wait_for("erp", |sink| sink["lag"]["records"] == 3 && sink["buffer"]["used"].as_u64() > Some(0)).await;

    for (status, state) in [(503, "waiting"), (401, "blocked")] {
        receiver.answer(move |_| status);
        let sink = admin.wait_for_state("erp", state).await;
        assert!(sink["error"]["message"].as_str().unwrap().contains(&status.to_string()), "{sink}");
        assert_eq!(probes(&admin).await, [200, 200]);
    }
    assert!(admin.wait_for_state("erp", "blocked").await["error"]["fix"].is_string());

    receiver.answer(|_| 200);
    kafka::produce(&[payments.update(0, 1)]).await;
    let sink = admin.wait_for("erp", |sink| sink["changes"]["delivered"] == 4 && sink["lag"]["records"] == 0).await;
    assert_eq!([&sink["state"], &sink["next_retry"]], [&json!("flowing"), &json!(null)]);
    assert_eq!(sink["error"]["code"], "credentials", "the last error stays");
    assert_eq!(sink["retries"], receiver.requests().len() - 4);
    admin.process.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_rebalance_does_not_pass_for_the_end_of_an_outage() {
    let receiver = Receiver::up();
    receiver.answer(|_| 503);
    let (pipeline, _) = webhook(&receiver, "", 1).await;
    let admin = AdminProcess::start(&pipeline).await;
    admin.wait_for_state("erp", "waiting").await;

    Table::new(&pipeline, "orders", 1).await;
    eventually("it is assigned anew", async || admin.process.log().matches("assigned").count() >= 2).await;
    let tries = receiver.requests().len();
    eventually("it has tried again", async || receiver.requests().len() > tries + 1).await;
    assert!(!admin.process.log().contains("flowing again"));
    receiver.answer(|_| 200);
    admin.wait_for_state("erp", "flowing").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_sink_that_was_never_reached_shows_its_whole_lag_and_its_next_retry() {
    let (pipeline, _) = webhook(&Receiver::up(), "", 5).await;
    let refusing = Receiver::down();
    let closed = refusing.url.replace("http://", "postgres://nobody@");
    let pipeline = pipeline
        .with(format!("[sinks.replica]\ntype = 'postgres'\nurl = '{closed}'"))
        .with("retry = { initial_delay = '1h', max_delay = '1h' }");
    let admin = AdminProcess::start(&pipeline).await;
    let sink = admin.wait_for("replica", |sink| sink["state"] == "waiting" && sink["lag"]["records"] == 5).await;
    let next_retry = humantime::parse_rfc3339(sink["next_retry"].as_str().unwrap()).unwrap();
    assert!((2_400..=3_600).contains(&next_retry.duration_since(SystemTime::now()).unwrap().as_secs()));
    assert_eq!(probes(&admin).await, [200, 200]);

    assert_eq!(admin.post("api/sinks/replica/resume", json!({})).await.0, 200);
    admin.wait_for("replica", |sink| sink["retries"] == 1).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn without_kafka_it_is_alive_but_not_ready_and_claims_no_lag() {
    let (closed, mut pipeline) = (Receiver::down(), Pipeline::new());
    let address = closed.url.trim_start_matches("http://").trim_end_matches("/hook");
    pipeline.config = pipeline.config.replace(&service("KAFKA_BROKERS"), address);
    let mut pipeline = pipeline.with_sink("erp", "webhook", &closed.url);
    let admin = AdminProcess::start(&pipeline).await;
    eventually("it gives up on Kafka", async || admin.text("readyz").await.contains("Kafka")).await;
    assert_eq!(probes(&admin).await, [200, 503]);

    let (_, status) = admin.get("api/status").await;
    assert_eq!(status["kafka"]["code"], "kafka_unavailable");
    assert_eq!([&status["sinks"][0]["lag"], &status["sinks"][0]["dead_letters"]], [&json!(null); 2]);
    let metrics = admin.text("metrics").await;
    assert!(metrics.contains("\ndeltafan_kafka_up 0\n") && !metrics.contains("\ndeltafan_lag_"), "{metrics}");
    let texts = ["erp   webhook  waiting  ?    ?", "error: cannot"];
    pipeline.command(&["status", "--admin", &admin.url]).await.expect_code(1).expect_texts(&texts);

    let taken = admin.url.trim_start_matches("http://").trim_end_matches('/');
    pipeline = pipeline.with(format!("[admin]\nlisten = '{taken}'"));
    pipeline.command(&["run"]).await.expect_code(1).expect_texts(&["cannot listen on", "DELTAFAN_ADMIN__LISTEN"]);
}
