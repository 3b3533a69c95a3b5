//! Replay to a replica that has been rewound.

use serde_json::Value;

use super::letters;
use super::replica::{ROWS, partial, strict_replica};
use crate::support::kafka::{self, Record};
use crate::support::pipeline::Pipeline;

const MEND: &str = "alter table payments drop constraint positive";

async fn rewind(pipeline: &Pipeline, to: &[&str]) {
    pipeline.command(&[&["rewind", "--sink", "replica", "--to"], to].concat()).await.expect_code(0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_letter_neither_overwrites_nor_yields_to_a_skipped_record() {
    let (replica, pipeline, mut payments) = strict_replica().await;
    kafka::produce(&[1, 2, 3, 4].map(|id| payments.insert(id, -1))).await;
    pipeline.catch_up().await;
    kafka::produce(&[payments.update(1, 50), payments.delete(2), partial(&mut payments, 3, 9)]).await;
    replica.sql(MEND).await;
    replica.sql("insert into payments values (1, 50)").await;
    rewind(&pipeline, &["latest"]).await;
    letters(&pipeline, "replay --all", 1).await.expect_texts(&["1 delivered, 0 superseded, 3 failed again"]);

    kafka::produce(&[Record { key: None, ..payments.change("t", 0, Value::Null) }]).await;
    rewind(&pipeline, &["latest"]).await;
    letters(&pipeline, "replay --all", 1).await.expect_texts(&["0 superseded, 3 failed again", "may have skipped"]);
    assert_eq!(replica.text(ROWS).await, "1|50\n4|-1");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_row_whose_delete_was_lost_in_a_gap_is_not_brought_back() {
    let (replica, pipeline, mut payments) = strict_replica().await;
    kafka::produce(&[payments.insert(2, -2)]).await;
    pipeline.catch_up().await;
    kafka::produce(&[payments.delete(2), payments.insert(3, 0)]).await;
    kafka::delete_records(&payments.topic, 2).await;
    replica.sql(MEND).await;
    rewind(&pipeline, &["earliest"]).await;
    pipeline.catch_up().await;
    letters(&pipeline, "replay --all --json", 1).await.expect_texts(&["order_unknown"]);
    assert_eq!(replica.text(ROWS).await, "3|0");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn going_back_and_forward_again_loses_no_letter() {
    let (replica, pipeline, mut payments) = strict_replica().await;
    kafka::produce(&[payments.insert(1, -1), payments.insert(2, 2)]).await;
    pipeline.catch_up().await;
    rewind(&pipeline, &["earliest"]).await;
    rewind(&pipeline, &["latest"]).await;
    replica.sql(MEND).await;
    letters(&pipeline, "replay --all", 0).await.expect_texts(&["1 delivered"]);
    assert_eq!(replica.text(ROWS).await, "1|-1\n2|2");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn emptying_a_table_leaves_open_the_letters_whose_records_are_gone() {
    let (replica, pipeline, mut payments) = strict_replica().await;
    replica.sql("alter table payments drop constraint payments_pkey").await;
    kafka::produce(&[(1, -1), (2, 2)].map(|(id, amount)| Record { key: None, ..payments.insert(id, amount) })).await;
    pipeline.catch_up().await;
    kafka::delete_records(&payments.topic, 1).await;
    replica.sql(MEND).await;
    rewind(&pipeline, &["earliest", "--empty-keyless"]).await;
    pipeline.catch_up().await;
    letters(&pipeline, "replay --all", 1).await.expect_texts(&["cannot be known", "0 superseded, 1 failed again"]);
}
