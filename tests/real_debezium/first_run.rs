//! `init` and `check` with a running connector.

use serde_json::Value;

use crate::support::connector::Connector;
use crate::support::database::Database;
use crate::support::pipeline::Pipeline;
use crate::support::receiver::Receiver;
use crate::support::{eventually, service};

async fn source() -> Database {
    let source = Database::new().await;
    source.sql("create table orders (id int primary key, note text default 'none')").await;
    source.sql("insert into orders values (1, null)").await;
    source
}

/// Gives the pipeline the configuration that `init` makes of its connector, once `ready` is in it. Returns the advice.
async fn init(pipeline: &mut Pipeline, receiver: &Receiver, ready: &str) -> String {
    let (connect, brokers, name) = (service("CONNECT_URL"), service("KAFKA_BROKERS"), pipeline.name.clone());
    let args = ["init", "--stdout", "--connect", &connect, "--connector", &name, "--brokers", &brokers];
    let mut advice = String::new();
    eventually(&format!("init writes {ready}"), async || {
        let output = pipeline.command(&[&args[..], &["--sink", &receiver.url]].concat()).await.expect_code(0);
        // Tests run side by side, so none can have the usual port.
        (pipeline.config, advice) = (output.stdout.replace(":9464\"", ":0\""), output.stderr);
        pipeline.config.contains(ready)
    })
    .await;
    eventually("check passes", async || pipeline.command(&["check"]).await.code == Some(0)).await;
    advice
}

async fn connector_warnings(pipeline: &Pipeline, args: &[&str]) -> Vec<String> {
    let output = pipeline.command(&[&["check", "--json"], args].concat()).await.expect_code(0);
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    let warnings = report["connector"].as_array().unwrap().iter().filter(|finding| finding["severity"] == "warning");
    warnings.map(|finding| finding["message"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, Connect and PostgreSQL"]
async fn what_init_writes_delivers_and_check_notices_when_it_is_out_of_date() {
    let (mut pipeline, source, receiver) = (Pipeline::new(), source().await, Receiver::up());
    let settings = [("table.include.list", r"public\.ord.*"), ("binary.handling.mode", "hex")];
    let _connector = Connector::start(&pipeline, &source, &settings).await;
    let topics = format!("topics = [\"{}.*.*\"]", pipeline.name);
    let advice = init(&mut pipeline, &receiver, &topics).await;
    assert!(!advice.contains("warning") && !pipeline.config.contains("database.password"), "{advice}");

    let run = pipeline.spawn(&["run"]);
    assert_eq!(receiver.wait_for(1).await[0]["data"]["after"]["note"], Value::Null);
    run.stop().await;

    let (connect, name) = (service("CONNECT_URL"), pipeline.name.clone());
    let live = ["--connect", &connect, "--connector", &name];
    assert_eq!(connector_warnings(&pipeline, &live).await, [""; 0]);
    pipeline.config = pipeline.config.replace("\"hex\"", "\"base64\"");
    let expected = "the connector's binary.handling.mode is \"hex\", but [source.connector] says \"base64\"";
    assert_eq!(connector_warnings(&pipeline, &live).await, [expected]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, Connect and PostgreSQL"]
async fn a_connector_that_routes_and_flattens_is_followed_and_its_loss_is_foretold() {
    let (mut pipeline, source, receiver) = (Pipeline::new(), source().await, Receiver::up());
    let routed = format!("routed-{}-$1", pipeline.name);
    let settings = [
        ("transforms", "flat,route"),
        ("transforms.flat.type", "io.debezium.transforms.ExtractNewRecordState"),
        ("transforms.flat.delete.tombstone.handling.mode", "rewrite"),
        ("transforms.route.type", "org.apache.kafka.connect.transforms.RegexRouter"),
        ("transforms.route.regex", r".*\.public\.(.*)"),
        ("transforms.route.replacement", &routed),
    ];
    let _connector = Connector::start(&pipeline, &source, &settings).await;
    let advice = init(&mut pipeline, &receiver, &routed.replace("$1", "orders")).await;
    assert!(advice.contains("cannot be worked out from the connector's transforms.route"), "{advice}");

    let warnings = connector_warnings(&pipeline, &[]).await;
    let [nulls, truncates] = &warnings[..] else { panic!("{warnings:?}") };
    assert!(nulls.contains("flat.replace.null") && advice.contains(nulls), "{advice}");
    assert!(truncates.contains("never carry a truncate"), "{truncates}");
    let run = pipeline.spawn(&["run"]);
    assert_eq!(receiver.wait_for(1).await[0]["data"]["after"]["note"], "none");
    run.stop().await;
}
