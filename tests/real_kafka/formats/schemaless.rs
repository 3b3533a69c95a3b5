//! JSON without schemas.

use serde_json::json;

use super::{changes_of, produce, webhook};
use crate::support::database::Database;
use crate::support::kafka;
use crate::support::pipeline::Pipeline;
use crate::support::recordings::Recording;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_stream_sink_gets_the_values_as_they_came() {
    let (receiver, pipeline, records) = webhook("", "scalars", "json-bare").await;
    kafka::produce(&records).await;
    kafka::produce(&Recording::open("toast").records("json-bare", &pipeline).await).await;
    pipeline.catch_up().await;
    let row = &changes_of(&receiver, 11)[0]["after"];
    assert_eq!(
        [&row["price"], &row["day"], &row["free"]["scale"], &row["double"]],
        [&json!("B88="), &json!(19782), &json!(26), &json!(0.1)]
    );
    assert_eq!(changes_of(&receiver, 1)[1]["unchanged"], json!(["body", "meta", "blob", "lines", "numbers"]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_replica_blocks_until_its_table_can_settle_every_value() {
    let replica = Database::new().await;
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url).with("exclude_tables = ['*.other']");
    let insert = |table, id| {
        let source =
            json!({"connector": "postgresql", "name": "s", "db": "d", "schema": "public", "table": table, "ts_ms": 1});
        (
            Some(json!({"id": id})),
            Some(json!({"op": "c", "source": source, "after": {"id": id, "price": "1234", "at": 1500}})),
        )
    };
    produce(&pipeline, "t", &[insert("other", 1), insert("prices", 1), insert("prices", 2)]).await;

    let process = pipeline.spawn(&["run"]);
    process.wait_for_log("public.prices have no schema, and the replica has no column \"at\"").await;
    replica.sql("create table prices (id int primary key, price numeric, at timestamp(3))").await;
    process.wait_for_log("the replica's column has no scale").await;
    replica.sql("alter table prices alter price type numeric(10,2)").await;
    replica.wait_for("select * from prices where id = 2", "2|-26588.24|1970-01-01 00:00:01.5").await;
    let output = process.stop().await.expect_texts(&["replica: 2 delivered, 1 filtered"]);
    assert_eq!(output.stderr.matches("\"price\" is taken to have a scale of 2").count(), 1);
    assert_eq!(output.stderr.matches("\"at\" is taken to have a precision of at most 3").count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn the_replicas_columns_give_every_type() {
    for name in ["rich-types", "mysql", "truncate"] {
        let (recording, replica) = (Recording::open(name), Database::new().await);
        replica.sql(&recording.read("replica.sql")).await;
        let pipeline =
            Pipeline::new().with_sink("replica", "postgres", &replica.url).with("target_table = 'public.{table}'");
        // A MySQL DATETIME has a precision of 0, which the replica's column has to tell.
        replica.sql("alter table if exists products alter at type timestamp(0)").await;
        let payload = |bytes: Option<Vec<u8>>| {
            let text = String::from_utf8(bytes?).unwrap();
            Some(text.split_once(r#","payload":"#).unwrap().1.strip_suffix('}').unwrap().into())
        };
        let records = recording.records("json", &pipeline).await.into_iter();
        kafka::produce(
            &records
                .map(|record| kafka::Record { key: payload(record.key), value: payload(record.value), ..record })
                .collect::<Vec<_>>(),
        )
        .await;
        pipeline.catch_up().await;
        assert_eq!(pipeline.dead_letters(), []);
        recording.assert_equal(&replica, "prepared").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn notices_are_skipped_and_other_json_is_refused() {
    let (receiver, pipeline, _) = webhook("", "payments", "json-bare").await;
    let records = [
        (Some(json!({"serverName": "s"})), Some(json!({"ts_ms": 1}))),
        (Some(json!("7:1")), Some(json!({"status": "END", "id": "7:1", "event_count": 1, "data_collections": []}))),
        (Some(json!({"id": 1})), Some(json!({"hello": "world"}))),
        (None, Some(json!({"hello": "world"}))),
        (Some(json!({"id": 1})), Some(json!([1]))),
        (Some(json!({"id": 1})), None),
    ];
    produce(&pipeline, "t", &records).await;
    pipeline
        .catch_up()
        .await
        .expect_texts(&["erp: 0 delivered, 3 dead-lettered, 1 tombstone, 1 heartbeat, 1 transaction"]);
    assert!(receiver.requests().is_empty());
}
