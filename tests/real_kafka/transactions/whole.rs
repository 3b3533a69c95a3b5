//! What is missing, refused or left out.

use serde_json::Value;

use super::{BOTH, Scene};
use crate::support::kafka::{self, Record};
use crate::support::records::Table;

const FIRST: &str = "l|10|1\nl|11|1\no|1|2";

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn an_incomplete_transaction_and_all_after_it_are_left_for_the_next_run() {
    let mut scene = Scene::new().await;
    let (first, mut second) = (scene.order(1, 1), scene.order(2, 1));
    let (late, third) = (second.remove(3), scene.orders.update(1, 7));
    kafka::produce(&[first, second, scene.transaction([third])].concat()).await;
    scene.pipeline.catch_up().await.expect_texts(&["left for the next run", "lacks 1 of 2 changes of public.lines"]);
    assert_eq!(scene.replica.text(BOTH).await, FIRST);

    let mut fourth = scene.order(4, 1);
    let end = fourth.pop().unwrap();
    kafka::produce(&[vec![late], fourth].concat()).await;
    scene.pipeline.catch_up().await.expect_texts(&["has no END"]);
    assert_eq!(scene.replica.text("select id, amount from orders order by 1").await, "1|7\n2|2");

    kafka::produce(&[end]).await;
    assert!(!scene.pipeline.catch_up().await.stderr.contains("incomplete"));
    assert_eq!(scene.replica.text("select count(*) from lines").await, "6");
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_refused_row_blocks_before_its_transaction_until_the_replica_is_mended() {
    let mut scene = Scene::new().await;
    kafka::produce(&[scene.order(1, 1), scene.order(2, -1), scene.order(3, 1)].concat()).await;
    let process = scene.pipeline.spawn(&["run"]);
    process.wait_for_log("blocked").await;
    assert!(process.log().contains(".public.lines[0]@"), "{}", process.log());
    assert_eq!(scene.replica.text(BOTH).await, FIRST);

    scene.replica.sql("alter table lines drop constraint positive").await;
    scene.replica.wait_for("select count(*) from lines", "6").await;
    assert_eq!(scene.pipeline.dead_letters(), []);
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_refused_row_becomes_a_letter_only_on_request() {
    let mut scene = Scene::new().await;
    scene.pipeline.config += "on_bad_record = 'dead_letter'";
    kafka::produce(&scene.order(1, -1)).await;
    scene.pipeline.catch_up().await;
    assert_eq!(scene.replica.text(BOTH).await, "l|10|1\no|1|2");
    assert_eq!(scene.pipeline.dead_letters().len(), 1);
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn tables_and_rows_that_are_left_out_are_not_waited_for() {
    let mut scene = Scene::new().await;
    let mut unread = Table::new(&scene.pipeline, "audit", 1).await;
    scene.set(".public.*'", &format!(".public.orders', '{}.public.lines'", scene.pipeline.name));
    scene.pipeline.config += "exclude_tables = ['public.orders']\nfilter = 'after.id != 11'";
    let changes =
        [unread.insert(1, 1), scene.orders.insert(1, 2), scene.lines.insert(10, 1), scene.lines.insert(11, 1)];
    kafka::produce(&scene.transaction(changes)).await;
    scene.pipeline.catch_up().await.expect_texts(&["1 delivered, 2 filtered"]);
    assert_eq!(scene.replica.text(BOTH).await, "l|10|1");
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_truncate_takes_its_place_among_all_partitions_and_only_once() {
    let mut scene = Scene::new().await;
    let mut changes = scene.orders.history(0..6, 0);
    changes.push(Record { key: None, ..scene.orders.change("t", 0, Value::Null) });
    changes.extend(scene.orders.history(6..9, 0));
    let records = scene.transaction(changes);
    // A restarted connector sends it all again, and a record without a key goes to any partition.
    let again = records.iter().cloned().map(|record| Record {
        partition: if record.key.is_none() && record.topic == scene.orders.topic { 2 } else { record.partition },
        headers: vec![("__debezium.context.runId".into(), b"second-run".into())],
        ..record
    });
    let again: Vec<_> = again.collect();
    for piece in [records, again] {
        kafka::produce(&piece).await;
        assert!(!scene.pipeline.catch_up().await.stderr.contains("incomplete"));
        assert_eq!(scene.replica.text(BOTH).await, "o|6|0\no|7|0\no|8|0");
    }
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_replica_that_was_kept_by_rows_can_change_over_inside_a_transaction() {
    let mut scene = Scene::new().await;
    let (first, second) = (scene.order(1, 1), scene.order(2, 1));
    scene.set("'transaction'", "'row'");
    kafka::produce(&[&first, &second[..3]].concat()).await;
    scene.pipeline.catch_up().await;

    scene.set("'row'", "'transaction'");
    kafka::produce(&second[3..]).await;
    scene.pipeline.catch_up().await.expect_texts(&["does not stand between two transactions", "1 delivered"]);

    let (third, mut fourth) = (scene.order(3, 1), scene.order(4, 1));
    fourth.remove(3);
    kafka::produce(&[third, fourth].concat()).await;
    assert!(!scene.pipeline.catch_up().await.stderr.contains("does not stand between"));
    assert_eq!(scene.replica.text("select count(*) from lines").await, "6");
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_start_at_the_end_takes_the_rest_of_a_transaction_that_is_being_sent() {
    let mut scene = Scene::new().await;
    scene.pipeline.config += "start = 'latest'";
    let first = scene.order(1, 1);
    kafka::produce(&first[..3]).await;
    scene.pipeline.catch_up().await;
    kafka::produce(&[&first[3..], &scene.order(2, 1)].concat()).await;
    scene.pipeline.catch_up().await;
    assert_eq!(scene.replica.text(BOTH).await, "l|11|1\nl|20|1\nl|21|1\no|2|2");
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_table_that_is_subscribed_to_later_catches_up() {
    let mut scene = Scene::new().await;
    scene.set(".public.*'", ".public.orders'");
    kafka::produce(&scene.order(1, 1)).await;
    scene.pipeline.catch_up().await;
    scene.set(".public.orders'", ".public.*'");
    for id in [2, 3] {
        kafka::produce(&scene.order(id, 1)).await;
        scene.pipeline.catch_up().await;
        assert_eq!(scene.replica.text("select count(*) from lines").await, (2 * id).to_string());
    }
}
