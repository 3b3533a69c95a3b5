//! Replay to a replica, which must never put an older value over a newer one.

use serde_json::json;

use super::{id, letters, list};
use crate::support::database::Database;
use crate::support::kafka::{self, Record};
use crate::support::pipeline::Pipeline;
use crate::support::records::Table;

pub const ROWS: &str = "select id, amount from payments order by id";

/// A replica that refuses negative amounts.
pub async fn strict_replica() -> (Database, Pipeline, Table) {
    let replica = Database::new().await;
    let columns = "id integer primary key, amount bigint constraint positive check (amount >= 0), note text";
    replica.sql(&format!("create table payments ({columns})")).await;
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url);
    let payments = Table::new(&pipeline, "payments", 1).await;
    (replica, pipeline, payments)
}

pub fn partial(payments: &mut Table, id: i32, amount: i64) -> Record {
    payments.change("u", id, json!({"id": id, "amount": amount, "note": "__debezium_unavailable_value"}))
}

/// Leaves letters and notes as a deltafan would that could not decode these records, all of which were refused.
pub async fn as_if_undecodable(replica: &Database, pipeline: &Pipeline) {
    let mut copies = pipeline.dead_letters();
    copies.iter_mut().for_each(|letter| letter.headers.push(("deltafan.code".into(), b"undecodable".into())));
    kafka::produce(&copies).await;
    replica.sql("update deltafan.letter_notes set source_table = null, key_digest = null").await;
    replica.sql("alter table payments drop constraint positive").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_replay_overwrites_no_newer_row_and_brings_back_no_deleted_one() {
    let (replica, pipeline, mut payments) = strict_replica().await;
    let refused: Vec<_> = (1..=4).map(|id| payments.insert(id, -1)).collect();
    let later = vec![payments.update(2, 7), payments.delete(3), partial(&mut payments, 4, 9)];
    kafka::produce(&[refused, later, vec![payments.insert(5, 0)]].concat()).await;
    let process = pipeline.spawn(&["run"]);
    replica.wait_for("select next_offset from deltafan.checkpoints", "8").await;

    letters(&pipeline, "replay --all", 1).await.expect_texts(&["0 delivered, 2 superseded, 3 failed again"]);
    replica.sql("alter table payments drop constraint positive").await;
    letters(&pipeline, "replay --all", 0).await.expect_texts(&["3 delivered, 0 superseded, 0 failed again"]);
    assert_eq!(replica.text(ROWS).await, "1|-1\n2|7\n4|9\n5|0");
    process.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn the_tombstone_after_an_undecodable_delete_does_not_supersede_it() {
    let (replica, pipeline, mut payments) = strict_replica().await;
    kafka::produce(&[payments.insert(1, 0), payments.raw(1, Some(b"{\"op\":\"d")), payments.raw(1, None)]).await;
    pipeline.catch_up().await;
    letters(&pipeline, "replay --all", 1).await.expect_texts(&["0 delivered, 0 superseded, 1 failed again"]);
    assert_eq!((list(&pipeline, "").await.len(), replica.text(ROWS).await.as_str()), (1, "1|0"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_discard_lets_the_rows_partial_updates_through_again() {
    let (replica, pipeline, mut payments) = strict_replica().await;
    kafka::produce(&[payments.insert(1, 0), payments.update(1, -1)]).await;
    pipeline.catch_up().await;
    letters(&pipeline, "discard --sink replica", 0).await.expect_texts(&["1 discarded"]);
    kafka::produce(&[partial(&mut payments, 1, 5)]).await;
    pipeline.catch_up().await;
    assert_eq!(replica.text(ROWS).await, "1|5");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn an_undecoded_record_is_applied_only_if_surely_nothing_follows_it() {
    let (replica, pipeline, mut payments) = strict_replica().await;
    let inserts: Vec<_> = (1..=4).map(|id| payments.insert(id, 0)).collect();
    let refused: Vec<_> = (1..=4).map(|id| payments.update(id, -1)).collect();
    kafka::produce(&[inserts, refused].concat()).await;
    pipeline.catch_up().await;
    as_if_undecodable(&replica, &pipeline).await;
    kafka::delete_records(&payments.topic, 5).await;
    kafka::produce(&[payments.update(3, 7), partial(&mut payments, 4, 9)]).await;

    let process = pipeline.spawn(&["run"]);
    replica.wait_for(ROWS, "1|0\n2|0\n3|7\n4|9").await;
    let second = list(&pipeline, "").await.remove(1);
    letters(&pipeline, &format!("replay {}", id(&second)), 1).await.expect_texts(&["stop the sink"]);
    process.stop().await;

    let texts = ["1 delivered, 1 superseded, 2 failed again", "cannot be known", "a later record of its key"];
    letters(&pipeline, "replay --all", 1).await.expect_texts(&texts);
    assert_eq!(replica.text(ROWS).await, "1|0\n2|-1\n3|7\n4|9");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_letter_of_a_former_topic_cannot_use_its_successors_note() {
    let (replica, pipeline, mut payments) = strict_replica().await;
    kafka::produce(&[payments.insert(1, -1)]).await;
    pipeline.catch_up().await;
    kafka::remake_topic(&payments.topic).await;
    kafka::produce(&[payments.insert(2, -2), payments.update(1, 7)]).await;
    pipeline.command(&["rewind", "--sink", "replica", "--to", "earliest"]).await.expect_code(0);
    pipeline.catch_up().await;

    replica.sql("alter table payments drop constraint positive").await;
    letters(&pipeline, "replay --all", 1).await.expect_texts(&["made again", "1 delivered, 0 superseded, 1 failed"]);
    assert_eq!(replica.text(ROWS).await, "1|7\n2|-2");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn an_undecoded_keyless_record_that_was_sent_twice_is_inserted_once() {
    let (replica, pipeline, mut payments) = strict_replica().await;
    replica.sql("alter table payments drop constraint payments_pkey").await;
    let sent = [1, 2].map(|id| Record { key: None, ..payments.insert(id, -1) });
    kafka::produce(&sent).await;
    pipeline.catch_up().await;
    // A rewind that moves drops the marks, so the sink cannot tell the copies, as if it could not decode them.
    kafka::produce(&[payments.raw(0, None)]).await;
    pipeline.command(&["rewind", "--sink", "replica", "--to", "latest"]).await.expect_code(0);
    kafka::produce(&sent).await;
    pipeline.catch_up().await;
    as_if_undecodable(&replica, &pipeline).await;

    let first = list(&pipeline, "").await.remove(0);
    letters(&pipeline, &format!("replay {}", id(&first)), 0).await;
    letters(&pipeline, "replay --all", 0).await.expect_texts(&["1 delivered, 2 superseded"]);
    assert_eq!(replica.text(ROWS).await, "1|-1\n2|-1");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_replay_that_a_restore_has_undone_can_be_repeated() {
    let (replica, pipeline, mut payments) = strict_replica().await;
    kafka::produce(&[payments.insert(1, -1), payments.insert(2, -2)]).await;
    pipeline.catch_up().await;
    replica.sql("alter table payments drop constraint positive").await;
    replica.sql("create table backup as table deltafan.letter_notes").await;
    letters(&pipeline, &format!("discard {}", id(&list(&pipeline, "").await[1])), 0).await;
    letters(&pipeline, "replay --all", 0).await.expect_texts(&["1 delivered"]);
    letters(&pipeline, "reopen --sink replica", 0).await.expect_texts(&["0 reopened"]);

    replica.sql("delete from payments").await;
    replica.sql("insert into deltafan.letter_notes overriding system value table backup").await;
    letters(&pipeline, "reopen --sink replica --dry-run", 0).await.expect_texts(&["1 would be reopened"]);
    letters(&pipeline, "reopen --sink replica", 0).await.expect_texts(&["1 reopened"]);
    letters(&pipeline, "replay --all", 0).await.expect_texts(&["1 delivered"]);
    assert_eq!(replica.text(ROWS).await, "1|-1");
    assert_eq!(replica.text("select count(*) from deltafan.letter_notes").await, "0");
}
