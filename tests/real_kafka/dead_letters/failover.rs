//! A replica that falls back to an earlier copy of itself, and so loses replays.

use super::replica::{ROWS, partial, strict_replica};
use super::{id, letters, list};
use crate::support::database::Database;
use crate::support::kafka;

const MEND: &str = "alter table payments drop constraint positive";

/// A copy of a database, as a standby that has stopped following it holds one.
struct Standby {
    copy: Database,
    /// Databases are copied and renamed from a session in another.
    elsewhere: Database,
}

impl Standby {
    async fn of(primary: &Database) -> Self {
        let (copy, elsewhere) = tokio::join!(Database::new(), Database::new());
        elsewhere.sql(&format!("drop database {} with (force)", copy.name)).await;
        elsewhere.sql(&format!("create database {} template {}", copy.name, primary.name)).await;
        Self { copy, elsewhere }
    }

    async fn replace(self, primary: &Database) {
        self.elsewhere.sql(&format!("drop database {} with (force)", primary.name)).await;
        self.elsewhere.sql(&format!("alter database {} rename to {}", self.copy.name, primary.name)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_run_to_the_end_brings_back_the_rows_of_lost_replays() {
    let (replica, pipeline, mut payments) = strict_replica().await;
    kafka::produce(&[1, 2, 3, 4].map(|id| payments.insert(id, -1))).await;
    pipeline.catch_up().await;
    replica.sql(MEND).await;
    let standby = Standby::of(&replica).await;

    letters(&pipeline, &format!("discard {}", id(&list(&pipeline, "").await[1])), 0).await;
    kafka::produce(&[payments.update(3, 3)]).await;
    pipeline.catch_up().await;
    letters(&pipeline, "replay --all --by ada", 0).await.expect_texts(&["2 delivered, 1 superseded"]);
    kafka::produce(&[partial(&mut payments, 4, 4)]).await;
    assert!(!pipeline.catch_up().await.stderr.contains("lost"));

    standby.replace(&replica).await;
    pipeline.catch_up().await.expect_texts(&["has lost replayed dead letters"]);
    assert_eq!(replica.text(ROWS).await, "1|-1\n3|3\n4|4");
    assert_eq!(replica.text("select count(*) from deltafan.letter_notes").await, "0");
    assert!(list(&pipeline, "").await.is_empty());
    assert_eq!(list(&pipeline, "--resolved").await[0]["resolution"]["by"], "ada");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_running_sink_repeats_lost_replays_and_reopens_those_that_fail() {
    let (replica, pipeline, mut payments) = strict_replica().await;
    kafka::produce(&[payments.insert(1, -1), payments.insert(2, -2)]).await;
    pipeline.catch_up().await;
    replica.sql(&format!("{MEND}, add constraint positive check (amount >= -1)")).await;
    let standby = Standby::of(&replica).await;

    let process = pipeline.spawn(&["run"]);
    process.wait_for_log("assigned").await;
    replica.sql(MEND).await;
    letters(&pipeline, "replay --all", 0).await.expect_texts(&["2 delivered"]);
    assert!(!process.log().contains("lost"));

    // No checkpoint goes back.
    standby.replace(&replica).await;
    process.wait_for_log("dead letters are open again").await;
    assert_eq!(replica.text(ROWS).await, "1|-1");
    let open = list(&pipeline, "").await;
    assert_eq!(open.len(), 1);
    assert_eq!(open[0]["origin"], format!("{}[0]@1", payments.topic));
    process.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_lost_replay_is_not_purged_and_one_that_is_lost_afterwards_names_backfill() {
    let (replica, pipeline, mut payments) = strict_replica().await;
    kafka::produce(&[payments.insert(1, -1)]).await;
    pipeline.catch_up().await;
    replica.sql(MEND).await;
    let (first, second) = (Standby::of(&replica).await, Standby::of(&replica).await);
    letters(&pipeline, "replay --all", 0).await;

    first.replace(&replica).await;
    letters(&pipeline, "purge --all", 1).await.expect_texts(&["the replica may lack its replay"]);
    pipeline.catch_up().await;
    assert_eq!(replica.text(ROWS).await, "1|-1");

    letters(&pipeline, "purge --all", 0).await.expect_texts(&["1 purged"]);
    second.replace(&replica).await;
    pipeline.catch_up().await.expect_texts(&["have since been purged", "deltafan backfill --sink replica"]);
    letters(&pipeline, "reopen --sink replica", 1).await.expect_texts(&["have since been purged"]);
}
