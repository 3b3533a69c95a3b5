//! `deltafan skip`.

use serde_json::json;

use super::causes;
use crate::support::admin::{AdminProcess, answer};
use crate::support::database::Database;
use crate::support::kafka;
use crate::support::pipeline::{Output, Pipeline};
use crate::support::receiver::{Receiver, amounts_by_id, id_of};
use crate::support::records::Table;

async fn skip(pipeline: &Pipeline, sink: &str, table: &Table, offset: i64) -> Output {
    let record = format!("{}[0]@{offset}", table.topic);
    pipeline.command(&["skip", "--sink", sink, &record, "--reason", "a test\npayment", "--by", "ops"]).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_running_sink_is_moved_past_one_record_and_blocks_at_the_next() {
    let receiver = Receiver::up();
    receiver.answer(|message| if id_of(message) == 1 { 422 } else { 200 });
    // Nothing but the request can end so long a wait.
    let keys = "on_bad_record = 'block'\nmax_in_flight = 1\nretry.initial_delay = '30m'\nretry.max_delay = '30m'";
    let pipeline = Pipeline::new().with(format!("[sinks.erp]\ntype = 'webhook'\nurl = '{}'\n{keys}", receiver.url));
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&payments.history(0..3, 0)).await;
    let admin = AdminProcess::start(&pipeline).await;
    admin.wait_for_state("erp", "blocked").await;

    skip(&pipeline, "erp", &payments, 1).await.expect_code(0).expect_texts(&["has skipped"]);
    receiver.wait_for(2).await;
    let summary = pipeline.dead_letters()[0].header("deltafan.summary").unwrap().to_owned();
    assert!(summary.starts_with("skipped by ops: a test payment; it had failed with http_422"), "{summary}");

    kafka::produce(&[payments.raw(3, Some(b"?")), payments.insert(4, 0)]).await;
    let origin = format!("{}[0]@3", payments.topic);
    admin.wait_for("erp", |sink| sink["state"] == "blocked" && sink["error"]["origin"] == origin).await;
    let request = json!({"origin": origin, "reason": "not a change"});
    assert_eq!(answer(admin.request(reqwest::Method::POST, "api/sinks/erp/skip").json(&request)).await.0, 401);
    for wrong in [json!({"origin": "3", "reason": "x"}), json!({"origin": origin, "reason": " "})] {
        assert_eq!(admin.post("api/sinks/erp/skip", wrong).await.0, 400);
    }
    let (status, skipped) = admin.post("api/sinks/erp/skip", request).await;
    assert_eq!((status, &skipped["skipped"]), (200, &json!(true)));
    receiver.wait_for(3).await;
    assert_eq!(causes(&pipeline.dead_letters()), ["[0]@1 skipped", "[0]@3 skipped_undecoded"]);

    receiver.answer(|_| 200);
    pipeline.command(&["dead-letters", "replay", "--code", "skipped"]).await.expect_code(0);
    assert_eq!(Vec::from_iter(amounts_by_id(&receiver.accepted()).into_keys()), [0, 1, 2, 4]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_record_that_does_not_block_is_not_skipped() {
    let receiver = Receiver::up();
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&payments.history(0..3, 0)).await;
    skip(&pipeline, "erp", &payments, 1).await.expect_code(0).expect_texts(&["is not running"]);
    skip(&pipeline, "erp", &payments, 3).await.expect_code(1).expect_texts(&["there is no record at"]);
    pipeline.catch_up().await.expect_texts(&["erp: 3 delivered\n"]);
    skip(&pipeline, "erp", &payments, 1).await.expect_code(1).expect_texts(&["has already passed"]);
    skip(&pipeline, "crm", &payments, 1).await.expect_code(2);
    let output = pipeline.command(&["skip", "--sink", "erp", "payments@1", "--reason", "x"]).await;
    output.expect_code(2).expect_texts(&["TOPIC[PARTITION]@OFFSET"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_record_that_blocks_before_it_is_a_change_is_skipped_and_hides_no_other_letter() {
    let receiver = Receiver::up();
    receiver.answer(|message| if id_of(message) == 1 { 422 } else { 200 });
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    let avro = kafka::Record { key: None, ..payments.raw(0, Some(b"\0\0\0\0\x07avro")) };
    kafka::produce(&[avro, payments.insert(1, 0), payments.insert(2, 0)]).await;
    let process = pipeline.spawn(&["run"]);
    process.wait_for_log("no_registry").await;
    skip(&pipeline, "erp", &payments, 0).await.expect_code(0);
    receiver.wait_for(1).await;
    process.stop().await;

    pipeline.command(&["dead-letters", "list"]).await.expect_code(0).expect_texts(&["skipped_undecoded", "http_422"]);
    receiver.answer(|_| 200);
    pipeline.command(&["dead-letters", "replay", "--all"]).await.expect_code(1).expect_texts(&["1 delivered"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_stopped_replica_skips_the_record_when_it_meets_it_again() {
    let replica = Database::new().await;
    replica.sql("create table payments (id int primary key, amount bigint, note text) partition by range (id)").await;
    replica.sql("create table low partition of payments for values from (0) to (10)").await;
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url).with("schema_changes = 'block'");
    let (mut payments, mut unknown) =
        (Table::new(&pipeline, "payments", 1).await, Table::new(&pipeline, "unknown", 1).await);
    kafka::produce(&[payments.insert(1, 0), payments.insert(10, 0), payments.insert(2, 0)]).await;
    pipeline.command(&["run", "--until-caught-up"]).await.expect_code(1).expect_texts(&["no partition", "[0]@1"]);
    skip(&pipeline, "replica", &payments, 1).await.expect_code(0);
    pipeline.catch_up().await.expect_texts(&["replica: 1 delivered, 1 dead-lettered"]);

    kafka::produce(&[unknown.insert(1, 0)]).await;
    pipeline.command(&["run", "--until-caught-up"]).await.expect_code(1);
    skip(&pipeline, "replica", &unknown, 0).await.expect_code(0);
    pipeline.catch_up().await.expect_texts(&["replica: 0 delivered, 1 dead-lettered"]);

    replica.sql("create table rest partition of payments default").await;
    pipeline.command(&["dead-letters", "replay", "--table", "public.payments"]).await.expect_code(0);
    assert_eq!(replica.text("select id from payments order by id").await, "1\n2\n10");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn records_that_fail_together_are_named_in_turn_as_they_are_skipped() {
    let receiver = Receiver::up();
    receiver.answer(|_| 422);
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url).with("on_bad_record = 'block'");
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&payments.history(0..2, 0)).await;
    let admin = AdminProcess::start(&pipeline).await;
    for offset in 0..2 {
        let origin = format!("{}[0]@{offset}", payments.topic);
        admin.wait_for("erp", |sink| sink["state"] == "blocked" && sink["error"]["origin"] == origin).await;
        skip(&pipeline, "erp", &payments, offset).await.expect_code(0);
    }
    admin.wait_for_state("erp", "flowing").await;
}
