//! The ways in which people configure Debezium's records.

mod avro;
mod envelope_output;
mod flattened;
mod registries;
mod schemaless;
mod sources;

use serde_json::Value;

use crate::support::kafka::{self, Record};
use crate::support::pipeline::Pipeline;
use crate::support::receiver::Receiver;
use crate::support::recordings::Recording;

/// A pipeline with more top-level tables and a webhook, and a case's records, not yet produced.
async fn webhook(tables: &str, recording: &str, encoding: &str) -> (Receiver, Pipeline, Vec<Record>) {
    let receiver = Receiver::up();
    let pipeline = Pipeline::new().with(tables).with_sink("erp", "webhook", &receiver.url);
    let records = Recording::open(recording).records(encoding, &pipeline).await;
    (receiver, pipeline, records)
}

/// Puts keys and values on a new topic of one partition.
async fn produce(pipeline: &Pipeline, topic: &str, records: &[(Option<Value>, Option<Value>)]) {
    let topic = format!("{}.{topic}", pipeline.name);
    kafka::create_topic(&topic, 1, &[]).await;
    let bytes = |json: &Option<Value>| json.as_ref().map(|json| json.to_string().into_bytes());
    let record = |(key, value): &(_, _)| Record {
        topic: topic.clone(),
        key: bytes(key),
        value: bytes(value),
        ..Record::default()
    };
    kafka::produce(&records.iter().map(record).collect::<Vec<_>>()).await;
}

/// The `data` of one row's messages, in order.
fn changes_of(receiver: &Receiver, id: i64) -> Vec<Value> {
    receiver
        .accepted()
        .into_iter()
        .map(|message| message["data"].clone())
        .filter(|data| data["key"]["id"] == id)
        .collect()
}
