//! Whose fault a status is: the row's, or the receiver's.

use std::time::{Duration, Instant};

use super::causes;
use crate::real_kafka::retries::webhook;
use crate::support::pipeline::Pipeline;
use crate::support::receiver::{RESET, Receiver, amounts_by_id, id_of, whole_history};
use crate::support::records::Table;
use crate::support::{eventually, kafka};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_row_that_always_gets_an_outages_answer_stops_no_other_and_becomes_letters() {
    for (status, code) in [(503, "http_503"), (502, "http_502"), (429, "http_429"), (RESET, "disconnected")] {
        let receiver = Receiver::up();
        receiver.answer(move |message| if id_of(message) == 0 { status } else { 200 });
        let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url).with("buffer = '1MiB'");
        let mut payments = Table::new(&pipeline, "payments", 1).await;
        let changes = (0..4_000).map(|n| payments.update(if n % 4 == 0 { 0 } else { n }, n.into()));
        kafka::produce(&changes.collect::<Vec<_>>()).await;
        pipeline.catch_up().await.expect_texts(&["erp: 3000 delivered, 1000 dead-lettered"]);
        let expected: Vec<_> = (0..1_000).map(|n| format!("[0]@{} {code}", 4 * n)).collect();
        assert_eq!(causes(&pipeline.dead_letters()), expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_status_that_would_block_is_a_letter_if_it_follows_single_rows() {
    for (status, code, bad) in
        [(404, "http_404", vec![7]), (403, "credentials", vec![0, 9, 19]), (418, "http_4xx", vec![28])]
    {
        let (receiver, pipeline, _) = webhook("retry.max_attempts = 3", 30, 0).await;
        let mut expected: Vec<_> = bad.iter().map(|id| format!("[0]@{id} {code}")).collect();
        receiver.answer(move |message| if bad.contains(&id_of(message)) { status } else { 200 });
        pipeline.catch_up().await;
        let letters = pipeline.dead_letters();
        let mut found = causes(&letters);
        expected.sort();
        found.sort();
        assert_eq!((found, receiver.accepted().len()), (expected, 30 - letters.len()));
        assert_eq!(letters[0].header("deltafan.attempts"), Some("3"));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_wrong_url_blocks_and_makes_no_letter() {
    for rows in [1, 3, 30] {
        let (receiver, pipeline, _) = webhook("retry.max_attempts = 1", rows, 1).await;
        receiver.answer(|_| 404);
        let output = pipeline.command(&["run", "--until-caught-up"]).await;
        output.expect_code(1).expect_texts(&["Sink \"erp\" is blocked", "404", "check that url"]);
        assert_eq!(pipeline.dead_letters(), []);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn an_outage_that_begins_in_the_middle_makes_no_letter() {
    for (rows, before) in [(300, 100), (30, 20)] {
        let (receiver, pipeline, _) = webhook("retry.max_attempts = 2", rows, 0).await;
        let mut requests = 0..;
        receiver.answer(move |_| if (before..before + 40).contains(&requests.next().unwrap()) { 503 } else { 200 });
        pipeline.catch_up().await.expect_texts(&["waiting:", &format!("erp: {rows} delivered\n")]);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn an_outage_that_meets_one_change_of_a_quiet_sink_makes_no_letter() {
    let (receiver, pipeline, mut payments) = webhook("retry.max_attempts = 2", 100, 0).await;
    let process = pipeline.spawn(&["run"]);
    eventually("all is committed", async || kafka::lag(&format!("{}.erp", pipeline.name), &payments.topic) == 0).await;
    let mut failures = 0..15;
    receiver.answer(move |_| if failures.next().is_some() { 503 } else { 200 });
    kafka::produce(&[payments.update(5, 1)]).await;
    receiver.wait_for(101).await;
    process.stop().await.expect_texts(&["waiting:", "erp: 101 delivered\n"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_rate_limit_on_the_whole_receiver_makes_no_letter() {
    for (burst, rows) in [(1, 25), (20, 150)] {
        let (receiver, pipeline, _) = webhook("retry.max_attempts = 2", rows, 1).await;
        let (mut period, mut left) = (Instant::now(), burst);
        receiver.answer(move |_| {
            if period.elapsed() > Duration::from_millis(100) {
                (period, left) = (Instant::now(), burst);
            }
            left -= 1;
            if left >= 0 { 200 } else { 429 }
        });
        pipeline.catch_up().await.expect_texts(&[&format!("erp: {} delivered\n", 2 * rows)]);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn behind_a_balancer_that_is_half_down_only_a_bad_row_is_a_letter() {
    for is_round_robin in [true, false] {
        let (receiver, pipeline, _) = webhook("retry.max_attempts = 2", 200, 2).await;
        let (mut rng, mut is_up) = (fastrand::Rng::with_seed(1), false);
        receiver.answer(move |message| {
            is_up = if is_round_robin { !is_up } else { rng.bool() };
            let is_bad = id_of(message) == 0 && message["data"]["after"]["amount"] == 0;
            if is_up && !is_bad { 200 } else { 502 }
        });
        pipeline.catch_up().await.expect_texts(&["erp: 599 delivered, 1 dead-lettered"]);
        assert_eq!(causes(&pipeline.dead_letters()), ["[0]@0 http_502"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_status_that_the_user_has_explained_is_never_a_rows_fault() {
    let (receiver, pipeline, _) = webhook("retry.max_attempts = 2\nstatuses.503 = 'outage'", 30, 1).await;
    let mut failures = 0..15;
    receiver.answer(move |message| if id_of(message) == 7 && failures.next().is_some() { 503 } else { 200 });
    pipeline.catch_up().await.expect_texts(&["erp: 60 delivered\n"]);
    assert_eq!(amounts_by_id(&receiver.accepted()), whole_history(0..30, 1));

    let (receiver, pipeline, _) = webhook("statuses.404 = 'blocked'", 30, 0).await;
    receiver.answer(|message| if id_of(message) == 7 { 404 } else { 200 });
    pipeline.command(&["run", "--until-caught-up"]).await.expect_code(1).expect_texts(&["is blocked", "[0]@7"]);
    assert_eq!(pipeline.dead_letters(), []);
}
