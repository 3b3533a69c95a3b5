//! The small topics in `fixtures/setups`, each into a replica.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::support::database::{Database, Rows};
use crate::support::kafka;
use crate::support::pipeline::Pipeline;

#[derive(Deserialize)]
struct Setup {
    connector: BTreeMap<String, Value>,
    #[serde(default)]
    sink: BTreeMap<String, Value>,
    replica_sql: Option<String>,
    blocks_with: Option<String>,
    then_sql: Option<String>,
    query: String,
    rows: Option<Rows>,
    records: Vec<Record>,
}

#[derive(Deserialize)]
struct Record {
    topic: String,
    key: Option<String>,
    value: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
}

fn toml(table: &BTreeMap<String, Value>) -> String {
    table.iter().map(|(key, value)| format!("'{key}' = {value}\n")).collect()
}

async fn run(name: &str) {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/setups/{}.json", name.replace('_', "-")));
    let setup: Setup = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let (replica, pipeline) = (Database::new().await, Pipeline::new());
    replica.sql(setup.replica_sql.as_deref().unwrap_or("select")).await;
    let connector = format!("[source.connector]\n'topic.prefix' = '{}'\n{}", pipeline.name, toml(&setup.connector));
    let pipeline = pipeline.with(connector).with_sink("replica", "postgres", &replica.url).with(toml(&setup.sink));

    let record = |record: Record| kafka::Record {
        topic: record.topic.replace("dbserver1", &pipeline.name),
        partition: 0,
        key: record.key.map(Into::into),
        value: record.value.map(Into::into),
        headers: record.headers.into_iter().map(|(name, value)| (name, value.into())).collect(),
    };
    let records: Vec<_> = setup.records.into_iter().map(record).collect();
    for topic in records.iter().map(|record| &record.topic).collect::<BTreeSet<_>>() {
        kafka::create_topic(topic, 1, &[]).await;
    }
    kafka::produce(&records).await;

    pipeline.command(&["check"]).await.expect_code(setup.blocks_with.is_some().into());
    if let Some(text) = &setup.blocks_with {
        pipeline.command(&["run", "--until-caught-up"]).await.expect_code(1).expect_texts(&[text]);
    }
    if let Some(rows) = setup.rows {
        replica.sql(setup.then_sql.as_deref().unwrap_or("select")).await;
        pipeline.catch_up().await;
        assert_eq!(replica.sql(&setup.query).await, rows);
    }
    assert_eq!(pipeline.dead_letters(), []);
}

macro_rules! setups {
    ($($name:ident),* $(,)?) => {$(
        #[tokio::test(flavor = "multi_thread")]
        #[ignore = "needs Kafka and PostgreSQL"]
        async fn $name() {
            run(stringify!($name)).await;
        }
    )*};
}

setups![
    adjusted_names,
    apicurio_json,
    bare_milliseconds,
    bare_nanoseconds,
    bare_text_times,
    binary_uuid,
    cloudevents,
    flat_shared_topic,
    flat_sqlserver_databases,
    geometric_types,
    key_column_not_in_row,
    key_not_replicas_pk,
    key_not_unique,
    lean_source,
    mongodb_flattened,
    mysql_long_time,
    newer_types,
    newer_types_bare,
    no_source,
    reduced_flat_key,
    router_key_field,
    router_merged_shards,
    scalar_key,
    seven_digit_times,
    sqlserver_bit,
    struct_text_key,
    structured_times,
    text_key_tombstones,
    text_times,
    ticdc_watermarks,
    unsigned_wrap,
    vitess_keyspace,
    wrapped_nanoseconds,
];
