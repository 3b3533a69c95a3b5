//! Each sink goes its own way through outages and bad records.

use crate::support::database::Database;
use crate::support::kafka;
use crate::support::pipeline::Pipeline;
use crate::support::queue::Queue;
use crate::support::receiver::{Receiver, amounts_by_id, id_of, whole_history};
use crate::support::recordings::Recording;
use crate::support::records::Table;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, PostgreSQL and RabbitMQ"]
async fn a_webhook_that_is_down_delays_no_other_sink_and_misses_nothing() {
    let (replica, mut queue, mut receiver) = (Database::new().await, Queue::new(), Receiver::down());
    let pipeline = queue.attach(Pipeline::new(), "fraud").with_sink("replica", "postgres", &replica.url);
    let pipeline = pipeline.with_sink("erp", "webhook", &receiver.url).with("retry.max_attempts = 1");
    let mut payments = Table::new(&pipeline, "payments", 3).await;
    let history = payments.history(0..20, 9);
    kafka::produce(&history[..100]).await;

    let process = pipeline.spawn(&["run"]);
    process.wait_for_log("waiting:").await;
    kafka::produce(&history[100..]).await;
    replica.wait_for("select count(*), min(amount) from payments", "20|9").await;
    assert_eq!(amounts_by_id(&queue.messages(200).await), whole_history(0..20, 9));

    receiver.listen();
    assert_eq!(amounts_by_id(&receiver.wait_for(200).await), whole_history(0..20, 9));
    process.stop().await.expect_texts(&["erp: 200 delivered", "fraud: 200 delivered", "replica: 200 delivered"]);
    assert_eq!(pipeline.dead_letters(), []);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_failing_row_and_a_record_that_is_not_json_become_letters_and_the_rest_arrive() {
    let receiver = Receiver::up();
    receiver.answer(|message| if id_of(message) == 2 && message["data"]["op"] == "insert" { 500 } else { 200 });
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url).with("retry.max_attempts = 3");
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    let (failing, garbage) = (payments.insert(2, 20), payments.raw(3, Some(b"card 4111 \xff")));
    let rest = [payments.update(2, 21), payments.insert(4, 40), payments.delete(4), payments.raw(4, None)];
    kafka::produce(&[&[failing.clone(), garbage.clone()], &rest[..]].concat()).await;

    let output = pipeline.catch_up().await.expect_texts(&["erp: 3 delivered, 2 dead-lettered, 1 tombstone"]);
    assert!(!output.stderr.contains("4111"));
    let statuses =
        |id| receiver.requests().iter().filter(|r| id_of(&r.message) == id).map(|r| r.status).collect::<Vec<_>>();
    assert_eq!((statuses(2), statuses(4)), (vec![500, 500, 500, 200], vec![200, 200]));

    let mut letters = pipeline.dead_letters();
    letters.sort_by_key(|letter| letter.header("__connect.errors.offset").map(String::from));
    assert_eq!(letters.len(), 2);
    for (letter, original, offset, code, attempts) in
        [(&letters[0], &failing, "0", "http_500", "3"), (&letters[1], &garbage, "1", "undecodable", "1")]
    {
        assert_eq!(
            (&letter.key, &letter.value, &letter.headers[..1]),
            (&original.key, &original.value, &original.headers[..])
        );
        let names = [
            "__connect.errors.topic",
            "__connect.errors.offset",
            "deltafan.sink",
            "deltafan.code",
            "deltafan.attempts",
        ];
        assert_eq!(names.map(|name| letter.header(name).unwrap()), [&payments.topic, offset, "erp", code, attempts]);
    }
    pipeline.catch_up().await.expect_texts(&["erp: 0 delivered\n"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_row_that_the_replica_refuses_is_dead_lettered_alone() {
    let replica = Database::new().await;
    replica.sql("create table payments (id int primary key, amount bigint check (amount >= 0), note text)").await;
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url);
    let mut payments = Table::new(&pipeline, "payments", 2).await;
    kafka::produce(&(0..50).map(|id| payments.insert(id, if id == 17 { -987_654 } else { 1 })).collect::<Vec<_>>())
        .await;

    let output = pipeline.catch_up().await.expect_texts(&["replica: 49 delivered, 1 dead-lettered"]);
    assert_eq!(replica.text("select count(*), sum(amount) from payments").await, "49|49");
    assert!(pipeline.dead_letters()[0].header("__connect.errors.exception.message").unwrap().contains("987654"));
    assert!(!output.stderr.contains("987654"));
    assert_eq!(kafka::lag(&format!("{}.replica", pipeline.name), &payments.topic), 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_stream_sink_drops_re_sends_also_across_its_own_restart() {
    let receiver = Receiver::up();
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url);
    // The first piece is all that the connector sent before it was killed.
    for piece in Recording::open("resend").records("json", &pipeline).await.chunks(21) {
        kafka::produce(piece).await;
        pipeline.catch_up().await;
    }
    let accepted = receiver.accepted();
    let of = |table: &str| {
        accepted.iter().filter(|message| message["data"]["source"]["table"] == table).cloned().collect::<Vec<_>>()
    };
    assert_eq!(of("ledger").len(), 4);
    assert_eq!(amounts_by_id(&of("balances"))[&1], [0, 1, 2, 3]);
    let amounts_of_row_1 = receiver.requests().into_iter().filter(|request| request.message["data"]["key"]["id"] == 1);
    assert!(amounts_of_row_1.map(|request| request.message["data"]["after"]["amount"].as_i64()).is_sorted());
}
