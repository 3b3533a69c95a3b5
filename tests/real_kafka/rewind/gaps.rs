//! A sink blocks at records that are gone, until a rewind takes it across.

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::{Fixture, SINKS};
use crate::support::pipeline::Process;
use crate::support::{MAX_WAIT, eventually, kafka};

impl Fixture {
    async fn expect_blocked(&self, why: &str) {
        let output = self.pipeline.command(&["run", "--until-caught-up"]).await.expect_code(1);
        output.expect_texts(&[why, "Sink \"erp\" is blocked", "Sink \"replica\" is blocked", "deltafan rewind"]);
    }

    /// Runs both sinks, until they have the first three rows and have committed them.
    async fn running(&mut self) -> Process {
        self.insert(0..3).await;
        let process = self.pipeline.spawn(&["run"]);
        let is_done = |sink: &&str| kafka::lag(&format!("{}.{sink}", self.pipeline.name), &self.payments.topic) == 0;
        eventually("both have caught up", async || SINKS.iter().all(is_done)).await;
        process
    }

    async fn rewind_past_gap(&self, plan: &str, ids: &[i64]) {
        self.rewind_both("--to earliest", 0, &[plan]).await;
        self.pipeline.catch_up().await;
        self.expect_ids(ids).await;
    }
}

async fn stop_once_both_block(process: Process, why: &str) {
    let has_blocked = |sink: &&str| {
        process.log().lines().any(|line| line.contains(why) && line.contains(&format!("rewind --sink {sink}")))
    };
    eventually("both are blocked", async || SINKS.iter().all(has_blocked)).await;
    process.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn records_deleted_while_stopped_block() {
    let mut fixture = Fixture::new().await;
    fixture.running().await.stop().await;
    fixture.insert(3..7).await;
    kafka::delete_records(&fixture.payments.topic, 5).await;
    fixture.expect_blocked(&format!("offsets 3 to 4 of {}[0] were deleted", fixture.payments.topic)).await;
    fixture.rewind_past_gap("from 3 to 5, 2 lost", &[0, 1, 2, 5, 6]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn records_deleted_while_running_block() {
    let mut fixture = Fixture::new().await;
    let process = fixture.running().await;
    // Within a transaction the records cannot be read before they are deleted, however quick the sinks are.
    let producer: BaseProducer = kafka::client().set("transactional.id", &fixture.pipeline.name).create().unwrap();
    producer.init_transactions(MAX_WAIT).unwrap();
    producer.begin_transaction().unwrap();
    for record in fixture.payments.history(3..7, 0) {
        let (key, value) = (record.key.unwrap(), record.value.unwrap());
        producer.send(BaseRecord::to(&record.topic).key(&key).payload(&value)).map_err(|(error, _)| error).unwrap();
    }
    producer.flush(MAX_WAIT).unwrap();
    kafka::delete_records(&fixture.payments.topic, 5).await;
    producer.commit_transaction(MAX_WAIT).unwrap();
    stop_once_both_block(process, "offsets 3 to 4").await;
    fixture.rewind_past_gap("from 3 to 5, 2 lost", &[0, 1, 2, 5, 6]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_topic_made_again_while_stopped_blocks_with_fewer_records_or_more() {
    for end in [4, 9] {
        let mut fixture = Fixture::new().await;
        fixture.running().await.stop().await;
        kafka::remake_topic(&fixture.payments.topic).await;
        fixture.insert(3..end).await;
        fixture.expect_blocked("was deleted and made again").await;
        fixture.rewind_past_gap("in a topic that was made again", &(0..end.into()).collect::<Vec<_>>()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_topic_made_again_while_running_blocks_with_fewer_records_or_more() {
    for end in [4, 9] {
        let mut fixture = Fixture::new().await;
        let process = fixture.running().await;
        kafka::remake_topic(&fixture.payments.topic).await;
        fixture.insert(3..end).await;
        stop_once_both_block(process, "was deleted and made again").await;
        fixture.expect_ids(&[0, 1, 2]).await;
        fixture.rewind_past_gap("in a topic that was made again", &(0..end.into()).collect::<Vec<_>>()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_new_replica_warns_that_the_beginning_is_gone() {
    let mut fixture = Fixture::new().await;
    fixture.insert(0..4).await;
    kafka::delete_records(&fixture.payments.topic, 2).await;
    fixture.pipeline.catch_up().await.expect_texts(&["[0] begins at offset 2", "deltafan backfill"]);
    fixture.expect_ids(&[2, 3]).await;
}
