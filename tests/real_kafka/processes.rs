//! Stopping, crashing and sharing the work.

use std::time::Duration;

use crate::support::database::Database;
use crate::support::pipeline::Pipeline;
use crate::support::receiver::{Answer, Receiver, amounts_by_id, whole_history};
use crate::support::records::Table;
use crate::support::{eventually, kafka};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn processes_come_and_go_without_a_repeat_or_a_loss() {
    let (receiver, replica) = (Receiver::up(), Database::new().await);
    receiver.answer(|_| Answer(200, Duration::from_millis(150)));
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url);
    let pipeline = pipeline.with_sink("erp", "webhook", &receiver.url).with("max_in_flight = 4");
    let mut payments = Table::new(&pipeline, "payments", 4).await;
    kafka::produce(&payments.history(0..40, 19)).await;

    let first = pipeline.spawn(&["run"]);
    receiver.wait_for(10).await;
    let second = pipeline.spawn(&["run"]);
    eventually("both sinks are shared", async || second.log().matches("partitions=2").count() >= 2).await;
    receiver.answer(|_| Answer(200, Duration::from_millis(10)));
    first.stop().await;
    receiver.wait_for(800).await;
    second.stop().await;

    let every_request: Vec<_> = receiver.requests().into_iter().map(|request| request.message).collect();
    assert_eq!(amounts_by_id(&every_request), whole_history(0..40, 19));
    assert_eq!(replica.text("select count(*), min(amount) from payments").await, "40|19");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn sigterm_finishes_what_is_in_flight_and_commits_it() {
    let receiver = Receiver::up();
    receiver.answer(|_| Answer(200, Duration::from_secs(1)));
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&payments.history(0..1, 30)).await;

    let process = pipeline.spawn(&["run"]);
    receiver.wait_for(1).await;
    process.stop().await;
    let sent = i64::try_from(receiver.requests().len()).unwrap();
    assert!(sent < 31);
    assert_eq!(kafka::lag(&format!("{}.erp", pipeline.name), &payments.topic), 31 - sent);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn sigterm_gives_up_on_a_hanging_request_and_leaves_its_offset() {
    let receiver = Receiver::up();
    receiver.answer(|_| Answer(200, Duration::from_secs(600)));
    let mut pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url).with("timeout = '10m'");
    pipeline.config.insert_str(0, "shutdown_timeout = '200ms'\n");
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&[payments.insert(1, 0)]).await;

    let process = pipeline.spawn(&["run"]);
    receiver.wait_for(1).await;
    process.stop().await.expect_texts(&["erp: 0 delivered"]);
    assert_eq!(kafka::lag(&format!("{}.erp", pipeline.name), &payments.topic), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_write_slower_than_the_poll_interval_causes_no_rebalance() {
    let replica = Database::new().await;
    replica
        .sql(
            "create table payments (id int primary key, amount bigint check (pg_sleep(amount / 2.0) is not null), note text)",
        )
        .await;
    let pipeline = Pipeline::new().with("[kafka.properties]\n'max.poll.interval.ms' = 6000");
    let pipeline = pipeline.with_sink("replica", "postgres", &replica.url);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&[payments.insert(1, 14)]).await;
    let output = pipeline.catch_up().await.expect_texts(&["replica: 1 delivered"]);
    assert_eq!(output.stderr.matches("assigned").count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_sink_that_is_down_at_the_start_holds_up_no_other() {
    let (receiver, nobody) = (Receiver::up(), Receiver::down());
    let address = nobody.url.trim_start_matches("http://").trim_end_matches("/hook");
    let pipeline = Pipeline::new().with("[log]\nformat = 'json'").with_sink("erp", "webhook", &receiver.url);
    let pipeline = pipeline.with_sink("replica", "postgres", &format!("postgres://app:hunter2@{address}/shop"));
    let pipeline =
        pipeline.with_sink("fraud", "rabbitmq", &format!("amqp://app:hunter2@{address}")).with("exchange = 'x'");
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&[payments.insert(1, 0)]).await;

    let process = pipeline.spawn(&["run"]);
    receiver.wait_for(1).await;
    let output = process.stop().await;
    let lines: Vec<serde_json::Value> = output.stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for sink in ["replica", "fraud"] {
        assert!(lines.iter().any(|line| line["span"]["sink"] == sink && line["level"] == "WARN"), "{}", output.stderr);
    }
    assert!(!output.stderr.contains("hunter2"));
    let timed_out = pipeline.command(&["run", "--until-caught-up", "--timeout", "1s"]).await;
    timed_out.expect_code(1).expect_texts(&["timed out before catching up"]);
}

async fn static_member(session_timeout_ms: u32) -> (Receiver, Pipeline, Table) {
    let (receiver, mut pipeline) = (Receiver::up(), Pipeline::new());
    let keys = &format!("[kafka]\ninstance_id = 'pod-0'\nproperties.'session.timeout.ms' = {session_timeout_ms}");
    pipeline.config = pipeline.config.replace("[kafka]", keys);
    let pipeline = pipeline.with_sink("erp", "webhook", &receiver.url);
    let mut payments = Table::new(&pipeline, "payments", 2).await;
    kafka::produce(&payments.history(0..2, 0)).await;
    (receiver, pipeline, payments)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_static_member_takes_its_partitions_back_at_once_and_those_of_a_new_topic() {
    // The group would wait for a silent member for longer than a test does.
    let (receiver, pipeline, mut payments) = static_member(600_000).await;
    let mut process = pipeline.spawn(&["run"]);
    receiver.wait_for(2).await;
    for (count, has_new_topic) in [(3, false), (4, true)] {
        process.signal("KILL").await;
        process.wait().await;
        if has_new_topic {
            payments = Table::new(&pipeline, "refunds", 1).await;
        }
        kafka::produce(&[payments.insert(count, 0)]).await;
        process = pipeline.spawn(&["run"]);
        receiver.wait_for(count as usize).await;
        assert!(has_new_topic || process.log().matches("assigned").count() == 1, "{}", process.log());
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn of_two_processes_with_one_instance_id_the_older_says_so_and_waits() {
    let (receiver, pipeline, mut payments) = static_member(6_000).await;
    let older = pipeline.spawn(&["run"]);
    receiver.wait_for(2).await;
    let newer = pipeline.spawn(&["run"]);
    older.wait_for_log("with the same kafka.instance_id").await;
    kafka::produce(&payments.history(2..4, 0)).await;
    receiver.wait_for(4).await;
    assert!(!newer.stop().await.stderr.contains("instance_id"));
    kafka::produce(&[payments.insert(4, 0)]).await;
    receiver.wait_for(5).await;
    older.stop().await.expect_texts(&["duplicate_instance_id", "erp: 3 delivered\n"]);
}
