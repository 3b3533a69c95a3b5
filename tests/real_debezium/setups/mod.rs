//! Connector set-ups other than our own.

use crate::support::connector::Connector;
use crate::support::database::Database;
use crate::support::pipeline::Pipeline;
use crate::support::service;

async fn source() -> Database {
    let source = Database::new().await;
    source
        .sql(
            r#"create table cats ("the id" int primary key, "unit price" numeric(8,2), größe text default 'm');
               create table dogs (like cats including all);
               insert into cats values (1, 5.5, null), (2, 1, 's');
               insert into dogs values (1, 9, 'l')"#,
        )
        .await;
    source
}

/// Changes both tables, and waits until the replica has them under the source's names.
async fn assert_follows(pipeline: &Pipeline, source: &Database, replica: &Database) {
    let rows = r#"select 'cat', "the id", "unit price", größe from cats
                  union all select 'dog', "the id", "unit price", größe from dogs order by 1, 2"#;
    let run = pipeline.spawn(&["run"]);
    source.sql(r#"update cats set "unit price" = 6; insert into dogs values (2, 3, null)"#).await;
    source.sql(r#"delete from dogs where "the id" = 1; update cats set "the id" = 3 where "the id" = 2"#).await;
    replica.wait_for(rows, &source.text(rows).await).await;
    run.stop().await;
    assert_eq!(pipeline.dead_letters(), []);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, Connect and PostgreSQL"]
async fn cloud_events_with_adjusted_names_end_equal() {
    let (source, replica) = (source().await, Database::new().await);
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url);
    let settings = [
        ("value.converter", "io.debezium.converters.CloudEventsConverter"),
        ("value.converter.json.replace.null.with.default", "false"),
        ("field.name.adjustment.mode", "avro"),
    ];
    let _connector = Connector::start(&pipeline, &source, &settings).await;
    assert_follows(&pipeline, &source, &replica).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, Connect and PostgreSQL"]
async fn flattened_tables_that_share_a_topic_stay_apart() {
    let (source, replica) = (source().await, Database::new().await);
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url);
    let settings = [
        ("field.name.adjustment.mode", "avro_unicode"),
        ("transforms", "flat,route"),
        ("transforms.flat.type", "io.debezium.transforms.ExtractNewRecordState"),
        ("transforms.flat.add.fields", "table"),
        ("transforms.flat.replace.null.with.default", "false"),
        ("transforms.route.type", "org.apache.kafka.connect.transforms.RegexRouter"),
        ("transforms.route.regex", r"([^.]+)\..*"),
        ("transforms.route.replacement", "$1.public.all"),
    ];
    let _connector = Connector::start(&pipeline, &source, &settings).await;
    assert_follows(&pipeline, &source, &replica).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, Connect and PostgreSQL"]
async fn check_fails_a_live_connector_whose_keys_cannot_be_read() {
    let (source, replica) = (source().await, Database::new().await);
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url);
    let settings = [
        ("key.converter", "org.apache.kafka.connect.storage.StringConverter"),
        ("publish.via.partition.root", "false"),
        ("message.key.columns", "public.dogs:größe"),
    ];
    let _connector = Connector::start(&pipeline, &source, &settings).await;
    let output =
        pipeline.command(&["check", "--connect", &service("CONNECT_URL"), "--connector", &pipeline.name]).await;
    output.expect_code(1).expect_texts(&[
        "key.converter is StringConverter",
        "publish.via.partition.root is false",
        "the connector's message.key.columns is",
    ]);
}
