//! Which topics are read, and from where.

use rdkafka::admin::{AdminOptions, NewPartitions, ResourceSpecifier};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::support::database::Database;
use crate::support::pipeline::Pipeline;
use crate::support::receiver::{Receiver, id_of};
use crate::support::recordings::Recording;
use crate::support::records::Table;
use crate::support::{MAX_WAIT, eventually, kafka};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_wildcard_picks_up_new_topics_but_never_the_pipelines_own() {
    let receiver = Receiver::up();
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url);
    let process = pipeline.spawn(&["run"]);
    process.wait_for_log(&format!("no topic matches {}.*", pipeline.name)).await;

    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&[payments.raw(1, Some(b"?")), payments.insert(1, 0)]).await;
    receiver.wait_for(1).await;
    let mut refunds = Table::new(&pipeline, "refunds", 2).await;
    kafka::produce(&[refunds.insert(1, 0)]).await;
    receiver.wait_for(2).await;
    process.stop().await.expect_texts(&["erp: 2 delivered, 1 dead-lettered"]);

    let topic = format!("{}.dead-letter", pipeline.name);
    let described =
        kafka::admin().describe_configs([&ResourceSpecifier::Topic(&topic)], &AdminOptions::new()).await.unwrap();
    assert_eq!(described[0].as_ref().unwrap().get("retention.ms").unwrap().value.as_deref(), Some("-1"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn starting_at_latest_skips_only_what_the_first_run_found() {
    let (receiver, replica) = (Receiver::up(), Database::new().await);
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url).with("start = 'latest'");
    let pipeline = pipeline.with_sink("replica", "postgres", &replica.url).with("start = 'latest'");
    let mut payments = Table::new(&pipeline, "payments", 2).await;
    kafka::produce(&[payments.insert(1, 0)]).await;
    pipeline.catch_up().await;

    let mut refunds = Table::new(&pipeline, "refunds", 1).await;
    kafka::produce(&[payments.insert(2, 0), payments.insert(3, 0), refunds.insert(4, 0)]).await;
    pipeline.catch_up().await;
    let mut ids: Vec<_> = receiver.accepted().iter().map(id_of).collect();
    ids.sort_unstable();
    assert_eq!(ids, [2, 3, 4]);
    assert_eq!(replica.text("select id from payments union all select id from refunds order by 1").await, "2\n3\n4");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn starting_at_latest_without_topics_still_counts_as_the_first_run() {
    let (receiver, replica) = (Receiver::up(), Database::new().await);
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url).with("start = 'latest'");
    let pipeline = pipeline.with_sink("replica", "postgres", &replica.url).with("start = 'latest'");
    pipeline.catch_up().await;
    kafka::produce(&Table::new(&pipeline, "payments", 2).await.history(0..5, 0)).await;
    pipeline.catch_up().await.expect_texts(&["erp: 5 delivered", "replica: 5 delivered"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn records_that_are_no_changes_are_skipped_and_counted() {
    let receiver = Receiver::up();
    let pipeline =
        Pipeline::new().with_sink("erp", "webhook", &receiver.url).with("tables = ['*.customers', 'shop.*']");
    kafka::produce(&Recording::open("transactions").records("json", &pipeline).await).await;
    kafka::produce(&Recording::open("mysql").records("json", &pipeline).await).await;
    let output = pipeline.command(&["run", "--until-caught-up", "--json"]).await.expect_code(0);
    let counts = &serde_json::from_str::<serde_json::Value>(&output.stdout).unwrap()["sinks"]["erp"];
    for outcome in ["heartbeat", "transaction", "schema_change", "tombstone", "filtered"] {
        assert!(counts[outcome].as_u64().unwrap() > 0, "{outcome} in {counts}");
    }
    assert_eq!((&counts["delivered"], &counts["dead_lettered"]), (&26.into(), &0.into()));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn aborted_records_and_transaction_markers_are_passed() {
    let receiver = Receiver::up();
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    let producer: BaseProducer = kafka::client().set("transactional.id", &pipeline.name).create().unwrap();
    producer.init_transactions(MAX_WAIT).unwrap();
    for id in [1, 2] {
        let record = payments.insert(id, 0);
        producer.begin_transaction().unwrap();
        producer
            .send(BaseRecord::to(&record.topic).key(&record.key.unwrap()).payload(&record.value.unwrap()))
            .map_err(|(error, _)| error)
            .unwrap();
        producer.flush(MAX_WAIT).unwrap();
        if id == 1 { producer.commit_transaction(MAX_WAIT) } else { producer.abort_transaction(MAX_WAIT) }.unwrap();
    }
    pipeline.catch_up().await.expect_texts(&["erp: 1 delivered"]);
    assert_eq!(receiver.accepted().iter().map(id_of).collect::<Vec<_>>(), [1]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_topic_that_gains_partitions_is_read_whole_with_a_warning() {
    let receiver = Receiver::up();
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&[payments.insert(1, 0)]).await;
    let process = pipeline.spawn(&["run"]);
    receiver.wait_for(1).await;

    kafka::admin().create_partitions([&NewPartitions::new(&payments.topic, 2)], &AdminOptions::new()).await.unwrap();
    process.wait_for_log("has grown from 1 to 2 partitions").await;
    kafka::produce(&[kafka::Record { partition: 1, ..payments.insert(2, 0) }]).await;
    receiver.wait_for(2).await;
    process.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_restored_replica_catches_up_from_its_own_checkpoint() {
    let (replica, backup) = (Database::new().await, Database::new().await);
    let mut pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url);
    let mut payments = Table::new(&pipeline, "payments", 2).await;
    let history = payments.history(0..4, 3);
    kafka::produce(&history[..8]).await;
    pipeline.catch_up().await;
    replica.sql(&format!("drop database {}", backup.name)).await;
    replica.sql(&format!("create database {} template {}", backup.name, replica.name)).await;
    kafka::produce(&history[8..]).await;
    pipeline.catch_up().await;

    pipeline.config = pipeline.config.replace(&replica.url, &backup.url);
    pipeline.catch_up().await.expect_texts(&["replica: 8 delivered"]);
    assert_eq!(backup.text("select count(*), min(amount) from payments").await, "4|3");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn another_tables_own_topic_is_left_unread_under_table_per_topic() {
    let (receiver, replica) = (Receiver::up(), Database::new().await);
    let pipeline = Pipeline::new()
        .with("table_per_topic = true")
        .with_sink("erp", "webhook", &receiver.url)
        .with("tables = ['*.payments']");
    let pipeline = pipeline.with_sink("replica", "postgres", &replica.url).with("tables = ['public.payments']");
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    let mut refunds = Table::new(&pipeline, "refunds", 2).await;
    // This one is named after neither of its tables.
    let merged = Table::new(&pipeline, "merged", 1).await.topic;
    let (mut other, mut routed) = (Table::on(merged.clone(), "other", 1), Table::on(merged, "payments", 1));
    kafka::produce(&[payments.insert(1, 0), refunds.insert(1, 0), other.insert(1, 0)]).await;
    let process = pipeline.spawn(&["run"]);
    let has_passed_refunds =
        || ["erp", "replica"].iter().all(|sink| kafka::lag(&format!("{}.{sink}", pipeline.name), &refunds.topic) == 0);
    receiver.wait_for(1).await;
    eventually("both sinks have passed the refund", async || has_passed_refunds()).await;

    // A sink that read these would make letters of them.
    kafka::produce(&[refunds.raw(1, Some(b"?")), refunds.raw(2, Some(b"?")), refunds.raw(3, Some(b"?"))]).await;
    routed.lsn += 1_000;
    kafka::produce(&[routed.insert(2, 0)]).await;
    receiver.wait_for(2).await;
    eventually("their positions have followed", async || has_passed_refunds()).await;
    replica.wait_for("select count(*) from payments", "2").await;
    process.stop().await.expect_texts(&["erp: 2 delivered, 5 filtered", "replica: 2 delivered, 5 filtered"]);

    kafka::produce(&refunds.history(0..20, 0)).await;
    pipeline.catch_up().await.expect_texts(&["20 filtered"]);
}
