//! Protobuf, JSON Schema, and the ids of Apicurio's converters.

use serde_json::Value;

use super::{changes_of, webhook};
use crate::support::database::Database;
use crate::support::kafka::{self, Record};
use crate::support::pipeline::Pipeline;
use crate::support::recordings::Recording;
use crate::support::registry::Registry;

async fn registry(recording: &str, encoding: &str) -> Registry {
    Registry::on_loopback(Recording::open(recording).schemas(encoding).unwrap()).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn json_schema_gives_the_same_values_as_json() {
    let (registry, mut rows) = (registry("rich-types", "json-schema").await, Vec::new());
    for (encoding, name) in [("json", "envelopes in JSON with schemas"), ("json-schema", "envelopes in JSON Schema")] {
        let (receiver, pipeline, records) = webhook(&registry.table(), "rich-types", encoding).await;
        kafka::produce(&records).await;
        pipeline.command(&["check"]).await.expect_code(0).expect_texts(&[name]);
        pipeline.catch_up().await.expect_texts(&["erp: 6 delivered\n"]);
        rows.push([11, 12, 13, 21, 22, 23].map(|id| changes_of(&receiver, id)[0]["after"].clone()));
    }
    assert_eq!(rows[0], rows[1]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_replica_guesses_neither_protobufs_types_nor_its_nulls() {
    let (registry, replica) = (registry("payments", "protobuf").await, Database::new().await);
    let pipeline = Pipeline::new().with(registry.table()).with_sink("replica", "postgres", &replica.url);
    kafka::produce(&Recording::open("payments").records("protobuf", &pipeline).await).await;
    let untyped = ["are Protobuf, which does not tell a time from a number"];
    pipeline.command(&["check"]).await.expect_code(1).expect_texts(&untyped);
    pipeline.command(&["run", "--until-caught-up"]).await.expect_code(1).expect_texts(&untyped);

    replica.sql("create table transaction (id int primary key, amount int, customerid text)").await;
    let ambiguous = ["it is zero, empty or NULL", "optional.for.nullables=true"];
    pipeline.command(&["run", "--until-caught-up"]).await.expect_code(1).expect_texts(&ambiguous);

    replica.sql("alter table transaction alter amount set not null").await;
    let pipeline = pipeline.with("columns.'public.transaction'.exclude = ['customerid']");
    pipeline.catch_up().await;
    assert_eq!(replica.text("select amount from transaction where id in (100, 101) order by id").await, "0\n303");
    assert_eq!(pipeline.dead_letters(), []);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_filter_does_not_guess_whether_protobufs_zero_was_null() {
    let registry = registry("payments", "protobuf").await;
    let (receiver, pipeline, records) = webhook(&registry.table(), "payments", "protobuf").await;
    kafka::produce(&records).await;
    let mut pipeline = pipeline.with("filter = 'after.amount != null'");
    let output = pipeline.command(&["run", "--until-caught-up"]).await;
    output.expect_code(1).expect_texts(&["the filter tells NULL from zero"]);
    assert_eq!(changes_of(&receiver, 100), Vec::<Value>::new());

    pipeline.config = pipeline.config.replace("!= null", "== 303");
    pipeline.catch_up().await;
    assert_eq!(changes_of(&receiver, 101)[0]["after"]["amount"], 303);
}

/// Gives a record in Confluent's wire format the ids of Apicurio's, a hundred higher.
fn with_global_ids(mut record: Record, in_headers: bool) -> Record {
    for (part, bytes) in [("key", &mut record.key), ("value", &mut record.value)] {
        let Some(bytes) = bytes else { continue };
        let id = (u64::from(bytes[4]) + 100).to_be_bytes();
        bytes.splice(..5, if in_headers { Vec::new() } else { [&[0][..], &id].concat() });
        record.headers.extend(in_headers.then(|| (format!("apicurio.{part}.globalId"), id.into())));
    }
    record
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_global_id_is_read_from_a_header_or_from_eight_bytes() {
    let registry = registry("payments", "avro").await;
    for schema in Recording::open("payments").schemas("avro").unwrap() {
        let path = format!("/ids/globalIds/{}", schema["id"].as_u64().unwrap() + 100);
        let schema: Value = serde_json::from_str(schema["schema"].as_str().unwrap()).unwrap();
        registry.recording.lock().unwrap().documents.insert(path, schema);
    }
    for in_headers in [true, false] {
        let (_receiver, pipeline, records) = webhook("", "payments", "avro").await;
        kafka::produce(&Vec::from_iter(records.into_iter().map(|it| with_global_ids(it, in_headers)))).await;
        pipeline.command(&["check"]).await.expect_code(1).expect_texts(&["set schema_registry.url"]);
        pipeline.with(registry.table()).catch_up().await.expect_texts(&["erp: 128 delivered"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn another_registry_than_the_connectors_blocks() {
    let registry = Registry::on_loopback(Vec::new()).await;
    let (_receiver, pipeline, records) = webhook(&registry.table(), "payments", "avro").await;
    kafka::produce(&records).await;
    let output = pipeline.command(&["run", "--until-caught-up"]).await;
    output.expect_code(1).expect_texts(&["the registry does not know it"]);
    assert_eq!(pipeline.dead_letters(), []);
}
