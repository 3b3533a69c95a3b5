//! Gaps in the source topics, and `deltafan rewind`.

mod gaps;
mod moves;

use crate::support::database::Database;
use crate::support::kafka;
use crate::support::pipeline::{Output, Pipeline};
use crate::support::receiver::{Receiver, id_of};
use crate::support::records::Table;

const SINKS: [&str; 2] = ["erp", "replica"];

/// A webhook and a replica that read one partition.
struct Fixture {
    receiver: Receiver,
    replica: Database,
    pipeline: Pipeline,
    payments: Table,
}

impl Fixture {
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
