//! What a sink stands on is taken away.

use rdkafka::admin::AdminOptions;
use rdkafka::{Offset, TopicPartitionList};

use crate::support::database::Database;
use crate::support::kafka;
use crate::support::pipeline::Pipeline;
use crate::support::queue::Queue;
use crate::support::receiver::Receiver;
use crate::support::records::Table;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_replica_that_goes_back_under_a_running_process_catches_up() {
    let replica = Database::new().await;
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&payments.history(0..5, 0)).await;
    let process = pipeline.spawn(&["run"]);
    replica.wait_for("select count(*) from payments", "5").await;

    replica.sql("delete from payments where id > 0; update deltafan.checkpoints set next_offset = 1, state = ''").await;
    replica.wait_for("select count(*) from payments", "5").await;

    replica.sql("drop schema deltafan cascade; drop table payments").await;
    kafka::produce(&[payments.insert(5, 0)]).await;
    replica.wait_for("select count(*) from payments", "6").await;
    process.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and RabbitMQ"]
async fn a_deleted_queue_is_declared_again_before_anything_is_given_up() {
    let mut queue = Queue::new();
    let pipeline = queue.attach(Pipeline::new(), "fraud");
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&[payments.insert(0, 0)]).await;
    let process = pipeline.spawn(&["run"]);
    queue.wait_for(1).await;
    queue.delete().await;
    kafka::produce(&payments.history(1..4, 0)).await;
    assert_eq!(queue.wait_for(4).await.len(), 4);
    process.stop().await.expect_texts(&["fraud: 4 delivered\n"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn offsets_that_are_gone_hide_no_gap() {
    let receiver = Receiver::up();
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&payments.history(0..3, 0)).await;
    pipeline.catch_up().await;

    let (admin, group) = (kafka::admin(), format!("{}.erp", pipeline.name));
    admin.delete_groups(&[&group], &AdminOptions::new()).await.unwrap()[0].as_ref().unwrap();
    pipeline.catch_up().await.expect_texts(&["read again from its beginning", "erp: 3 delivered"]);

    kafka::produce(&payments.history(3..9, 0)).await;
    let mut before = TopicPartitionList::new();
    before.add_partition_offset(&payments.topic, 0, Offset::Offset(7)).unwrap();
    admin.delete_records(&before, &AdminOptions::new()).await.unwrap();
    pipeline.command(&["check"]).await.expect_code(1).expect_texts(&["offsets 3 to 6"]);

    admin.delete_groups(&[&group], &AdminOptions::new()).await.unwrap()[0].as_ref().unwrap();
    pipeline
        .command(&["run", "--until-caught-up"])
        .await
        .expect_code(1)
        .expect_texts(&["has expired", "offsets 0 to 6 are gone"]);
}
