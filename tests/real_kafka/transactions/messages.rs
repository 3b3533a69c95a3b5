//! A webhook and a queue that get each transaction as one message.

use serde_json::{Value, json};

use super::Fixture;
use crate::support::kafka;
use crate::support::queue::Queue;
use crate::support::receiver::{Receiver, id_of};

/// A fixture with a webhook in place of its replica.
async fn with_webhook(keys: &str) -> (Fixture, Receiver) {
    let (mut fixture, receiver) = (Fixture::new().await, Receiver::up());
    let (url, keys) = (fixture.replica.url.clone(), format!("[sinks.erp]\n{keys}\ntype = 'webhook'"));
    fixture.set("[sinks.replica]\ntype = 'postgres'", &keys);
    fixture.set(&url, &receiver.url);
    (fixture, receiver)
}

fn changes(message: &Value) -> &[Value] {
    message["data"]["changes"].as_array().map_or(&[], Vec::as_slice)
}

/// Each message's part, whether it is the last, and its changes' keys.
fn summary(messages: &[Value]) -> Value {
    let of =
        |it: &Value| json!([it["data"]["part"], it["data"]["last"], Vec::from_iter(changes(it).iter().map(id_of))]);
    messages.iter().map(of).collect()
}

fn refusing(id: i64) -> impl Fn(&Value) -> u16 {
    move |message| if changes(message).iter().any(|change| id_of(change) == id) { 422 } else { 200 }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, PostgreSQL and RabbitMQ"]
async fn transactions_arrive_whole_in_commit_order_under_the_sinks_rules() {
    let (mut fixture, receiver) =
        with_webhook("filter = 'after.amount != 13'\ncolumns.'*'.mask.amount = 'redact'").await;
    let mut queue = Queue::new();
    fixture.pipeline.config += &format!(
        "[sinks.fraud]\ntype = 'rabbitmq'\nurl = '{}'\nexchange = '{1}'\nqueues = [{{ name = '{1}' }}]\nconsistency = 'transaction'\n",
        crate::support::service("AMQP_URL"),
        queue.name
    );
    let (snapshot, unwanted) =
        (fixture.orders.change("r", 9, json!({"id": 9, "amount": 1, "note": null})), fixture.orders.insert(4, 13));
    kafka::produce(
        &[
            vec![snapshot],
            fixture.order(1, 5),
            fixture.order(2, 13),
            fixture.transaction([unwanted]),
            fixture.order(3, 5),
        ]
        .concat(),
    )
    .await;
    fixture.pipeline.catch_up().await;
    fixture.pipeline.catch_up().await;

    let messages = Vec::from_iter(receiver.requests().into_iter().map(|request| request.message));
    assert_eq!(messages[0]["type"], "public.orders.snapshot");
    assert_eq!(summary(&messages[1..]), json!([[1, true, [1, 10, 11]], [1, true, [2, 20]], [1, true, [3, 30, 31]]]));
    assert_eq!((&messages[1]["type"], &messages[1]["data"]["transaction_id"]), (&json!("transaction"), &json!("1000")));
    assert_eq!(changes(&messages[1])[0]["data"]["after"]["amount"], "[redacted]");
    let keys = Vec::from_iter(queue.wait_for(5).await.into_iter().map(|delivery| delivery.routing_key));
    assert_eq!(keys, ["public.orders.snapshot", "transaction", "transaction", "transaction", "transaction"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn only_a_transaction_above_the_part_size_is_cut_however_small_the_buffer() {
    let (mut fixture, receiver) = with_webhook("buffer = '64KiB'\npart_size = '100KiB'").await;
    let [small, large] = [0..200, 1_000..2_000].map(|ids| Vec::from_iter(ids.map(|id| fixture.lines.insert(id, 1))));
    kafka::produce(&[fixture.transaction(small), fixture.transaction(large)].concat()).await;
    fixture.pipeline.catch_up().await;

    let (requests, messages) = (receiver.requests(), receiver.accepted());
    assert_eq!(summary(&messages[..1]), json!([[1, true, Vec::from_iter(0..200)]]));
    assert!(requests.len() == 5 && requests.iter().all(|request| request.body.len() <= 100 << 10));
    let parts = Vec::from_iter(messages[1..].iter().map(|it| json!([it["data"]["part"], it["data"]["last"]])));
    assert_eq!(json!(parts), json!([[1, false], [2, false], [3, false], [4, true]]));
    assert!(messages[1..].iter().flat_map(changes).map(id_of).eq(1_000..2_000));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_refused_transaction_blocks_until_it_is_skipped_whole() {
    let (mut fixture, receiver) = with_webhook("").await;
    receiver.answer(refusing(21));
    kafka::produce(&[fixture.order(1, 5), fixture.order(2, 5), fixture.order(3, 5)].concat()).await;
    let process = fixture.pipeline.spawn(&["run"]);
    process.wait_for_log("blocked: ").await;
    assert_eq!((receiver.accepted().len(), fixture.pipeline.dead_letters().len()), (1, 0));

    let at = format!("{}[2]@0", fixture.orders.topic);
    fixture.pipeline.command(&["skip", "--sink", "erp", &at, "--reason", "test data"]).await.expect_code(0);
    assert_eq!(summary(&receiver.wait_for(2).await), json!([[1, true, [1, 10, 11]], [1, true, [3, 30, 31]]]));
    assert_eq!(fixture.pipeline.dead_letters().len(), 3);
    process.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn the_letters_of_a_refused_transaction_replay_as_the_same_message() {
    let (mut fixture, receiver) = with_webhook("on_bad_record = 'dead_letter'\ndead_letter.max_in_a_row = 1").await;
    receiver.answer(refusing(21));
    kafka::produce(&[fixture.order(1, 5), fixture.order(2, 5), fixture.order(3, 5)].concat()).await;
    fixture.pipeline.catch_up().await;
    assert_eq!((receiver.accepted().len(), fixture.pipeline.dead_letters().len()), (2, 3));
    fixture.pipeline.command(&["dead-letters", "replay", "--all"]).await.expect_code(1);

    receiver.answer(|_| 200);
    fixture.pipeline.command(&["dead-letters", "replay", "--code", "http_422"]).await.expect_code(0);
    let requests = receiver.requests();
    assert_eq!((requests.len(), &requests[4].body), (5, &requests[1].body));
    assert_eq!(requests[4].headers["deltafan-replay"], "true");
    assert_eq!(fixture.pipeline.command(&["dead-letters", "list", "--json"]).await.stdout, "");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_change_that_cannot_be_read_takes_its_transaction_with_it() {
    let (mut fixture, receiver) = with_webhook("on_bad_record = 'dead_letter'\nfilter = '10 / after.amount > 0'").await;
    kafka::produce(&[fixture.order(1, 0), fixture.order(2, 5)].concat()).await;
    fixture.pipeline.catch_up().await;
    fixture.pipeline.command(&["dead-letters", "replay", "--all"]).await.expect_code(1);
    assert_eq!(summary(&receiver.accepted()), json!([[1, true, [2, 20, 21]]]));

    fixture.set("10 / after.amount > 0", "true");
    fixture.pipeline.command(&["dead-letters", "replay", "--all"]).await.expect_code(0);
    assert_eq!(summary(&receiver.accepted()[1..]), json!([[1, true, [1, 10, 11]]]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn transactions_share_a_batch_and_only_the_refused_one_is_left_out() {
    let (mut fixture, receiver) = with_webhook("on_bad_record = 'dead_letter'\nbatch.size = 50").await;
    receiver.answer(|batch| batch.as_array().unwrap().iter().map(refusing(201)).max().unwrap());
    kafka::produce(&Vec::from_iter((1..=100).flat_map(|id| fixture.order(id, 5)))).await;
    fixture.pipeline.catch_up().await;

    let accepted = Vec::from_iter(receiver.requests().into_iter().filter(|request| request.status == 200));
    let orders = accepted.iter().flat_map(|it| it.message.as_array().unwrap()).map(|it| id_of(&changes(it)[0]));
    assert!(orders.eq((1..=100).filter(|id| *id != 20)));
    assert!(accepted.len() < 50 && fixture.pipeline.dead_letters().len() == 3);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_sink_that_starts_inside_a_transaction_does_not_call_its_rest_whole() {
    let (mut fixture, receiver) = with_webhook("start = 'latest'").await;
    let torn = fixture.order(1, 5);
    kafka::produce(&torn[..2]).await;
    fixture.pipeline.catch_up().await;
    kafka::produce(&[torn[2..].to_vec(), fixture.order(2, 5)].concat()).await;
    fixture.pipeline.catch_up().await;

    let messages = receiver.accepted();
    assert!(messages[..2].iter().all(|message| message["type"] == "public.lines.insert"), "{messages:?}");
    assert_eq!(summary(&messages[2..]), json!([[1, true, [2, 20, 21]]]));
}
