//! A webhook's `batch`.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use serde_json::Value;
use standardwebhooks::Webhook;

use super::{SECRET, webhook};
use crate::support::receiver::{Answer, Receiver, Request, amounts_by_id, id_of, whole_history};
use crate::support::{eventually, kafka};

fn items(batch: &Value) -> &[Value] {
    batch.as_array().unwrap()
}

/// The messages of the accepted batches, each at its first arrival.
fn accepted(receiver: &Receiver) -> Vec<Value> {
    let (mut seen, requests) = (HashSet::new(), receiver.requests());
    let messages = requests.iter().filter(|request| request.status == 200).flat_map(|request| items(&request.message));
    messages.filter(|message| seen.insert(message["id"].to_string())).cloned().collect()
}

fn sizes(requests: &[Request]) -> Vec<usize> {
    requests.iter().map(|request| items(&request.message).len()).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn batches_fill_within_their_bounds_and_a_hot_row_shares_them_in_order() {
    let (pipeline, receiver, mut table) =
        webhook(&format!("secret = '{SECRET}'\nbatch = {{ size = 50, bytes = '16KiB' }}")).await;
    receiver.answer(|_| Answer(200, Duration::from_millis(20)));
    kafka::produce(&table.history(0..2, 999)).await;
    pipeline.catch_up().await;

    let requests = receiver.requests();
    assert_eq!(amounts_by_id(&accepted(&receiver)), whole_history(0..2, 999));
    assert!(requests.len() < 100, "{:?}", sizes(&requests));
    assert!(requests.iter().all(|request| request.body.len() <= 16 << 10 && items(&request.message).len() <= 50));
    requests.iter().for_each(|it| Webhook::new(SECRET).unwrap().verify(&it.body, &it.headers).unwrap());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn only_the_bad_change_of_a_refused_batch_is_a_letter_whatever_the_status() {
    for status in [422, 500, 503, 404] {
        let (pipeline, receiver, mut table) = webhook("batch.size = 100").await;
        let is_bad = |message: &Value| id_of(message) == 7 && message["data"]["after"]["amount"] == 3;
        receiver.answer(move |batch| if items(batch).iter().any(is_bad) { status } else { 200 });
        kafka::produce(&table.history(0..40, 3)).await;
        pipeline.catch_up().await;

        let mut expected = whole_history(0..40, 3);
        expected.get_mut(&7).unwrap().pop();
        assert_eq!((amounts_by_id(&accepted(&receiver)), pipeline.dead_letters().len()), (expected, 1), "{status}");
        assert!(receiver.requests().len() < 60, "{status}: {:?}", sizes(&receiver.requests()));

        let mut bodies = HashMap::new();
        for Request { headers, body, .. } in receiver.requests() {
            assert_eq!(*bodies.entry(headers["webhook-id"].clone()).or_insert(body.clone()), body);
        }
        assert_eq!(HashSet::<_>::from_iter(bodies.values()).len(), bodies.len(), "a retry has another id");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_413_shrinks_the_batches_that_follow() {
    let (pipeline, receiver, mut table) = webhook("max_in_flight = 1\nbatch.size = 200").await;
    receiver.answer(|batch| if batch.to_string().len() > 10_000 { 413 } else { 200 });
    kafka::produce(&table.history(0..1_000, 2)).await;
    pipeline.catch_up().await;

    assert_eq!((accepted(&receiver).len(), pipeline.dead_letters().len()), (3_000, 0));
    let refused = receiver.requests().iter().filter(|request| request.status == 413).count();
    assert!((1..20).contains(&refused), "{:?}", sizes(&receiver.requests()));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_rate_limit_makes_no_letter_and_leaves_batches_large() {
    let (pipeline, receiver, mut table) = webhook("batch.size = 100").await;
    let mut count = 0;
    receiver.answer(move |_| {
        count += 1;
        if count % 4 == 0 { 200 } else { 429 }
    });
    kafka::produce(&table.history(0..5_000, 0)).await;
    pipeline.catch_up().await;

    assert_eq!((accepted(&receiver).len(), pipeline.dead_letters().len()), (5_000, 0));
    let taken = receiver.requests().iter().filter(|request| request.status == 200).count();
    assert!(taken < 250, "{:?}", sizes(&receiver.requests()));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_batch_holds_shaped_bodies_of_one_address_and_waits_only_if_asked_to() {
    let keys = "batch = { size = 3, wait = '1h' }\nrequest = { path = '/{op}', body = 'key.id' }";
    let (mut pipeline, receiver, mut table) = webhook(keys).await;
    kafka::produce(&[table.insert(1, 0), table.delete(2)]).await;
    let sent = || Vec::from_iter(receiver.requests().iter().map(|it| format!("{} {}", it.line, it.message)));
    let process = pipeline.spawn(&["run"]);
    process.wait_for_log("assigned").await;
    kafka::produce(&[table.insert(3, 0)]).await;
    eventually("a batch is sent", async || !sent().is_empty()).await;
    process.stop().await;
    assert_eq!(sent(), ["POST /hook/insert [1,3]", "POST /hook/delete [2]"]);

    pipeline.config = pipeline.config.replace(", wait = '1h'", "");
    kafka::produce(&[table.insert(4, 0)]).await;
    pipeline.catch_up().await;
    assert_eq!(sent()[2..], ["POST /hook/insert [4]"]);
}
