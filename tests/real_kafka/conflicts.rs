//! Changes that depend on each other across partitions.

use serde_json::json;

use crate::support::database::Database;
use crate::support::pipeline::Pipeline;
use crate::support::records::Table;
use crate::support::{eventually, kafka};

const ROWS: i32 = 300;

const INTACT: &str = "select count(*), count(*) filter (where note = 'note ' || id - 2002) from documents";

/// Every row gets a new key twice, each time in another partition and with its large value left out.
async fn change_every_key_twice(table: &mut Table) {
    let row = |id, note: &str| json!({"id": id, "amount": 0, "note": note});
    let mut records: Vec<_> = (0..ROWS).map(|id| table.change("c", id, row(id, &format!("note {id}")))).collect();
    for old in (0..ROWS).chain(1001..1001 + ROWS) {
        let mut delete = table.delete(old);
        table.lsn -= 10;
        let mut insert = table.change("c", old + 1001, row(old + 1001, "__debezium_unavailable_value"));
        delete.headers.push(("__debezium.newkey".into(), b"{}".into()));
        insert.headers.push(("__debezium.oldkey".into(), b"{}".into()));
        records.extend([delete, insert]);
    }
    // Small batches, so that the partitions are fetched piece by piece.
    for piece in records.chunks(150) {
        kafka::produce(piece).await;
    }
}

fn documents(replica: &Database, keys: &str) -> Pipeline {
    let pipeline = Pipeline::new().with("[kafka.properties]\n'max.partition.fetch.bytes' = 20000");
    pipeline.with(format!("[sinks.replica]\ntype = 'postgres'\nurl = '{}'\n{keys}", replica.url))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn bulk_key_changes_keep_their_large_values_whichever_partition_is_read_first() {
    for buffer in ["24MiB", "1MiB"] {
        let replica = Database::new().await;
        let pipeline = documents(&replica, &format!("buffer = '{buffer}'"));
        change_every_key_twice(&mut Table::new(&pipeline, "documents", 4).await).await;
        pipeline.catch_up().await.expect_texts(&["replica: 1500 delivered\n"]);
        assert_eq!(replica.text(INTACT).await, "300|300");
    }
}

/// Taking turns, the two would wait for a retry at each of the 600 key changes, for longer than a test does.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn key_changes_between_the_partitions_of_two_processes_are_left_to_one() {
    let replica = Database::new().await;
    let pipeline = documents(&replica, "retry.initial_delay = '1s'");
    let mut table = Table::new(&pipeline, "documents", 4).await;
    let mut processes = vec![pipeline.spawn(&["run"]), pipeline.spawn(&["run"])];
    for process in &processes {
        process.wait_for_log("partitions=2").await;
    }
    change_every_key_twice(&mut table).await;
    replica.wait_for(INTACT, "300|300").await;
    assert_eq!(pipeline.dead_letters(), []);
    eventually("all is committed", async || kafka::lag(&format!("{}.replica", pipeline.name), &table.topic) == 0).await;

    processes.sort_by_key(|process| !process.log().contains("taking all partitions"));
    processes.remove(0).stop().await;
    kafka::produce(&table.history(0..4, 0)).await;
    replica.wait_for("select count(*) from documents", "304").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_conflict_that_lasts_is_a_letter_after_its_attempts() {
    let replica = Database::new().await;
    replica.sql("create table payments (id int primary key, amount bigint unique, note text)").await;
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url).with("retry.max_attempts = 3");
    let mut payments = Table::new(&pipeline, "payments", 2).await;
    kafka::produce(&[payments.insert(0, 7)]).await;
    pipeline.catch_up().await;
    kafka::produce(&[payments.insert(1, 7), payments.insert(2, 8), payments.insert(3, 9)]).await;
    pipeline.catch_up().await.expect_texts(&["replica: 2 delivered, 1 dead-lettered"]);
    assert_eq!(pipeline.dead_letters()[0].header("deltafan.attempts"), Some("3"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn an_undecodable_record_of_a_table_that_is_left_out_is_no_letter() {
    let replica = Database::new().await;
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url).with("tables = ['public.payments']");
    let mut other = Table::new(&pipeline, "other", 1).await;
    kafka::produce(&[other.change("c", 1, json!({"id": 1, "amount": "not a number", "note": null}))]).await;
    pipeline.catch_up().await.expect_texts(&["replica: 0 delivered, 1 filtered"]);
}
