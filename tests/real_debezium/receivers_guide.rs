//! `docs/guides/existing-receivers.md`, run as it is written.

use std::collections::BTreeMap;

use cloudevents::{AttributesReader, Data, Event};
use serde_json::json;

use crate::support::connector::Connector;
use crate::support::database::Database;
use crate::support::pipeline::Pipeline;
use crate::support::queue::Queue;
use crate::support::receiver::Receiver;
use crate::support::{eventually, service};

const GUIDE: &str = include_str!("../../docs/guides/existing-receivers.md");

fn blocks(language: &str) -> Vec<&'static str> {
    GUIDE.split("```").filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, Debezium, PostgreSQL and RabbitMQ"]
async fn one_file_feeds_a_rest_api_a_batch_endpoint_bound_queues_and_outbox_events() {
    tokio::join!(follow("false"), follow("true"));
}

/// It adds a replica, which has to pass over the events.
async fn follow(expands_payloads: &str) {
    let (source, replica, mut pipeline) = (Database::new().await, Database::new().await, Pipeline::new());
    let (erp, lake, notifications, mut dach, mut all) =
        (Receiver::up(), Receiver::up(), Receiver::up(), Queue::new(), Queue::new());
    let with_names = |block: &str| {
        let block = block.replace("dbserver1", &pipeline.name).replace("fraud-dach", &dach.name);
        block.replace("fraud-all", &all.name).replace("\"fraud\"", &format!("{:?}", all.name))
    };
    let settings: BTreeMap<String, String> = serde_json::from_str(&with_names(blocks("json")[0])).unwrap();
    let mut settings = Vec::from_iter(settings.iter().map(|(key, value)| (key.as_str(), value.as_str())));
    settings.push(("transforms.outbox.table.expand.json.payload", expands_payloads));
    pipeline.config = with_names(blocks("toml")[0]);
    let pipeline = pipeline.with_sink("replica", "postgres", &replica.url);
    let urls = [
        ("ERP_URL", &*erp.url),
        ("LAKE_URL", &lake.url),
        ("NOTIFICATIONS_URL", &notifications.url),
        ("AMQP_URL", &service("AMQP_URL")),
    ];

    source.sql(blocks("sql")[0]).await;
    let _connector = Connector::start(&pipeline, &source, &settings).await;
    let process = pipeline.spawn_with(&["run"], &urls);
    source.sql(blocks("sql")[1]).await;

    let batched = || lake.requests().iter().map(|request| request.message.as_array().unwrap().len()).sum::<usize>();
    eventually("all have arrived", async || erp.requests().len() == 4 && batched() == 4).await;
    let mut requests =
        Vec::from_iter(erp.requests().iter().map(|it| format!("{} {}", it.line, String::from_utf8_lossy(&it.body))));
    requests.sort_by_key(|request| request.contains("/86"));
    assert_eq!(
        requests,
        [
            r#"PUT /hook/invoices/85 {"customer":"Acme","cents":7710}"#,
            r#"PUT /hook/invoices/85 {"customer":"Acme","cents":8000}"#,
            r#"PUT /hook/invoices/86 {"customer":"Initech","cents":500}"#,
            "DELETE /hook/invoices/86 ",
        ]
    );
    assert!(all.wait_for(4).await.iter().any(|delivery| delivery.routing_key == "US.invoices.delete"));
    let keys = Vec::from_iter(dach.wait_for(2).await.into_iter().map(|delivery| delivery.routing_key));
    assert_eq!(keys, ["DE.invoices.insert", "DE.invoices.update"]);

    let event: Event = serde_json::from_value(notifications.wait_for(1).await.remove(0)).unwrap();
    assert_eq!(
        (event.id(), event.ty(), event.subject()),
        ("5f0c1b1e-0000-4000-8000-000000000002", "InvoiceIssued", Some("85"))
    );
    assert_eq!(event.data(), Some(&Data::Json(json!({"total": 77.1}))));

    replica.wait_for("select id, amount from invoices", "85|80.00").await;
    process.wait_for_log("whose outbox events are no rows").await;
    process.stop().await;
    assert_eq!((notifications.requests().len(), pipeline.dead_letters().len()), (1, 0));
    let check =
        pipeline.spawn_with(&["check", "--connect", &service("CONNECT_URL"), "--connector", &pipeline.name], &urls);
    check.wait().await.expect_code(0).expect_texts(&[
        "/invoices/86\n",
        "routing key US.invoices.delete",
        "it passes over",
    ]);
}
