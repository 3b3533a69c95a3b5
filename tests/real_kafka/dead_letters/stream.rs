//! Replay to a webhook.

use serde_json::Value;

use super::{id, letters, list, refused};
use crate::support::kafka::{self, Record};
use crate::support::receiver::{Receiver, amounts_by_id, assert_rate_limited, id_of, whole_history};
use crate::support::records::Table;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_replay_reaches_only_the_failed_sink_once_in_order_and_marked() {
    let (receiver, pipeline, _) = refused("", |table| table.history(0..4, 2)).await;
    let other = Receiver::up();
    let pipeline = pipeline.with_sink("audit", "webhook", &other.url);
    let process = pipeline.spawn(&["run"]);
    other.wait_for(12).await;

    letters(&pipeline, "replay --all --dry-run", 0).await.expect_texts(&["dry run: 12 to deliver"]);
    letters(&pipeline, "replay --all", 0).await.expect_texts(&["12/12", "12 delivered, 0 superseded, 0 failed again"]);
    letters(&pipeline, "replay --all", 0).await.expect_texts(&["0 delivered"]);
    process.stop().await;

    assert_eq!(amounts_by_id(&receiver.accepted()), whole_history(0..4, 2));
    let requests = receiver.requests();
    assert_eq!((requests.len(), other.requests().len()), (24, 12));
    for replay in &requests[12..] {
        assert_eq!(replay.headers["deltafan-replay"], "true");
        assert!(requests[..12].iter().any(|first| first.body == replay.body));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn no_letter_overtakes_an_open_one_of_its_row() {
    let (receiver, pipeline, _) = refused("retry.max_attempts = 3", |table| table.history(0..2, 1)).await;
    let all = list(&pipeline, "").await;
    letters(&pipeline, &format!("replay {}", id(&all[2])), 1).await.expect_texts(&["held back behind", id(&all[0])]);

    receiver.answer(|message| if id_of(message) == 0 { 500 } else { 200 });
    letters(&pipeline, "replay --all", 1).await.expect_texts(&["2 delivered, 0 superseded, 2 failed again"]);
    assert_eq!(receiver.requests().len(), 4 + 3 + 2);

    receiver.answer(|_| 200);
    letters(&pipeline, "replay --all", 0).await.expect_texts(&["2 delivered"]);
    assert_eq!(amounts_by_id(&receiver.accepted()), whole_history(0..2, 1));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn an_outage_or_a_block_ends_the_replay_and_keeps_its_successes() {
    let (receiver, pipeline, _) = refused("", |table| table.history(0..1, 2)).await;
    receiver.answer(|message| if message["data"]["after"]["amount"] == 0 { 200 } else { 503 });
    letters(&pipeline, "replay --all", 1).await.expect_texts(&["1 delivered", "2 unfinished", "ended early", "503"]);
    receiver.answer(|_| 401);
    letters(&pipeline, "replay --all --json", 1).await.expect_texts(&["\"unfinished\":2", "401"]);
    assert_eq!(receiver.requests().len(), 3 + 1 + 8 + 2);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_refusal_beside_a_block_is_reported() {
    let (receiver, pipeline, _) = refused("", |table| table.history(0..4, 0)).await;
    receiver.answer(|message| if id_of(message) == 0 { 401 } else { 422 });
    let output = letters(&pipeline, "replay --all", 1).await;
    let refusals = receiver.requests()[4..].iter().filter(|request| id_of(&request.message) != 0).count();
    output.expect_texts(&[&format!("{refusals} failed again"), &format!("{} unfinished", 4 - refusals)]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_failing_receiver_does_not_use_up_every_letters_attempts_at_once() {
    let (receiver, mut pipeline, _) = refused("retry.max_attempts = 2", |table| table.history(0..90, 0)).await;
    pipeline.config = pipeline.config.replace("'20ms'", "'1s'").replace("'200ms'", "'1s'");
    receiver.answer(|_| 500);
    letters(&pipeline, "replay --all", 1).await.expect_texts(&["90 failed again"]);
    let tried: Vec<_> = receiver.requests()[90..].iter().map(|request| request.body.clone()).collect();
    let first_retry = (1..).find(|&index| tried[..index].contains(&tried[index])).unwrap();
    assert!(first_retry <= 32, "{first_retry} letters were tried before any was tried again");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn letters_that_always_meet_an_outage_do_not_keep_the_others_from_a_replay() {
    let (receiver, pipeline, _) = refused("", |table| table.history(0..95, 0)).await;
    receiver.answer(|message| if id_of(message) % 4 == 0 { 504 } else { 200 });
    letters(&pipeline, "replay --all", 1).await.expect_texts(&["71 delivered", "24 failed again"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn only_a_real_later_change_supersedes_a_letter() {
    let mut resent = Vec::new();
    let (receiver, pipeline, mut payments) = refused("", |table| {
        resent = vec![table.insert(1, 0), table.insert(2, 0), table.delete(3), table.raw(3, None)];
        resent.clone()
    })
    .await;
    kafka::produce(&[resent, vec![payments.update(1, 5)]].concat()).await;
    pipeline.catch_up().await;
    letters(&pipeline, "replay --all --skip-superseded", 0).await.expect_texts(&["2 delivered, 1 superseded"]);
    assert_eq!(amounts_by_id(&receiver.accepted()).into_keys().collect::<Vec<_>>(), [1, 2, 3]);
    assert_eq!(receiver.accepted().len(), 3);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_replay_keeps_to_the_sinks_rate_limit_and_tables() {
    let (receiver, pipeline, _) = refused("", |table| table.history(0..11, 0)).await;
    let pipeline = pipeline.with("rate_limit = 2");
    let all = list(&pipeline, "").await;
    let ids: Vec<_> = all[..10].iter().map(id).collect();
    letters(&pipeline, &format!("replay {}", ids.join(" ")), 0).await;
    assert_rate_limited(&receiver.requests()[11..], 2);

    let pipeline = pipeline.with("tables = ['public.refunds']");
    letters(&pipeline, "replay --all", 0).await.expect_texts(&[id(&all[10]), "0 delivered", "1 filtered"]);
}

pub fn truncate(table: &mut Table) -> Record {
    Record { key: None, ..table.change("t", 0, Value::Null) }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_truncate_keeps_its_place_among_its_tables_letters() {
    let (receiver, pipeline, _) =
        refused("", |table| vec![table.insert(1, 0), truncate(table), table.insert(2, 0)]).await;
    let all = list(&pipeline, "").await;
    letters(&pipeline, &format!("replay {}", id(&all[1])), 1).await.expect_texts(&["held back behind", id(&all[0])]);
    receiver.answer(|message| if message["data"]["op"] == "truncate" { 422 } else { 200 });
    letters(&pipeline, "replay --all", 1).await.expect_texts(&["1 delivered", "an earlier truncate"]);
    receiver.answer(|_| 200);
    letters(&pipeline, "replay --all --skip-superseded", 0).await.expect_texts(&["2 delivered"]);
    let ops: Vec<_> = receiver.accepted().iter().map(|message| message["data"]["op"].clone()).collect();
    assert_eq!(ops, ["insert", "truncate", "insert"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn skipping_superseded_letters_sends_no_truncate_after_later_rows() {
    let (receiver, pipeline, mut payments) = refused("", |table| vec![table.insert(1, 0), truncate(table)]).await;
    kafka::produce(&[payments.insert(2, 0)]).await;
    pipeline.catch_up().await;
    let texts = ["1 delivered, 0 superseded, 1 failed again", "may remove rows"];
    letters(&pipeline, "replay --all --skip-superseded", 1).await.expect_texts(&texts);
    assert_eq!(amounts_by_id(&receiver.accepted()).into_keys().collect::<Vec<_>>(), [1, 2]);
}
