//! Only a change that the sink got supersedes a letter.

use serde_json::{Value, json};

use super::replica::{ROWS, as_if_undecodable, partial, strict_replica};
use super::stream::truncate;
use super::{id, letters, list, refused};
use crate::support::kafka::{self, Record};
use crate::support::receiver::{Receiver, id_of};
use crate::support::records::Table;

const REPLAY: &str = "replay --all --skip-superseded";

/// The row and the amount of each letter that has reached the receiver, in each row's order.
fn replayed(receiver: &Receiver) -> Vec<(i64, i64)> {
    let requests = receiver.requests().into_iter().filter(|request| request.headers.contains_key("deltafan-replay"));
    let messages = requests.map(|request| request.message);
    let mut rows: Vec<_> =
        messages.map(|message| (id_of(&message), message["data"]["after"]["amount"].as_i64().unwrap())).collect();
    rows.sort_by_key(|(id, _)| *id);
    rows
}

/// An update whose record has the old row.
fn update_from(table: &mut Table, id: i32, old: i64, new: i64) -> Record {
    let record = table.update(id, new);
    let mut value: Value = serde_json::from_slice(record.value.as_ref().unwrap()).unwrap();
    value["payload"]["before"] = json!({"id": id, "amount": old, "note": "old"});
    Record { value: Some(value.to_string().into()), ..record }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_change_that_the_sinks_rules_leave_out_supersedes_nothing() {
    let rules = "filter = 'after.amount >= 1000'\noperations = ['insert', 'update']\nchanged = ['amount']\n\
                 exclude_tables = ['public.refunds']";
    let (receiver, pipeline, mut payments) =
        refused(rules, |table| (1..=5).map(|id| table.insert(id, 5000)).collect()).await;
    let mut of_another_table = payments.update(4, 6000);
    let value = String::from_utf8(of_another_table.value.unwrap()).unwrap();
    of_another_table.value = Some(value.replace(r#""table":"payments""#, r#""table":"refunds""#).into());
    let later = [
        of_another_table,
        payments.update(1, 7),
        payments.delete(2),
        payments.raw(2, None),
        update_from(&mut payments, 3, 5000, 5000),
        payments.update(5, 6000),
        truncate(&mut payments),
    ];
    kafka::produce(&later).await;
    pipeline.catch_up().await;
    letters(&pipeline, REPLAY, 0).await.expect_texts(&["4 delivered, 1 superseded"]);
    assert_eq!(replayed(&receiver), [1, 2, 3, 4].map(|id| (id, 5000)));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_change_that_former_rules_may_have_left_out_supersedes_nothing() {
    let filter = "filter = 'after.amount >= 1000'";
    let (receiver, mut pipeline, mut payments) = refused(filter, |table| vec![table.insert(1, 5000)]).await;
    kafka::produce(&[payments.update(1, 7)]).await;
    pipeline.catch_up().await;
    pipeline.config = pipeline.config.replace(filter, "");
    letters(&pipeline, REPLAY, 1).await.expect_texts(&["0 superseded", "rules have been edited"]);
    letters(&pipeline, "replay --all", 0).await;
    assert_eq!(replayed(&receiver), [(1, 5000)]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_change_that_was_refused_skipped_or_not_reached_supersedes_nothing() {
    let mut discarded = Vec::new();
    let (receiver, pipeline, mut payments) = refused("", |table| {
        let inserts = table.history(1..6, 0);
        let open = table.update(1, 1);
        discarded.push(table.update(2, 1));
        [inserts, vec![open], discarded.clone()].concat()
    })
    .await;
    letters(&pipeline, &format!("discard {}", id(&list(&pipeline, "").await[6])), 0).await;
    // Debezium sends the discarded change again, and the pipeline drops that.
    kafka::produce(&discarded).await;
    pipeline.catch_up().await;
    kafka::produce(&[payments.update(3, 1)]).await;
    pipeline.command(&["rewind", "--sink", "erp", "--to", "latest"]).await.expect_code(0);
    kafka::produce(&[payments.update(5, 1)]).await;
    pipeline.catch_up().await;
    kafka::produce(&[payments.update(4, 1)]).await;

    letters(&pipeline, REPLAY, 0).await.expect_texts(&["5 delivered, 1 superseded"]);
    assert_eq!(replayed(&receiver), [(1, 0), (1, 1), (2, 0), (3, 0), (4, 0)]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_letter_stays_open_behind_a_partial_row_that_lacks_its_values_or_a_change_in_flight() {
    let (receiver, pipeline, mut payments) =
        refused("", |table| vec![table.insert(1, 0), partial(table, 2, 0), table.insert(3, 0)]).await;
    kafka::produce(&[partial(&mut payments, 1, 1), partial(&mut payments, 2, 1)]).await;
    pipeline.catch_up().await;
    receiver.answer(|_| 503);
    kafka::produce(&[payments.update(3, 1)]).await;
    let process = pipeline.spawn(&["run"]);
    process.wait_for_log("503").await;

    let texts = ["0 delivered, 1 superseded, 2 failed again", "TOAST", "yet to confirm"];
    letters(&pipeline, REPLAY, 1).await.expect_texts(&texts);
    assert_eq!(replayed(&receiver), []);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn what_a_replica_has_ignored_refused_or_not_reached_supersedes_no_undecoded_letter() {
    let (replica, pipeline, mut payments) = strict_replica().await;
    let pipeline = pipeline.with("deletes = 'ignore'\ntruncates = 'ignore'");
    let refused = [1, 2, 3, 4].map(|id| payments.insert(id, -1));
    kafka::produce(&[&refused[..], &[payments.update(2, -2)]].concat()).await;
    pipeline.catch_up().await;
    letters(&pipeline, &format!("discard {}", id(&list(&pipeline, "").await[4])), 0).await;
    as_if_undecodable(&replica, &pipeline).await;
    kafka::produce(&[payments.delete(1), payments.raw(1, None), truncate(&mut payments), payments.update(4, 4)]).await;
    pipeline.catch_up().await;
    kafka::produce(&[payments.update(3, 3)]).await;

    letters(&pipeline, "replay --all", 0).await.expect_texts(&["3 delivered, 1 superseded"]);
    assert_eq!(replica.text(ROWS).await, "1|-1\n2|-1\n3|-1\n4|4");
}
