//! Connector set-ups other than our own.

mod recorded;

use serde_json::{Value, json};

use crate::support::database::Database;
use crate::support::kafka;
use crate::support::pipeline::Pipeline;
use crate::support::receiver::Receiver;
use crate::support::records::Table;

const OWN_KEY: &str = "[source.connector]\n'message.key.columns' = 'public.payments:id'";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_chosen_key_serves_until_two_rows_have_it() {
    let replica = Database::new().await;
    let mut pipeline = Pipeline::new().with(OWN_KEY).with_sink("replica", "postgres", &replica.url);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    let last = [payments.insert(1, 5), payments.update(1, 6), payments.delete(1), payments.insert(1, 7)];
    kafka::produce(&last).await;
    // Debezium's last change before a crash comes again.
    kafka::produce(&last[3..]).await;
    pipeline.catch_up().await;

    kafka::produce(&[payments.change("r", 1, json!({"id": 1, "amount": 8, "note": null}))]).await;
    let output = pipeline.command(&["run", "--until-caught-up"]).await;
    output.expect_code(1).expect_texts(&["public.payments: a new row has the key (\"id\") of another"]);
    assert_eq!(replica.text("select id, amount from payments").await, "1|7");

    pipeline.config = pipeline.config.replace("public.payments:id", "");
    pipeline.catch_up().await;
    assert_eq!(replica.text("select id, amount from payments").await, "1|8");
}

/// A flattened row with its schemas, which are named for the topic that the table had before any router.
fn flattened(topic: &str, first_topic: &str, id: i64) -> kafka::Record {
    let part = |suffix| {
        let fields = [json!({"type": "int32", "field": "id"})];
        let schema = json!({"type": "struct", "fields": fields, "name": format!("{first_topic}.{suffix}")});
        Some(json!({"schema": schema, "payload": {"id": id}}).to_string().into_bytes())
    };
    kafka::Record { topic: topic.into(), key: part("Key"), value: part("Value"), ..kafka::Record::default() }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn flattened_rows_without_an_operation_block_under_a_chosen_key() {
    let replica = Database::new().await;
    let pipeline = Pipeline::new().with(OWN_KEY).with_sink("replica", "postgres", &replica.url);
    let topic = Table::new(&pipeline, "payments", 1).await.topic;
    kafka::produce(&[flattened(&topic, &topic, 1)]).await;
    pipeline.command(&["run", "--until-caught-up"]).await.expect_code(1).expect_texts(&["message.key.columns"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_router_may_rename_a_flattened_table_but_not_merge_two() {
    let replica = Database::new().await;
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url);
    let topic = Table::new(&pipeline, "pets", 1).await.topic;
    kafka::produce(&[flattened(&topic, "db.public.cats", 1)]).await;
    pipeline.catch_up().await;
    kafka::produce(&[flattened(&topic, "db.public.dogs", 2)]).await;
    pipeline.command(&["run", "--until-caught-up"]).await.expect_code(1).expect_texts(&["dogs", "merge_tables"]);
    assert_eq!(replica.text("table pets").await, "1");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn check_says_that_flattened_rows_have_no_truncates_and_fails_a_converter_that_is_not_read() {
    let receiver = Receiver::up();
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url);
    let topic = Table::new(&pipeline, "pets", 1).await.topic;
    kafka::produce(&[flattened(&topic, &topic, 1)]).await;
    pipeline.command(&["check"]).await.expect_code(0).expect_texts(&["flattened rows never carry a truncate"]);

    let pipeline =
        pipeline.with("[source.connector]\n'value.converter' = 'org.apache.kafka.connect.storage.StringConverter'");
    let report: Value =
        serde_json::from_str(&pipeline.command(&["check", "--json"]).await.expect_code(1).stdout).unwrap();
    assert_eq!((&report["ok"], &report["connector"][0]["severity"]), (&json!(false), &json!("error")));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn an_adjusted_column_keeps_its_mask_and_its_place_under_either_name() {
    let row = |parameters: Value| {
        let fields =
            json!([{"type": "int32", "field": "id"}, {"type": "string", "field": "card_no", "parameters": parameters}]);
        json!({"schema": {"type": "struct", "fields": fields}, "payload": {"id": 1, "card_no": "4111"}}).to_string()
    };
    for (stored, parameters) in
        [("card_no", json!({"__debezium.source.column.name": "card no"})), ("card no", json!({}))]
    {
        let replica = Database::new().await;
        replica.sql(&format!("create table cards (id int primary key, \"{stored}\" text)")).await;
        let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url);
        let pipeline = pipeline.with("columns.'public.cards'.mask = { card_no = 'redact' }");
        let topic = Table::new(&pipeline, "cards", 1).await.topic;
        kafka::produce(&[kafka::Record { value: Some(row(parameters).into()), ..flattened(&topic, &topic, 1) }]).await;
        pipeline.catch_up().await;
        assert_eq!(replica.text("table cards").await, "1|[redacted]", "{stored}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_tombstone_on_a_shared_topic_finds_its_table_after_a_restart() {
    let replica = Database::new().await;
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url);
    let topic = Table::new(&pipeline, "all", 1).await.topic;
    let dog = |id| flattened(&topic, &format!("{}.public.dogs", pipeline.name), id);
    let named = |id| kafka::Record { headers: vec![("__table".into(), b"dogs".into())], ..dog(id) };
    kafka::produce(&[named(1), named(2)]).await;
    pipeline.catch_up().await;
    kafka::produce(&[kafka::Record { value: None, ..dog(1) }]).await;
    pipeline.catch_up().await;
    assert_eq!(replica.text("select id from dogs").await, "2");
}
