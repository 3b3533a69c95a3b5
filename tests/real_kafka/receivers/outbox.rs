//! Outbox events, as each converter writes them. The guide's test has them from real Debezium.

use serde_json::{Value, json};

use super::webhook;
use crate::support::kafka::{self, Record};
use crate::support::pipeline::Pipeline;
use crate::support::registry::Registry;

const PAYLOAD: &str = r#"{"total": 12.50}"#;

async fn outbox_topic(pipeline: &mut Pipeline) -> String {
    let topic = format!("{}.event.order", pipeline.name);
    kafka::create_topic(&topic, 1, &[]).await;
    pipeline.config = pipeline.config.replace("[source]\n", "[source]\nformat = 'outbox'\n");
    topic
}

fn event(topic: &str, id: &str, key: impl Into<Vec<u8>>, value: Option<Vec<u8>>) -> Record {
    Record { topic: topic.into(), partition: 0, key: Some(key.into()), value, headers: vec![("id".into(), id.into())] }
}

fn framed(kind: &str, payload: impl Into<Value>) -> Vec<u8> {
    json!({"schema": {"type": kind, "optional": true}, "payload": payload.into()}).to_string().into()
}

/// A string of under 64 bytes, after the id of its schema and any more of the value.
fn avro(schema: u8, prefix: &[u8], text: &str) -> Vec<u8> {
    [&[0, 0, 0, 0, schema], prefix, &[2 * text.len() as u8], text.as_bytes()].concat()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn every_converters_event_arrives_with_the_applications_words_in_order() {
    let record = json!({"type": "record", "name": "payload", "fields": [{"name": "sku", "type": ["null", "string"]}]});
    let registry = Registry::with_schemas(&[
        json!("string"),
        json!(["null", {"type": "string", "connect.name": "io.debezium.data.Json"}]),
        record,
    ])
    .await;
    let (pipeline, receiver, mut table) = webhook("").await;
    let mut pipeline = pipeline.with(registry.table());
    let topic = outbox_topic(&mut pipeline).await;
    let total = json!({"total": 12.5});
    let cases = [
        (framed("string", "42"), Some(framed("string", PAYLOAD)), total.clone()),
        (framed("int64", 42), Some(framed("struct", total.clone())), total.clone()),
        (b"\"42\"".into(), Some(json!(PAYLOAD).to_string().into()), total.clone()),
        (b"42".into(), Some(PAYLOAD.into()), total.clone()),
        (b"42".into(), Some(b"<order/>".into()), json!("<order/>")),
        (b"42".into(), None, Value::Null),
        (avro(1, &[], "42"), Some(avro(2, &[2], PAYLOAD)), total),
        (avro(1, &[], "42"), Some(avro(3, &[2], "A-1")), json!({"sku": "A-1"})),
    ];
    let mut records = Vec::from_iter(
        cases.iter().zip(0..).map(|((key, value, _), id)| event(&topic, &format!("e{id}"), key.clone(), value.clone())),
    );
    records[0].headers.push(("type".into(), b"OrderPlaced".into()));
    records.extend([event(&topic, "no\nid", "42", Some(PAYLOAD.into())), table.insert(1, 1)]);
    kafka::produce(&records).await;
    pipeline.catch_up().await;

    let requests = receiver.requests();
    let events = Vec::from_iter(requests.iter().filter(|request| request.message["subject"] == "42"));
    assert_eq!((events.len(), requests.len(), pipeline.dead_letters().len()), (cases.len(), cases.len() + 1, 1));
    for ((request, (.., data)), id) in events.iter().zip(&cases).zip(0..) {
        let (id, kind) = (format!("e{id}"), if id == 0 { "OrderPlaced" } else { "order" });
        let timestamp = &request.message["timestamp"];
        assert_eq!(
            request.message,
            json!({"id": id, "type": kind, "timestamp": timestamp, "subject": "42", "data": data})
        );
        assert_eq!(request.headers["webhook-id"], id);
    }
    assert!(String::from_utf8_lossy(&events[0].body).contains(PAYLOAD));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn an_events_letter_names_the_setting_and_replays_under_its_rules() {
    let keys = "filter = 'row.data.total > 10'\ncolumns.'outbox.order'.mask.'data.total' = 'redact'\nbatch = {}\n\
                request = { path = '/{row.headers.tenant}/{type}', body = '[id, key.subject, row.data]' }";
    let (mut pipeline, receiver, _) = webhook(keys).await;
    let config = pipeline.config.clone();
    let topic = outbox_topic(&mut pipeline).await;
    let mut records = [("e1", PAYLOAD), ("e2", r#"{"total": 1}"#)]
        .map(|(id, data)| event(&topic, id, "a", Some(framed("string", data))));
    records[0].headers.push(("tenant".into(), b"acme".into()));
    kafka::produce(&records).await;

    let with_format = std::mem::replace(&mut pipeline.config, config);
    pipeline.catch_up().await.expect_texts(&["set source.format = \\\"outbox\\\""]);
    pipeline.config = with_format;
    pipeline.command(&["dead-letters", "replay", "--all"]).await.expect_code(0);
    let sent = Vec::from_iter(receiver.requests().iter().map(|it| format!("{} {}", it.line, it.message)));
    assert_eq!(sent, [r#"POST /hook/acme/order [["e1","a",{"total":"[redacted]"}]]"#]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_mask_that_would_make_ids_alike_blocks_and_a_null_body_is_a_letter() {
    let (mut pipeline, receiver, _) = webhook("columns.'outbox.*'.mask.id = 'redact'\nrequest.body = 'row.data'").await;
    let topic = outbox_topic(&mut pipeline).await;
    kafka::produce(&[event(&topic, "e1", "a", Some(PAYLOAD.into())), event(&topic, "e2", "a", None)]).await;
    pipeline.spawn(&["run"]).wait_for_log("makes the ids of outbox.order alike").await;
    assert_eq!(receiver.requests().len(), 0);

    pipeline.config = pipeline.config.replace("'redact'", "'hash'\nhash_key = 'sixteen bytes or more'");
    pipeline.catch_up().await.expect_texts(&["its value is null"]);
    assert_eq!((receiver.requests().len(), pipeline.dead_letters().len()), (1, 1));
}
