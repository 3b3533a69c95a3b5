//! Random changes on real MariaDB and MySQL servers, through crashes of the connector and a switchover, after which
//! replicas must equal the source.

mod connector;
mod history;
mod server;

use std::collections::HashMap;

use self::connector::Connector;
use self::history::{History, TABLES};
use self::server::{Flavour, SourceServers};
use super::differential::{assert_becomes, seeds};
use crate::support::database::Database;
use crate::support::kafka;
use crate::support::pipeline::Pipeline;
use crate::support::receiver::Receiver;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka, PostgreSQL and MariaDB"]
async fn replicas_equal_live_mariadb_after_crashes_and_a_switchover() {
    for seed in seeds("1") {
        run(Flavour::Mariadb, seed).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka, PostgreSQL and MySQL"]
async fn replicas_equal_live_mysql_after_crashes_and_a_switchover() {
    for seed in seeds("1..3") {
        run(Flavour::Mysql, seed).await;
    }
}

async fn run(flavour: Flavour, seed: u64) {
    let (by_rows, by_transactions, receiver) = (Database::new().await, Database::new().await, Receiver::up());
    let pipeline = Pipeline::new()
        // The group waits this long for the process that is killed.
        .with("[kafka.properties]\n'session.timeout.ms' = '6000'\n'heartbeat.interval.ms' = '1000'")
        .with_sink("erp", "webhook", &receiver.url)
        .with_sink("rows", "postgres", &by_rows.url)
        .with_sink("transactions", "postgres", &by_transactions.url)
        .with("consistency = 'transaction'");
    let name = &pipeline.name;
    for table in TABLES {
        kafka::create_topic(&format!("{name}.{name}.{}", table.name), table.partitions, &[]).await;
    }
    let (mut source, mut history) = (SourceServers::new(flavour, name), History::new(flavour, seed));
    source.sql(&history.beginning());
    let connector = Connector::start(&source).await;
    let mut process = pipeline.spawn(&["run"]);
    let mut write = async |source: &SourceServers| {
        source.sql(&history.round());
        by_rows.wait_for(&format!("select max(number) from {name}.rounds"), &history.rounds.to_string()).await;
    };
    write(&source).await;

    // A stop stores the connector's offsets, and the crash loses all later ones.
    connector.stop().await;
    connector.resume().await;
    write(&source).await;
    connector.crash();
    write(&source).await;
    process.signal("KILL").await;
    process.wait().await;
    process = pipeline.spawn(&["run"]);

    // The connector moves to the second server with offsets that are a round old.
    connector.stop().await;
    let offsets = connector.offsets().await;
    connector.resume().await;
    write(&source).await;
    connector.stop().await;
    connector.set_offsets(&offsets).await;
    source.switch_over().await;
    connector.configure(&source).await;
    connector.resume().await;
    write(&source).await;

    for (on_source, on_replica) in history.comparisons(name) {
        let expected = source.sql(&on_source);
        assert_becomes(&by_rows, &on_replica, &expected).await;
        assert_becomes(&by_transactions, &on_replica, &expected).await;
    }
    process.stop().await.expect_texts(&[" resent"]);
    pipeline.catch_up().await;
    assert_eq!(pipeline.dead_letters().len(), 0);
    let mut changes = HashMap::new();
    for message in receiver.requests().into_iter().map(|request| request.message) {
        let change = ["key", "before", "after"].map(|part| message["data"][part].clone());
        assert_eq!(*changes.entry(message["id"].to_string()).or_insert_with(|| change.clone()), change);
    }
}
