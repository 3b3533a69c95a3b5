//! Kafka's real log cleaner, ahead of a sink and behind it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rdkafka::consumer::Consumer;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::json;

use super::Fixture;
use super::cluster::Cluster;
use crate::support::kafka::{self, Record};
use crate::support::{MAX_WAIT, eventually};

const HELD_BACK: [(&str, &str); 3] =
    [("cleanup.policy", "compact"), ("segment.ms", "60000"), ("min.compaction.lag.ms", "86400000")];
const EAGER: [(&str, &str); 4] = [
    ("cleanup.policy", "compact"),
    ("segment.ms", "1"),
    ("min.cleanable.dirty.ratio", "0"),
    ("delete.retention.ms", "0"),
];

/// A fixture whose topic is compacted when the test says so.
struct Compacted {
    cluster: Arc<Cluster>,
    fixture: Fixture,
}

impl Compacted {
    async fn new() -> Self {
        let cluster = Cluster::shared().await;
        Self { fixture: Fixture::new(&cluster, &[0], &HELD_BACK).await, cluster }
    }

    async fn write(&mut self, records: impl FnOnce(&mut Fixture) -> Vec<Record>) {
        // As a backlog would be: too old for a sink that reads it to count as keeping up.
        let time = SystemTime::now() - Duration::from_secs(10);
        kafka::produce_with(self.cluster.client(), &records(&mut self.fixture), time).await;
    }

    /// Runs the cleaner until these offsets are gone. The active segment is never cleaned, so it writes tombstones for
    /// rows that never were, which also remain.
    async fn compact(&self, offsets: &[i64]) {
        let topic = &self.fixture.payments.topic;
        self.cluster.configure(topic, &EAGER).await;
        let mut id = 1_000;
        eventually("the cleaner has removed the records", async || {
            id += 1;
            self.cluster.produce(&[self.fixture.payments.raw(id, None)]).await;
            offsets.iter().all(|offset| self.first_record_from(*offset) > *offset)
        })
        .await;
        self.cluster.configure(topic, &HELD_BACK).await;
    }

    fn first_record_from(&self, offset: i64) -> i64 {
        let (consumer, mut list) = (self.cluster.consumer("test-reader"), TopicPartitionList::new());
        list.add_partition_offset(&self.fixture.payments.topic, 0, Offset::Offset(offset)).unwrap();
        consumer.assign(&list).unwrap();
        consumer.poll(MAX_WAIT).unwrap().unwrap().offset()
    }

    async fn notes(&self) -> String {
        self.fixture.replica.text("select id, note from payments order by id").await
    }
}

impl Fixture {
    fn with_note(&mut self, op: &str, id: i32, note: &str) -> Record {
        self.payments.change(op, id, json!({"id": id, "amount": 0, "note": note}))
    }

