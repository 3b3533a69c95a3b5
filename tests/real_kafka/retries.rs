//! What each class of failure leads to.

use std::time::Duration;

use crate::support::pipeline::Pipeline;
use crate::support::receiver::{Answer, Receiver, amounts_by_id, assert_rate_limited, id_of, whole_history};
use crate::support::records::Table;
use crate::support::{eventually, kafka};

/// A webhook sink with more keys, and one partition on which each id has an insert and `last` updates.
pub async fn webhook(keys: &str, ids: i32, last: i64) -> (Receiver, Pipeline, Table) {
    let receiver = Receiver::up();
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url).with(keys);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&payments.history(0..ids, last)).await;
    (receiver, pipeline, payments)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_retrying_key_holds_up_the_offset_but_no_other_key() {
    let (receiver, pipeline, payments) = webhook("retry.max_attempts = 100000", 10, 4).await;
    receiver.answer(|message| if id_of(message) == 0 { 500 } else { 200 });
    let process = pipeline.spawn(&["run"]);
    assert_eq!(amounts_by_id(&receiver.wait_for(45).await), whole_history(1..10, 4));
    assert_eq!(kafka::lag(&format!("{}.erp", pipeline.name), &payments.topic), 50);

    receiver.answer(|_| 200);
    assert_eq!(amounts_by_id(&receiver.wait_for(50).await), whole_history(0..10, 4));
    process.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn an_outage_uses_no_attempts_unless_told_to() {
    let (receiver, pipeline, mut payments) = webhook("retry.max_attempts = 2", 1, 0).await;
    let mut failures = 0..6;
    receiver.answer(move |_| if failures.next().is_some() { 503 } else { 200 });
    pipeline.catch_up().await.expect_texts(&["erp: 1 delivered\n"]);

    receiver.answer(|_| 503);
    kafka::produce(&[payments.update(0, 1)]).await;
    pipeline
        .with("retry.on_outage = 'dead_letter'")
        .catch_up()
        .await
        .expect_texts(&["erp: 0 delivered, 1 dead-lettered"]);
    assert_eq!(receiver.requests().len(), 7 + 2);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_request_that_times_out_while_others_succeed_becomes_a_letter() {
    let (receiver, pipeline, _) = webhook("timeout = '1s'\nretry.max_attempts = 2", 5, 0).await;
    receiver.answer(|message| Answer(200, Duration::from_secs(if id_of(message) == 0 { 600 } else { 0 })));
    pipeline.catch_up().await.expect_texts(&["erp: 4 delivered, 1 dead-lettered"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_receiver_that_hangs_for_all_is_an_outage() {
    let (receiver, pipeline, _) = webhook("timeout = '500ms'\nretry.max_attempts = 1", 3, 1).await;
    receiver.answer(|_| Answer(504, Duration::from_secs(600)));
    let process = pipeline.spawn(&["run", "--until-caught-up"]);
    eventually("it has tried again", async || receiver.requests().len() > 4).await;
    receiver.answer(|_| 200);
    process.wait().await.expect_code(0).expect_texts(&["erp: 6 delivered\n"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn one_answer_does_not_turn_a_hang_into_dead_letters() {
    let (receiver, pipeline, _) = webhook("timeout = '500ms'\nretry.max_attempts = 2", 10, 0).await;
    receiver.answer(|message| if id_of(message) == 9 { 200.into() } else { Answer(504, Duration::from_secs(600)) });
    let process = pipeline.spawn(&["run", "--until-caught-up"]);
    process.wait_for_log("waiting:").await;
    receiver.answer(|_| 200);
    process.wait().await.expect_code(0).expect_texts(&["erp: 10 delivered\n"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn wrong_credentials_block_until_they_are_mended() {
    let (receiver, pipeline, _) = webhook("", 20, 1).await;
    receiver.answer(|_| 401);
    pipeline
        .command(&["run", "--until-caught-up"])
        .await
        .expect_code(1)
        .expect_texts(&["Sink \"erp\" is blocked", "401"]);

    let process = pipeline.spawn(&["run"]);
    process.wait_for_log("blocked:").await;
    receiver.answer(|_| 200);
    assert_eq!(amounts_by_id(&receiver.wait_for(40).await), whole_history(0..20, 1));
    process.stop().await.expect_texts(&["erp: 40 delivered\n"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_run_of_letters_blocks_instead_of_draining_the_topic() {
    let (receiver, pipeline, _) = webhook("dead_letter.max_in_a_row = 5", 40, 0).await;
    receiver.answer(|_| 400);
    let process = pipeline.spawn(&["run"]);
    process.wait_for_log("5 dead letters in a row").await;
    receiver.answer(|_| 200);
    eventually("all is settled", async || receiver.accepted().len() + pipeline.dead_letters().len() == 40).await;
    process.stop().await.expect_texts(&["erp: 35 delivered, 5 dead-lettered"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn on_bad_record_block_stops_just_before_the_record() {
    let (receiver, pipeline, mut payments) = webhook("on_bad_record = 'block'", 3, 0).await;
    kafka::produce(&[payments.raw(3, Some(b"?")), payments.insert(4, 0)]).await;
    pipeline.command(&["run", "--until-caught-up"]).await.expect_code(1).expect_texts(&["on_bad_record", "[0]@3"]);
    assert_eq!(amounts_by_id(&receiver.accepted()), whole_history(0..3, 0));
    assert_eq!(kafka::lag(&format!("{}.erp", pipeline.name), &payments.topic), 2);
    assert_eq!(pipeline.dead_letters(), []);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn requests_keep_to_the_rate_limit() {
    let (receiver, pipeline, _) = webhook("rate_limit = 4", 18, 0).await;
    pipeline.catch_up().await;
    assert_rate_limited(&receiver.requests(), 4);
}
