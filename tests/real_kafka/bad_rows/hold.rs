//! `on_bad_record = "hold_row"`.

use std::time::Duration;

use serde_json::Value;

use super::causes;
use crate::support::pipeline::Pipeline;
use crate::support::receiver::{Receiver, Request, amounts_by_id, id_of, whole_history};
use crate::support::records::Table;
use crate::support::{eventually, kafka};

fn is_change(message: &Value, id: i64, amount: i64) -> bool {
    id_of(message) == id && message["data"]["after"]["amount"] == amount
}

/// Two rows with three changes each. The receiver refuses the second change of row 0.
async fn held_row(keys: &str) -> (Receiver, Pipeline, Table) {
    let receiver = Receiver::up();
    receiver.answer(|message| if is_change(message, 0, 1) { 422 } else { 200 });
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url);
    let pipeline = pipeline.with("on_bad_record = 'hold_row'").with(keys);
    let mut payments = Table::new(&pipeline, "payments", 2).await;
    kafka::produce(&payments.history(0..2, 2)).await;
    pipeline.catch_up().await.expect_texts(&["erp: 4 delivered, 2 dead-lettered"]);
    (receiver, pipeline, payments)
}

async fn wait_until_none_is_open(pipeline: &Pipeline) {
    let list = async || pipeline.command(&["dead-letters", "list", "--json"]).await.expect_code(0).stdout;
    eventually("no letter is open", async || list().await.is_empty()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_row_stays_held_across_restarts_beyond_max_in_a_row_and_is_replayed_in_order() {
    let (receiver, pipeline, mut payments) = held_row("dead_letter.max_in_a_row = 2").await;
    assert_eq!(causes(&pipeline.dead_letters()), ["[0]@1 http_422", "[0]@2 behind_dead_letter"]);
    kafka::produce(&(3..10).map(|amount| payments.update(0, amount)).collect::<Vec<_>>()).await;
    pipeline.catch_up().await.expect_texts(&["erp: 0 delivered, 7 dead-lettered"]);
    pipeline.command(&["dead-letters", "replay", "--all"]).await.expect_code(1);
    assert_eq!(amounts_by_id(&receiver.accepted())[&0], [0]);

    receiver.answer(|_| 200);
    pipeline.command(&["dead-letters", "replay", "--all"]).await.expect_code(0);
    kafka::produce(&[payments.update(0, 10)]).await;
    pipeline.catch_up().await.expect_texts(&["erp: 1 delivered\n"]);
    assert_eq!(amounts_by_id(&receiver.accepted())[&0], Vec::from_iter(0..=10));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_busy_row_flows_again_after_one_replay_beside_two_processes() {
    let (receiver, pipeline, mut payments) = held_row("").await;
    let (first, mut amount) = (pipeline.spawn(&["run"]), 2);
    let keep_changing = async {
        loop {
            amount += 1;
            kafka::produce(&[payments.update(0, amount), payments.update(1, amount)]).await;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let mend = async {
        first.wait_for_log("held behind the letter").await;
        let second = pipeline.spawn(&["run"]);
        second.wait_for_log("assigned").await;
        receiver.answer(|_| 200);
        pipeline.command(&["dead-letters", "replay", "--all"]).await.expect_code(0);
        let is_live = |it: &Request| id_of(&it.message) == 0 && !it.headers.contains_key("deltafan-replay");
        eventually("the row flows again", async || receiver.requests()[5..].iter().any(is_live)).await;
        second
    };
    let second = tokio::select! {
        second = mend => second,
        () = keep_changing => unreachable!(),
    };
    // The last pair may or may not have been produced.
    kafka::produce(&[payments.update(0, -1), payments.update(1, -1)]).await;
    eventually("all has arrived", async || amounts_by_id(&receiver.accepted()).values().all(|it| it.ends_with(&[-1])))
        .await;
    wait_until_none_is_open(&pipeline).await;
    for amounts in amounts_by_id(&receiver.accepted()).values() {
        assert!(
            amounts.len() as i64 > amount
                && amounts[..amounts.len() - 1].iter().copied().eq(0..amounts.len() as i64 - 1)
        );
    }
    tokio::join!(first.stop(), second.stop());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_discard_releases_the_row_and_what_was_held_behind_the_letter() {
    for (selection, expected) in [(["--code", "http_422"], vec![0, 2, 3]), (["--sink", "erp"], vec![0, 3])] {
        let (receiver, pipeline, mut payments) = held_row("").await;
        let process = pipeline.spawn(&["run"]);
        process.wait_for_log("assigned").await;
        pipeline.command(&[["dead-letters", "discard"], selection].concat()).await.expect_code(0);
        kafka::produce(&[payments.update(0, 3)]).await;
        assert_eq!(amounts_by_id(&receiver.wait_for(3 + expected.len()).await)[&0], expected);
        wait_until_none_is_open(&pipeline).await;
        process.stop().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_held_letter_that_is_refused_in_its_turn_holds_the_row_again() {
    let (receiver, pipeline, mut payments) = held_row("").await;
    receiver.answer(|message| if is_change(message, 0, 2) { 400 } else { 200 });
    pipeline.command(&["dead-letters", "discard", "--code", "http_422"]).await.expect_code(0);
    kafka::produce(&[payments.update(0, 3)]).await;
    pipeline.catch_up().await.expect_texts(&["erp: 0 delivered, 1 dead-lettered"]);
    assert_eq!(causes(&pipeline.dead_letters())[2..], ["[0]@2 http_400", "[0]@3 behind_dead_letter"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_held_letter_waits_out_an_outage_until_another_row_shows_that_there_is_none() {
    let (receiver, pipeline, mut payments) = held_row("retry.max_attempts = 2").await;
    receiver.answer(|message| if is_change(message, 0, 2) { 503 } else { 200 });
    pipeline.command(&["dead-letters", "discard", "--code", "http_422"]).await.expect_code(0);
    kafka::produce(&[payments.update(0, 3)]).await;
    let process = pipeline.spawn(&["run"]);
    process.wait_for_log("held rows wait for their letters").await;
    let tries = || receiver.requests().iter().filter(|request| is_change(&request.message, 0, 2)).count();
    eventually("it was replayed twice more", async || tries() >= 6).await;
    assert_eq!(pipeline.dead_letters().len(), 2);

    kafka::produce(&[payments.update(1, 3)]).await;
    eventually("the row is held again", async || pipeline.dead_letters().len() == 4).await;
    assert_eq!(causes(&pipeline.dead_letters())[2..], ["[0]@2 http_503", "[0]@3 behind_dead_letter"]);
    process.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_slow_replay_and_the_running_sink_do_not_both_send_a_held_letter() {
    let (receiver, mut pipeline, mut payments) = held_row("").await;
    pipeline.config = pipeline.config.replace("'20ms'", "'6s'").replace("'200ms'", "'6s'");
    let process = pipeline.spawn(&["run"]);
    process.wait_for_log("assigned").await;
    let mut failures = 0..1;
    receiver.answer(move |message| if is_change(message, 0, 2) && failures.next().is_some() { 500 } else { 200 });
    let change_again = async {
        receiver.wait_for(5).await;
        kafka::produce(&[payments.update(0, 3)]).await;
    };
    let (replay, ()) = tokio::join!(pipeline.command(&["dead-letters", "replay", "--all"]), change_again);
    replay.expect_code(0).expect_texts(&["2 delivered"]);
    assert_eq!(amounts_by_id(&receiver.wait_for(7).await)[&0], [0, 1, 2, 3]);
    process.stop().await;
    assert_eq!(receiver.accepted().len(), 7);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn an_undecodable_record_holds_its_row_and_a_held_row_holds_a_truncate() {
    let receiver = Receiver::up();
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url).with("on_bad_record = 'hold_row'");
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    let before = [payments.raw(0, Some(b"?")), payments.update(0, 1), payments.insert(1, 0)];
    let truncate = kafka::Record { key: None, ..payments.change("t", 0, Value::Null) };
    kafka::produce(&[before.as_slice(), &[truncate, payments.insert(2, 0)]].concat()).await;
    pipeline.catch_up().await.expect_texts(&["erp: 1 delivered, 4 dead-lettered"]);
    assert_eq!(amounts_by_id(&receiver.accepted()), whole_history(1..2, 0));

    pipeline.command(&["dead-letters", "discard", "--code", "undecodable"]).await.expect_code(0);
    pipeline.command(&["dead-letters", "replay", "--all"]).await.expect_code(0);
    let operations: Vec<_> = receiver.accepted().iter().map(|message| message["type"].clone()).collect();
    assert_eq!(operations, ["insert", "update", "truncate", "insert"].map(|op| format!("public.payments.{op}")));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_replica_refuses_the_setting() {
    let pipeline = Pipeline::new().with_sink("replica", "postgres", "postgres://127.0.0.1:1/shop");
    let output = pipeline.with("on_bad_record = 'hold_row'").command(&["check"]).await;
    output.expect_code(2).expect_texts(&["on_bad_record", "a replica needs no hold_row"]);
}
