//! A bare confirming publisher and a bare HTTP client, which send messages like deltafan's.

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::{BasicProperties, Confirmation, Connection, ConnectionProperties};
use serde_json::json;

use crate::debezium::Feed;
use crate::destinations::{Queue, Receiver};
use crate::stack::{PATIENCE, Stack};
use crate::workload::{Change, Value};

const PERSISTENT: u8 = 2;
/// As long as a real one. The receiver does not verify it.
const SIGNATURE: &str = "v1,AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";

pub struct Message {
    id: String,
    kind: String,
    body: Vec<u8>,
}

/// Of a snapshot.
pub fn messages(feed: &Feed) -> Vec<Message> {
    feed.workload.stream().map(|change| message(feed, &change)).collect()
}

fn message(feed: &Feed, change: &Change) -> Message {
    let table = &feed.topics[change.table].table;
    let (id, kind) = (format!("{:032x}", change.id), format!("public.{table}.snapshot"));
    let values = feed.workload.layout.values(change).map(|value| match value {
        Value::Key(id) => json!(id),
        Value::Integer(number) => json!(number),
        Value::Boolean(flag) => json!(flag),
        other => json!(other.to_string()),
    });
    let after: serde_json::Map<_, _> = feed.columns.iter().map(|column| column.name.clone()).zip(values).collect();
    let source = json!({
        "name": feed.source, "database": "shop", "schema": "public", "table": table,
        "transaction_id": change.position.transaction.to_string(),
        "position": format!("{:016X}-{:016X}", 0, change.position.lsn),
    });
    let data = json!({
        "op": "snapshot", "source": source, "key": {"id": change.id}, "before": null, "after": after, "unchanged": [],
    });
    let timestamp = Value::Instant(change.position.commit_micros).to_string();
    let body = json!({"id": id, "type": kind, "timestamp": timestamp, "data": data}).to_string().into_bytes();
    Message { id, kind, body }
}

pub async fn publish(stack: &Stack, messages: &[Message]) -> Result<()> {
    let connection = Connection::connect(&stack.amqp, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;
    channel.confirm_select(ConfirmSelectOptions::default()).await?;
    let confirmed = async |Message { id, kind, body }: &Message| {
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let properties = BasicProperties::default()
            .with_message_id(id.as_str().into())
            .with_type(kind.as_str().into())
            .with_content_type("application/json".into())
            .with_delivery_mode(PERSISTENT);
        let confirm =
            channel.basic_publish(Queue::NAME.into(), kind.as_str().into(), options, body, properties).await?;
        ensure!(matches!(confirm.await?, Confirmation::Ack(None)), "RabbitMQ has not taken a message");
        Ok(())
    };
    stream::iter(messages).map(confirmed).buffer_unordered(Queue::WINDOW).try_collect::<()>().await?;
    Ok(connection.close(200, "done".into()).await?)
}

pub async fn post(receiver: &Receiver, messages: Vec<Message>) -> Result<()> {
    let client = reqwest::Client::builder().no_proxy().timeout(PATIENCE).build()?;
    let mut lanes: [Vec<_>; Receiver::CONCURRENCY] = Default::default();
    for (index, Message { id, body, .. }) in messages.into_iter().enumerate() {
        let request = client
            .post(receiver.url())
            .header("content-type", "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", "1767225600")
            .header("webhook-signature", SIGNATURE);
        lanes[index % Receiver::CONCURRENCY].push(request.body(body));
    }
    let tasks = lanes.map(|lane| {
        tokio::spawn(async {
            for request in lane {
                request.send().await?.error_for_status()?;
            }
            anyhow::Ok(())
        })
    });
    try_join_all(tasks).await?.into_iter().collect()
}
