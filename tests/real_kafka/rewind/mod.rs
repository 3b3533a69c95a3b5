//! Gaps in the source topics, and `deltafan rewind`.

mod gaps;
mod moves;

use rdkafka::admin::AdminOptions;
use rdkafka::{Offset, TopicPartitionList};

use crate::support::database::Database;
use crate::support::pipeline::{Output, Pipeline};
use crate::support::receiver::{Receiver, id_of};
use crate::support::records::Table;
use crate::support::{PATIENCE, eventually, kafka};

const SINKS: [&str; 2] = ["erp", "replica"];

/// A webhook and a replica that read one partition.
struct Scene {
    receiver: Receiver,
    replica: Database,
    pipeline: Pipeline,
    payments: Table,
}

impl Scene {
    async fn new() -> Self {
        let (receiver, replica) = (Receiver::up(), Database::new().await);
        let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url);
        let pipeline = pipeline.with_sink("replica", "postgres", &replica.url);
        let payments = Table::new(&pipeline, "payments", 1).await;
        Self { receiver, replica, pipeline, payments }
    }

    async fn insert(&mut self, ids: std::ops::Range<i32>) {
        kafka::produce(&self.payments.history(ids, 0)).await;
    }

    /// Takes flags that have no spaces, and expects an exit status.
    async fn rewind(&self, sink: &str, flags: &str, code: i32) -> Output {
        let args: Vec<_> = ["rewind", "--sink", sink].into_iter().chain(flags.split_whitespace()).collect();
        self.pipeline.command(&args).await.expect_code(code)
    }

    async fn rewind_both(&self, flags: &str, code: i32, texts: &[&str]) {
        for sink in SINKS {
            self.rewind(sink, flags, code).await.expect_texts(texts);
        }
    }

    /// Both sinks must have these rows and no others.
    async fn expect_ids(&self, expected: &[i64]) {
        let mut received: Vec<_> = self.receiver.accepted().iter().map(id_of).collect();
        received.sort_unstable();
        assert_eq!(received, expected);
        let stored = self.replica.text("select id from payments order by id").await;
        assert_eq!(stored.lines().map(|id| id.parse().unwrap()).collect::<Vec<i64>>(), expected);
    }
}

/// Removes the first partition's records before an offset, as retention would.
pub async fn delete_records(topic: &str, before: i64) {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, 0, Offset::Offset(before)).unwrap();
    kafka::admin().delete_records(&list, &AdminOptions::new()).await.unwrap().elements()[0].error().unwrap();
}

/// Deletes a topic and makes it again, with one partition.
pub async fn remake_topic(name: &str) {
    kafka::delete_topics(|topic| topic == name).await;
    // The broker hears of a deletion after the controller confirms it, and until then takes records for the old topic.
    let admin = kafka::admin();
    eventually("the broker has dropped the topic", async || {
        admin.inner().fetch_metadata(None, PATIENCE).unwrap().topics().iter().all(|topic| topic.name() != name)
    })
    .await;
    kafka::create_topic(name, 1, &[]).await;
}
