//! What the connector has to provide.

use serde_json::json;

use super::{BOTH, Fixture};
use crate::support::database::Database;
use crate::support::kafka;
use crate::support::pipeline::Pipeline;
use crate::support::recordings::Recording;

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn recorded_transactions_give_the_sources_tables_however_they_are_cut() {
    let (recording, replica) = (Recording::open("transactions"), Database::new().await);
    replica.sql(&recording.read("replica.sql")).await;
    let pipeline = Pipeline::new();
    let prefix = format!("[source.connector]\n'topic.prefix' = '{}.dbserver1'", pipeline.name);
    let pipeline =
        pipeline.with(prefix).with_sink("replica", "postgres", &replica.url).with("consistency = 'transaction'");
    for piece in recording.records("json", &pipeline).await.chunks(31) {
        kafka::produce(piece).await;
        pipeline.catch_up().await;
        let torn = "select count(*) from orders where total <> (select coalesce(sum(price), 0) from order_lines where order_id = id)";
        assert_eq!(replica.text(torn).await, "0");
    }
    recording.assert_equal(&replica, "prepared").await;
    pipeline.command(&["check"]).await.expect_code(0).expect_texts(&["has one partition"]);
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_snapshot_needs_no_metadata_but_a_change_does() {
    let mut fixture = Fixture::without_transaction_topic().await;
    kafka::produce(&[fixture.orders.change("r", 1, json!({"id": 1, "amount": 5, "note": null}))]).await;
    fixture.pipeline.catch_up().await;

    kafka::produce(&[fixture.orders.update(1, 6)]).await;
    for command in [&["check"][..], &["run", "--until-caught-up"]] {
        fixture.pipeline.command(command).await.expect_code(1).expect_texts(&["provide.transaction.metadata=true"]);
    }
    assert_eq!(fixture.replica.text(BOTH).await, "o|1|5");
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_transaction_topic_with_several_partitions_is_refused() {
    let fixture = Fixture::without_transaction_topic().await;
    kafka::create_topic(&fixture.transaction_topic(), 2, &[]).await;
    for command in [&["check"][..], &["run", "--until-caught-up"]] {
        fixture
            .pipeline
            .command(command)
            .await
            .expect_code(1)
            .expect_texts(&["has 2 partitions", "with one partition"]);
    }
}
