//! CloudEvents, trace context, and masks on the members of a JSON column.

use cloudevents::{AttributesReader, Data, Event};
use lapin::types::AMQPValue;
use serde_json::json;

use super::{noted, webhook};
use crate::support::database::Database;
use crate::support::kafka;
use crate::support::queue::Queue;
use crate::support::receiver::Receiver;

const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and RabbitMQ"]
async fn the_cloudevents_sdk_reads_each_message_and_its_trace() {
    let (pipeline, plain, mut table) = webhook("").await;
    let (single, batched, mut queue) = (Receiver::up(), Receiver::up(), Queue::new());
    let pipeline = pipeline
        .with_sink("single", "webhook", &single.url)
        .with("format = 'cloudevents'")
        .with_sink("batched", "webhook", &batched.url)
        .with("format = 'cloudevents'\nbatch = {}");
    let pipeline = queue.attach(pipeline, "fraud").with("format = 'cloudevents'");
    let mut record = table.insert(85, 7);
    record.headers.push(("traceparent".into(), TRACE.into()));
    kafka::produce(&[record]).await;
    pipeline.catch_up().await;

    let ([plain, single, batched], delivery) =
        ([plain, single, batched].map(|it| it.requests().remove(0)), queue.wait_for(1).await.remove(0));
    let event: Event = serde_json::from_slice(&single.body).unwrap();
    assert_eq!((event.id(), event.ty()), (plain.message["id"].as_str().unwrap(), "public.invoices.insert"));
    assert_eq!(
        (event.source().as_str(), event.time().unwrap().timestamp_millis()),
        ("/dbserver1/shop", 1_700_000_001_010)
    );
    assert_eq!(event.data(), Some(&Data::Json(plain.message["data"].clone())));
    assert_eq!(event.extension("traceparent").unwrap().to_string(), TRACE);
    assert_eq!(serde_json::from_slice::<Vec<Event>>(&batched.body).unwrap(), std::slice::from_ref(&event));
    assert_eq!(serde_json::from_value::<Event>(delivery.message).unwrap(), event);

    assert_eq!(single.headers["content-type"], "application/cloudevents+json");
    assert_eq!(batched.headers["content-type"], "application/cloudevents-batch+json");
    assert_eq!(delivery.properties.content_type().as_ref().unwrap().as_str(), "application/cloudevents+json");
    assert_eq!(plain.headers["traceparent"], TRACE);
    assert_eq!(
        delivery.properties.headers().as_ref().unwrap().inner()["traceparent"],
        AMQPValue::LongString(TRACE.into())
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_members_mask_holds_in_every_format_and_a_value_that_is_no_json_blocks() {
    let mask = "columns.'public.invoices'.mask = { 'note.card.number' = 'last_four' }";
    let (pipeline, plain, mut table) = webhook(mask).await;
    let (envelopes, replica) = (Receiver::up(), Database::new().await);
    let pipeline = pipeline
        .with_sink("envelopes", "webhook", &envelopes.url)
        .with(format!("format = 'debezium'\n{mask}"))
        .with_sink("replica", "postgres", &replica.url)
        .with(mask.replace("{ 'note.card.number' = 'last_four' }", "{ note.card.number = 'last_four' }"));
    kafka::produce(&[noted(&mut table, 1, r#"{"card": {"number": "4111111111111111"}, "fee": 1.10}"#)]).await;
    pipeline.catch_up().await;

    let masked = r#"{"card": {"number": "****1111"}, "fee": 1.10}"#;
    assert_eq!(plain.accepted()[0]["data"]["after"]["note"], json!(masked));
    assert_eq!(envelopes.requests()[0].message["after"]["note"], json!(masked));
    assert_eq!(replica.text("select note from invoices").await, masked);

    kafka::produce(&[noted(&mut table, 2, "card 4111111111111111")]).await;
    let process = pipeline.spawn(&["run", "--sink", "erp"]);
    process.wait_for_log("which holds no JSON").await;
    assert!(!process.stop().await.stderr.contains("4111"));
    assert_eq!(plain.requests().len(), 1);
}
