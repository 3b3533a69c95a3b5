//! Records that a sink would miss without a word: truncated, compacted or forgotten ones.

mod beginnings;
pub mod cluster;
mod compaction;
mod elections;

use self::cluster::Cluster;
use crate::support::database::Database;
use crate::support::pipeline::{Output, Pipeline};
use crate::support::receiver::{Receiver, id_of};
use crate::support::records::Table;

const SINKS: [&str; 2] = ["erp", "replica"];

/// A webhook and a replica that read one partition of a private cluster.
struct Fixture {
    receiver: Receiver,
    replica: Database,
    pipeline: Pipeline,
    payments: Table,
}

impl Fixture {
    async fn new(cluster: &Cluster, replicas: &[i32], properties: &[(&str, &str)]) -> Self {
        let (receiver, replica) = (Receiver::up(), Database::new().await);
        let pipeline = cluster.pipeline().with_sink("erp", "webhook", &receiver.url);
        let pipeline = pipeline.with_sink("replica", "postgres", &replica.url);
        let payments = Table::on(format!("{}.public.payments", pipeline.name), "payments", 1);
        cluster.create_topic(&payments.topic, replicas, properties).await;
        Self { receiver, replica, pipeline, payments }
    }

    async fn expect_blocked(&self, why: &str) {
        let output = self.pipeline.command(&["run", "--until-caught-up"]).await.expect_code(1);
        output.expect_texts(&[why, "Sink \"erp\" is blocked", "Sink \"replica\" is blocked", "deltafan rewind"]);
    }

    async fn rewind(&self, warning: &str) {
        for sink in SINKS {
            let rewind = self.pipeline.command(&["rewind", "--sink", sink, "--to", "earliest"]).await;
            rewind.expect_code(0).expect_texts(&[warning]);
        }
    }

    async fn check(&self, code: i32) -> Output {
        self.pipeline.command(&["check"]).await.expect_code(code)
    }

    /// The rows that the webhook has heard of, and those that the replica has.
    async fn ids(&self) -> [Vec<i64>; 2] {
        let mut received: Vec<_> = self.receiver.accepted().iter().map(id_of).collect();
        received.sort_unstable();
        received.dedup();
        let stored = self.replica.text("select id from payments order by id").await;
        [received, stored.lines().map(|id| id.parse().unwrap()).collect()]
    }

    async fn expect_ids(&self, expected: std::ops::Range<i64>) {
        let expected = Vec::from_iter(expected);
        assert_eq!(self.ids().await, [expected.clone(), expected]);
    }
}