    /// An update of a TOAST value, and one that leaves it out.
    fn toast_updates(&mut self, id: i32) -> Vec<Record> {
        vec![self.with_note("u", id, "new"), self.with_note("u", id, "__debezium_unavailable_value")]
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka's jars and PostgreSQL"]
async fn a_toast_value_that_was_compacted_unread_blocks_until_a_rewind() {
    let mut topic = Compacted::new().await;
    topic.write(|fixture| vec![fixture.with_note("c", 1, "old")]).await;
    topic.fixture.pipeline.catch_up().await;
    topic.write(|fixture| fixture.toast_updates(1)).await;
    topic.compact(&[1]).await;

    let why = "log compaction has removed offsets 1 to 1";
    topic.fixture.check(1).await.expect_texts(&[why, "min.compaction.lag.ms", "verify --repair"]);
    // Turning compaction off brings nothing back.
    topic.cluster.configure(&topic.fixture.payments.topic, &[]).await;
    topic.fixture.expect_blocked(why).await;
    assert_eq!(topic.fixture.receiver.accepted().len(), 1);

    topic.cluster.configure(&topic.fixture.payments.topic, &HELD_BACK).await;
    topic.fixture.rewind("is compacted").await;
    topic.write(|fixture| vec![fixture.with_note("r", 1, "new")]).await;
    topic.fixture.pipeline.catch_up().await;
    assert_eq!(topic.notes().await, "1|new");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka's jars and PostgreSQL"]
async fn a_delete_that_was_compacted_unread_blocks() {
    let mut topic = Compacted::new().await;
    topic.write(|fixture| fixture.payments.history(0..2, 0)).await;
    topic.fixture.pipeline.catch_up().await;
    topic
        .write(|Fixture { payments, .. }| vec![payments.insert(2, 0), payments.delete(1), payments.raw(1, None)])
        .await;
    topic.compact(&[3, 4]).await;
    topic.fixture.expect_blocked("log compaction has removed offsets 3 to").await;
    topic.fixture.expect_ids(0..3).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka's jars and PostgreSQL"]
async fn compaction_of_a_table_that_the_sinks_leave_out_is_no_gap() {
    let mut topic = Compacted::new().await;
    let config = &mut topic.fixture.pipeline.config;
    *config = config.replace("retry.max_delay", "exclude_tables = ['public.payments']\nretry.max_delay");
    topic.write(|fixture| vec![fixture.with_note("c", 1, "old")]).await;
    topic.fixture.pipeline.catch_up().await;
    topic.write(|fixture| fixture.toast_updates(1)).await;
    topic.compact(&[1]).await;
    topic.fixture.check(0).await;
    topic.fixture.pipeline.catch_up().await;
    assert_eq!(topic.fixture.receiver.accepted().len(), 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka's jars and PostgreSQL"]
async fn compaction_before_a_new_sink_or_behind_one_that_keeps_up_is_no_gap() {
    let mut topic = Compacted::new().await;
    topic.write(|fixture| [fixture.payments.history(0..1, 0), fixture.payments.history(1..3, 2)].concat()).await;
    topic.compact(&[1, 2, 3, 4]).await;
    topic.fixture.pipeline.catch_up().await.expect_texts(&["erp: 3 delivered", "replica: 3 delivered"]);

    topic.write(|fixture| fixture.toast_updates(0)).await;
    let process = topic.fixture.pipeline.spawn(&["run"]);
    topic.fixture.receiver.wait_for(5).await;
    topic.fixture.replica.wait_for("select note from payments where id = 0", "new").await;
    topic.compact(&[0]).await;
    topic.write(|fixture| fixture.payments.history(3..4, 0)).await;
    topic.fixture.receiver.wait_for(6).await;
    topic.fixture.replica.wait_for("select count(*) from payments", "4").await;
    assert!(!process.stop().await.stderr.contains("WARN"));
    topic.fixture.check(0).await;
    topic.fixture.pipeline.catch_up().await;
}

/// Leaves both sinks of a new pipeline blocked at the row whose amount is negative, and then lets them take it.
async fn interrupt(Fixture { receiver, replica, pipeline, .. }: &mut Fixture) {
    replica.sql("create table payments (id integer primary key, amount bigint check (amount >= 0), note text)").await;
    receiver.answer(|message| if message["data"]["after"]["amount"] == -1 { 422 } else { 200 });
    pipeline.config = pipeline.config.replace("retry.max_delay", "on_bad_record = 'block'\nretry.max_delay");
    pipeline.command(&["run", "--until-caught-up"]).await.expect_code(1);
    replica.sql("alter table payments drop constraint payments_amount_check").await;
    receiver.answer(|_| 200);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka's jars and PostgreSQL"]
async fn a_new_sink_that_is_interrupted_blocks_only_if_what_it_has_read_is_compacted() {
    for (updated, removed) in [(1, 0), (3, 2)] {
        let mut topic = Compacted::new().await;
        let rows = |fixture: &mut Fixture| {
            vec![fixture.with_note("c", 1, "old"), fixture.payments.insert(2, -1), fixture.with_note("c", 3, "old")]
        };
        topic.write(rows).await;
        topic
            .write(|fixture| vec![fixture.with_note("u", updated, "new"), fixture.with_note("u", updated, "newer")])
            .await;
        interrupt(&mut topic.fixture).await;
        topic.compact(&[removed, 3]).await;
        if updated == 1 {
            topic.fixture.expect_blocked("while the sink was on its first way through them").await;
        } else {
            topic.fixture.pipeline.catch_up().await;
            assert_eq!(topic.notes().await, "1|old\n2|\n3|newer");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka's jars and PostgreSQL"]
async fn markers_and_aborted_records_are_no_compaction_and_hide_none() {
    let mut topic = Compacted::new().await;
    let config = topic.cluster.client().set("transactional.id", &topic.fixture.pipeline.name).clone();
    let producer: BaseProducer = config.create().unwrap();
    producer.init_transactions(MAX_WAIT).unwrap();
    let transact = |record: Record, commits: bool| {
        producer.begin_transaction().unwrap();
        let (key, value) = (record.key.unwrap(), record.value.unwrap());
        producer.send(BaseRecord::to(&record.topic).key(&key).payload(&value)).map_err(|(error, _)| error).unwrap();
        producer.flush(MAX_WAIT).unwrap();
        if commits { producer.commit_transaction(MAX_WAIT) } else { producer.abort_transaction(MAX_WAIT) }.unwrap();
    };
    // First for new sinks, then for sinks that are behind. Each round ends in an aborted transaction.
    for ids in [[0, 90, 1, 91], [2, 92, 3, 93]] {
        ids.into_iter().for_each(|id| transact(topic.fixture.payments.insert(id, 0), id < 90));
        topic.fixture.check(0).await;
        topic.fixture.pipeline.catch_up().await;
    }
    topic.fixture.expect_ids(0..4).await;

    transact(topic.fixture.payments.insert(4, 0), true);
    topic.fixture.toast_updates(1).into_iter().for_each(|record| transact(record, true));
    topic.compact(&[18]).await;
    topic.fixture.expect_blocked("log compaction has removed offsets 18 to").await;
}
