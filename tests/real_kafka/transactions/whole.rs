//! What is missing, refused or left out.

use serde_json::Value;

use super::{BOTH, Fixture};
use crate::support::kafka::{self, Record};
use crate::support::records::Table;

const FIRST: &str = "l|10|1\nl|11|1\no|1|2";

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn an_incomplete_transaction_and_all_after_it_are_left_for_the_next_run() {
    let mut fixture = Fixture::new().await;
    let (first, mut second) = (fixture.order(1, 1), fixture.order(2, 1));
    let (late, third) = (second.remove(3), fixture.orders.update(1, 7));
    kafka::produce(&[first, second, fixture.transaction([third])].concat()).await;
    fixture.pipeline.catch_up().await.expect_texts(&["left for the next run", "lacks 1 of 2 changes of public.lines"]);
    assert_eq!(fixture.replica.text(BOTH).await, FIRST);

    let mut fourth = fixture.order(4, 1);
    let end = fourth.pop().unwrap();
    kafka::produce(&[vec![late], fourth].concat()).await;
    fixture.pipeline.catch_up().await.expect_texts(&["has no END"]);
    assert_eq!(fixture.replica.text("select id, amount from orders order by 1").await, "1|7\n2|2");

    kafka::produce(&[end]).await;
    assert!(!fixture.pipeline.catch_up().await.stderr.contains("incomplete"));
    assert_eq!(fixture.replica.text("select count(*) from lines").await, "6");
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_refused_row_blocks_before_its_transaction_until_the_replica_is_mended() {
    let mut fixture = Fixture::new().await;
    kafka::produce(&[fixture.order(1, 1), fixture.order(2, -1), fixture.order(3, 1)].concat()).await;
    let process = fixture.pipeline.spawn(&["run"]);
    process.wait_for_log("blocked").await;
    assert!(process.log().contains(".public.lines[0]@"), "{}", process.log());
    assert_eq!(fixture.replica.text(BOTH).await, FIRST);

    fixture.replica.sql("alter table lines drop constraint positive").await;
    fixture.replica.wait_for("select count(*) from lines", "6").await;
    assert_eq!(fixture.pipeline.dead_letters(), []);
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_transaction_is_applied_without_a_row_that_is_skipped() {
    let mut fixture = Fixture::new().await;
    kafka::produce(&[fixture.order(1, -1), fixture.order(2, 1)].concat()).await;
    let process = fixture.pipeline.spawn(&["run"]);
    let mut skipped = Vec::new();
    while fixture.replica.text("select count(*) from orders").await != "2" {
        let log = process.log();
        let named = log.lines().filter(|line| line.contains("blocked:")).filter_map(|line| line.split(" at=").nth(1));
        let record = named.filter_map(|rest| rest.split(' ').next()).find(|it| !skipped.contains(&it.to_string()));
        if let Some(record) = record {
            fixture.pipeline.command(&["skip", "--sink", "replica", record, "--reason", "test"]).await.expect_code(0);
            skipped.push(record.to_owned());
        }
    }
    assert_eq!(fixture.pipeline.dead_letters().len(), skipped.len());
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_refused_row_becomes_a_letter_only_on_request() {
    let mut fixture = Fixture::new().await;
    fixture.pipeline.config += "on_bad_record = 'dead_letter'";
    kafka::produce(&fixture.order(1, -1)).await;
    fixture.pipeline.catch_up().await;
    assert_eq!(fixture.replica.text(BOTH).await, "l|10|1\no|1|2");
    assert_eq!(fixture.pipeline.dead_letters().len(), 1);
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn tables_and_rows_that_are_left_out_are_not_waited_for() {
    let mut fixture = Fixture::new().await;
    let mut unread = Table::new(&fixture.pipeline, "audit", 1).await;
    fixture.set(".public.*'", &format!(".public.orders', '{}.public.lines'", fixture.pipeline.name));
    fixture.pipeline.config += "exclude_tables = ['public.orders']\nfilter = 'after.id != 11'";
    let changes =
        [unread.insert(1, 1), fixture.orders.insert(1, 2), fixture.lines.insert(10, 1), fixture.lines.insert(11, 1)];
    kafka::produce(&fixture.transaction(changes)).await;
    fixture.pipeline.catch_up().await.expect_texts(&["1 delivered, 2 filtered"]);
    assert_eq!(fixture.replica.text(BOTH).await, "l|10|1");
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_truncate_takes_its_place_among_all_partitions_and_only_once() {
    let mut fixture = Fixture::new().await;
    let mut changes = fixture.orders.history(0..6, 0);
    changes.push(Record { key: None, ..fixture.orders.change("t", 0, Value::Null) });
    changes.extend(fixture.orders.history(6..9, 0));
    let records = fixture.transaction(changes);
    // A restarted connector sends it all again, and a record without a key goes to any partition.
    let again = records.iter().cloned().map(|record| Record {
        partition: if record.key.is_none() && record.topic == fixture.orders.topic { 2 } else { record.partition },
        headers: vec![("__debezium.context.runId".into(), b"second-run".into())],
        ..record
    });
    let again: Vec<_> = again.collect();
    for piece in [records, again] {
        kafka::produce(&piece).await;
        assert!(!fixture.pipeline.catch_up().await.stderr.contains("incomplete"));
        assert_eq!(fixture.replica.text(BOTH).await, "o|6|0\no|7|0\no|8|0");
    }
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_replica_that_was_kept_by_rows_can_change_over_inside_a_transaction() {
    let mut fixture = Fixture::new().await;
    let (first, second) = (fixture.order(1, 1), fixture.order(2, 1));
    fixture.set("'transaction'", "'row'");
    kafka::produce(&[&first, &second[..3]].concat()).await;
    fixture.pipeline.catch_up().await;

    fixture.set("'row'", "'transaction'");
    kafka::produce(&second[3..]).await;
    fixture.pipeline.catch_up().await.expect_texts(&["does not stand between two transactions", "1 delivered"]);

    let (third, mut fourth) = (fixture.order(3, 1), fixture.order(4, 1));
    fourth.remove(3);
    kafka::produce(&[third, fourth].concat()).await;
    assert!(!fixture.pipeline.catch_up().await.stderr.contains("does not stand between"));
    assert_eq!(fixture.replica.text("select count(*) from lines").await, "6");
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_start_at_the_end_takes_the_rest_of_a_transaction_that_is_being_sent() {
    let mut fixture = Fixture::new().await;
    fixture.pipeline.config += "start = 'latest'";
    let first = fixture.order(1, 1);
    kafka::produce(&first[..3]).await;
    fixture.pipeline.catch_up().await;
    kafka::produce(&[&first[3..], &fixture.order(2, 1)].concat()).await;
    fixture.pipeline.catch_up().await;
    assert_eq!(fixture.replica.text(BOTH).await, "l|11|1\nl|20|1\nl|21|1\no|2|2");
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_table_that_is_subscribed_to_later_catches_up() {
    let mut fixture = Fixture::new().await;
    fixture.set(".public.*'", ".public.orders'");
    kafka::produce(&fixture.order(1, 1)).await;
    fixture.pipeline.catch_up().await;
    fixture.set(".public.orders'", ".public.*'");
    for id in [2, 3] {
        kafka::produce(&fixture.order(id, 1)).await;
        fixture.pipeline.catch_up().await;
        assert_eq!(fixture.replica.text("select count(*) from lines").await, (2 * id).to_string());
    }
}
