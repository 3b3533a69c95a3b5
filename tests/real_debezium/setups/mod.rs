//! Connector set-ups other than our own.

mod apicurio;

use crate::support::connector::Connector;
use crate::support::database::Database;
use crate::support::pipeline::Pipeline;
use crate::support::{eventually, service};

const STRING_CONVERTER: &str = "org.apache.kafka.connect.storage.StringConverter";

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
async fn keys_that_string_converter_wrote_find_their_rows() {
    let (source, replica) = (source().await, Database::new().await);
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url);
    let _connector = Connector::start(&pipeline, &source, &[("key.converter", STRING_CONVERTER)]).await;
    assert_follows(&pipeline, &source, &replica).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, Connect and PostgreSQL"]
async fn init_finds_the_column_of_a_key_that_is_one_value_and_check_says_when_that_is_missing() {
    let (source, replica) = (source().await, Database::new().await);
    let mut pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url);
    let settings = [
        ("key.converter", STRING_CONVERTER),
        ("transforms", "flat,key"),
        ("transforms.flat.type", "io.debezium.transforms.ExtractNewRecordState"),
        ("transforms.flat.replace.null.with.default", "false"),
        ("transforms.key.type", "org.apache.kafka.connect.transforms.ExtractField$Key"),
        ("transforms.key.field", "the id"),
        // A notification has no such field, and would end the task.
        ("notification.enabled.channels", "log"),
    ];
    let _connector = Connector::start(&pipeline, &source, &settings).await;
    let fix = r#""transforms.NAME.field" = "the id""#;
    eventually("check names the setting", async || pipeline.command(&["check"]).await.stdout.contains(fix)).await;
    pipeline.command(&["run", "--until-caught-up"]).await.expect_code(1).expect_texts(&[fix]);

    let (connect, brokers) = (service("CONNECT_URL"), service("KAFKA_BROKERS"));
    let init = ["init", "--stdout", "--connect", &connect, "--connector", &pipeline.name, "--brokers", &brokers];
    let found = ["flattened rows in JSON with schemas, with keys of one value"];
    let written = pipeline.command(&init).await.expect_code(0).expect_texts(&found).stdout;
    pipeline.config = written.replace(":9464\"", ":0\"").replace("${REPLICA_URL}", &replica.url);
    pipeline.command(&["check"]).await.expect_code(0).expect_texts(&found);
    assert_follows(&pipeline, &source, &replica).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, Connect and PostgreSQL"]
async fn a_routers_key_field_stays_out_of_tables_that_are_like_the_sources() {
    let (source, replica) = (source().await, Database::new().await);
    let table = r#"("the id" int primary key, "unit price" numeric(8,2), größe text)"#;
    replica.sql(&format!("create table cats {table}; create table dogs {table}")).await;
    let settings = [
        ("transforms", "route"),
        ("transforms.route.type", "io.debezium.transforms.ByLogicalTableRouter"),
        ("transforms.route.topic.regex", r"([^.]+)\..*"),
        ("transforms.route.topic.replacement", "$1.public.pets"),
        ("transforms.route.key.field.name", "shard"),
    ];
    let stated: String = settings.iter().map(|(key, value)| format!("'{key}' = '{value}'\n")).collect();
    let pipeline = Pipeline::new().with(format!("[source.connector]\n{stated}"));
    let pipeline = pipeline.with_sink("replica", "postgres", &replica.url);
    let _connector = Connector::start(&pipeline, &source, &settings).await;
    assert_follows(&pipeline, &source, &replica).await;
    assert_eq!(replica.text("table dogs").await, "2|3.00|");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, Connect and PostgreSQL"]
async fn check_fails_a_live_connector_whose_values_cannot_be_read() {
    let (source, replica) = (source().await, Database::new().await);
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url);
    let settings = [
        ("value.converter", STRING_CONVERTER),
        ("publish.via.partition.root", "false"),
        ("message.key.columns", "public.dogs:größe"),
    ];
    let _connector = Connector::start(&pipeline, &source, &settings).await;
    let output =
        pipeline.command(&["check", "--connect", &service("CONNECT_URL"), "--connector", &pipeline.name]).await;
    output.expect_code(1).expect_texts(&[
        "value.converter is StringConverter",
        "publish.via.partition.root is false",
        "the connector's message.key.columns is",
    ]);
}
