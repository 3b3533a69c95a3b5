use std::time::Duration;

use serde_json::json;

use super::webhook;
use crate::support::admin::AdminProcess;
use crate::support::database::Database;
use crate::support::receiver::{Answer, Receiver, amounts_by_id, whole_history};
use crate::support::records::Table;
use crate::support::{eventually, kafka};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_paused_sink_writes_nothing_holds_up_no_other_and_repeats_nothing() {
    let (receiver, replica) = (Receiver::up(), Database::new().await);
    receiver.answer(|_| Answer(200, Duration::from_millis(100)));
    let (pipeline, mut payments) = webhook(&receiver, "", 0).await;
    // So that a resume which waited for a retry would never take effect.
    let slow = "retry = { initial_delay = '1h', max_delay = '1h' }";
    let pipeline = pipeline.with(format!("[sinks.replica]\ntype = 'postgres'\nurl = '{}'\n{slow}", replica.url));
    kafka::produce(&payments.history(0..3, 200)).await;
    let admin = AdminProcess::start(&pipeline).await;
    receiver.wait_for(1).await;

    assert_eq!(admin.post("api/sinks/erp/pause", json!({})).await, (200, json!({"name": "erp", "state": "paused"})));
    let sent = receiver.requests().len();
    kafka::produce(&[payments.update(0, 201)]).await;
    replica.wait_for("select max(amount) from payments", "201").await;

    assert_eq!(admin.post("api/sinks/replica/pause", json!({})).await.1["state"], "paused");
    kafka::produce(&[payments.update(1, 201), payments.update(2, 201)]).await;
    admin.wait_for("replica", |sink| sink["lag"]["records"] == 2 && sink["lag"]["seconds"].as_u64() >= Some(2)).await;
    assert_eq!(replica.text("select sum(amount) from payments").await, "601");
    assert_eq!(receiver.requests().len(), sent);

    receiver.answer(|_| 200);
    for sink in ["erp", "replica"] {
        assert_eq!(admin.post(&format!("api/sinks/{sink}/resume"), json!({})).await.0, 200);
    }
    replica.wait_for("select sum(amount) from payments", "603").await;
    assert_eq!(amounts_by_id(&receiver.wait_for(606).await), whole_history(0..3, 201));
    assert_eq!(receiver.requests().len(), 606);

    for _ in 0..5 {
        admin.post("api/sinks/replica/pause", json!({})).await;
        admin.post("api/sinks/replica/resume", json!({})).await;
    }
    receiver.answer(|_| Answer(200, Duration::from_secs(600)));
    kafka::produce(&[payments.update(0, 202)]).await;
    replica.wait_for("select sum(amount) from payments", "604").await;
    receiver.wait_for(607).await;
    tokio::select! {
        _ = admin.post("api/sinks/erp/pause", json!({})) => panic!("a request is still in flight"),
        _ = admin.wait_for_state("erp", "pausing") => {}
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_pause_holds_in_every_process_and_across_restarts_until_a_resume() {
    let receiver = Receiver::up();
    let (pipeline, _) = webhook(&receiver, "", 1).await;
    let mut orders = Table::new(&pipeline, "orders", 3).await;
    let (first, second) = tokio::join!(AdminProcess::start(&pipeline), AdminProcess::start(&pipeline));
    receiver.wait_for(1).await;
    first.post("api/sinks/erp/pause", json!({})).await;
    second.wait_for_state("erp", "paused").await;

    kafka::produce(&orders.history(0..3, 0)).await;
    tokio::join!(first.process.stop(), second.process.stop());
    pipeline.command(&["status"]).await.expect_texts(&["is paused; resume it"]);
    pipeline.command(&["run", "--until-caught-up"]).await.expect_code(1).expect_texts(&["\"erp\" is paused"]);
    let (first, second) = tokio::join!(AdminProcess::start(&pipeline), AdminProcess::start(&pipeline));
    tokio::join!(first.wait_for_state("erp", "paused"), second.wait_for_state("erp", "paused"));
    assert_eq!(receiver.requests().len(), 1);

    second.post("api/sinks/erp/resume", json!({})).await;
    first.wait_for_state("erp", "flowing").await;
    receiver.wait_for(4).await;
    assert_eq!(receiver.requests().len(), 4);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_write_that_fails_during_a_pause_is_reported() {
    let receiver = Receiver::up();
    receiver.answer(|_| Answer(503, Duration::from_secs(3)));
    let (pipeline, _) = webhook(&receiver, "", 1).await;
    let admin = AdminProcess::start(&pipeline).await;
    eventually("a request is in flight", async || !receiver.requests().is_empty()).await;
    admin.post("api/sinks/erp/pause", json!({})).await;
    admin.wait_for("erp", |sink| sink["state"] == "paused" && sink["error"]["code"] == "http_503").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_resume_allows_a_new_run_of_letters() {
    let receiver = Receiver::up();
    receiver.answer(|_| 422);
    let (pipeline, _) = webhook(&receiver, "dead_letter.max_in_a_row = 2", 7).await;
    let admin = AdminProcess::start(&pipeline).await;
    for letters in [2, 4] {
        let sink = admin.wait_for("erp", |sink| sink["state"] == "blocked" && sink["dead_letters"] == letters).await;
        assert_eq!(sink["error"]["code"], "too_many_dead_letters");
        admin.post("api/sinks/erp/resume", json!({})).await;
    }
    eventually("six letters are written", async || pipeline.dead_letters().len() == 6).await;
}
