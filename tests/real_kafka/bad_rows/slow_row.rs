//! A replica on which one row takes longer than `statement_timeout`.

use super::causes;
use crate::support::database::Database;
use crate::support::pipeline::Pipeline;
use crate::support::records::Table;
use crate::support::{eventually, kafka};

/// The row with the id 0 is slow, and is the only one in the topic.
async fn slow_replica() -> (Database, Pipeline, Table) {
    let replica = Database::new().await;
    let schema = "create table payments (id int primary key, amount bigint, note text);
         create function slow() returns trigger language plpgsql as $$ begin perform pg_sleep(60); return new; end $$;
         create trigger slow before insert on payments for each row when (new.id = 0) execute function slow();
         alter table payments enable always trigger slow";
    replica.sql(schema).await;
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url).with("statement_timeout = '1s'");
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&[payments.insert(0, 0)]).await;
    (replica, pipeline, payments)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_slow_row_that_comes_alone_is_a_letter_once_other_rows_follow() {
    let (replica, pipeline, mut payments) = slow_replica().await;
    let process = pipeline.spawn(&["run"]);
    process.wait_for_log("waiting:").await;
    assert_eq!(pipeline.dead_letters(), []);
    kafka::produce(&payments.history(1..4, 0)).await;
    eventually("the others have arrived", async || replica.text("select count(*) from payments").await == "3").await;
    process.stop().await;
    assert_eq!(causes(&pipeline.dead_letters()), ["[0]@0 timeout"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_slow_row_that_stays_alone_can_be_skipped() {
    let (_replica, pipeline, payments) = slow_replica().await;
    let (process, origin) = (pipeline.spawn(&["run"]), format!("{}[0]@0", payments.topic));
    process.wait_for_log(&origin).await;
    pipeline.command(&["skip", "--sink", "replica", &origin, "--reason", "too slow"]).await.expect_code(0);
    process.stop().await;
    assert_eq!(causes(&pipeline.dead_letters()), ["[0]@0 skipped"]);
}
