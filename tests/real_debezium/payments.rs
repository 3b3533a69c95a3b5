//! The main job, end to end.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};

use crate::support::connector::Connector;
use crate::support::database::Database;
use crate::support::pipeline::Pipeline;
use crate::support::queue::Queue;
use crate::support::receiver::{Receiver, Request, id_of};

const SIGNING_KEY: &[u8] = b"a key of twenty-four bytes or more";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka, PostgreSQL and RabbitMQ"]
async fn a_payments_life_reaches_all_three_sinks() {
    let (source, replica, mut queue, receiver) =
        (Database::new().await, Database::new().await, Queue::new(), Receiver::up());
    let pipeline = queue.attach(Pipeline::new(), "fraud").with_sink("replica", "postgres", &replica.url);
    let pipeline = pipeline
        .with_sink("erp", "webhook", &receiver.url)
        .with(format!("secret = 'whsec_{}'", STANDARD.encode(SIGNING_KEY)));
    source
        .sql("create table payments (id int primary key, amount numeric(12,2) not null, due date, details jsonb)")
        .await;
    source.sql("insert into payments values (51, 12.50, null, null)").await;
    let _connector = Connector::start(&pipeline, &source, &[]).await;
    let process = pipeline.spawn(&["run"]);

    source
        .sql(r#"insert into payments values (85, 87, '2024-02-29', '{"card": "visa"}'), (86, -0.01, null, '[]')"#)
        .await;
    source.sql("update payments set amount = 77 where id = 85").await;
    source.sql("delete from payments where id = 85").await;

    let rows = "select * from payments order by id";
    replica.wait_for(rows, &source.text(rows).await).await;
    let (posted, published) = (receiver.wait_for(5).await, queue.wait_for(5).await);
    process.stop().await;
    assert_eq!(replica.text(rows).await, "51|12.50||\n86|-0.01||[]");

    let row_changes =
        |messages: &[Value]| messages.iter().filter(|message| id_of(message) == 85).cloned().collect::<Vec<_>>();
    let told = row_changes(&posted);
    assert_eq!(told, row_changes(&published.iter().map(|delivery| delivery.message.clone()).collect::<Vec<_>>()));
    let row = |amount| json!({"id": 85, "amount": amount, "due": "2024-02-29", "details": {"card": "visa"}});
    assert_eq!(
        told.iter()
            .map(|message| json!([message["type"], message["data"]["before"], message["data"]["after"]]))
            .collect::<Vec<_>>(),
        [
            json!(["public.payments.insert", null, row("87.00")]),
            json!(["public.payments.update", null, row("77.00")]),
            json!(["public.payments.delete", null, null]),
        ]
    );
    assert!(
        told.iter().map(|message| message["data"]["source"]["position"].as_str().unwrap()).is_sorted_by(|a, b| a < b)
    );
    assert!(posted.iter().any(|message| message["type"] == "public.payments.snapshot"));
    for delivery in published {
        assert_eq!(delivery.message["type"], delivery.routing_key);
        assert_eq!(delivery.message["id"], delivery.properties.message_id().as_ref().unwrap().as_str());
        assert_eq!(delivery.properties.delivery_mode(), &Some(2));
    }
    receiver.requests().iter().for_each(assert_signed);
    assert_eq!(pipeline.dead_letters(), []);
}

fn assert_signed(request: &Request) {
    let header = |name| request.headers[name].to_str().unwrap();
    assert_eq!(request.message["id"], header("webhook-id"));
    let mut mac = Hmac::<sha2::Sha256>::new_from_slice(SIGNING_KEY).unwrap();
    mac.update(format!("{}.{}.", header("webhook-id"), header("webhook-timestamp")).as_bytes());
    mac.update(&request.body);
    assert_eq!(header("webhook-signature"), format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes())));
}
