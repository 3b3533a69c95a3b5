//! Old versions of Debezium, and sources other than PostgreSQL.

use serde_json::json;

use super::{changes_of, produce, webhook};
use crate::support::database::Database;
use crate::support::kafka;
use crate::support::pipeline::Pipeline;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn debezium_1_0_is_read_and_never_taken_for_a_re_send() {
    let replica = Database::new().await;
    replica.sql("create table transaction (id int primary key, amount int)").await;
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url);
    let update = |id, lsn| {
        let source = json!({
            "version": "1.0.2.Final", "connector": "postgresql", "name": "dbserver1", "ts_ms": 1_583_931_065_480_i64,
            "snapshot": "false", "db": "payment", "schema": "public", "table": "transaction", "txId": 569, "lsn": lsn, "xmin": null,
        });
        let payload = json!({"before": null, "after": {"id": id, "amount": 77}, "source": source, "op": "u"});
        (Some(json!({"payload": {"id": id}})), Some(json!({"payload": payload})))
    };
    produce(&pipeline, "t", &[update(85, 23_936_888), update(86, 23_936_000)]).await;
    pipeline.catch_up().await;
    assert_eq!(replica.text("select * from transaction order by id").await, "85|77\n86|77");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn binlog_positions_order_changes_and_reveal_re_sends() {
    for connector in ["mysql", "mariadb"] {
        let (receiver, pipeline, mut records) = webhook("", "mysql", "json").await;
        for value in records.iter_mut().filter_map(|record| record.value.as_mut()) {
            *value = String::from_utf8_lossy(value)
                .replace(r#""connector":"mysql""#, &format!(r#""connector":"{connector}""#))
                .into();
        }
        let streamed = records.iter().filter(|record| {
            record.value.as_ref().is_some_and(|value| String::from_utf8_lossy(value).contains(r#""op":"c""#))
        });
        let streamed: Vec<_> = streamed.map(|record| kafka::Record { partition: 0, ..record.clone() }).collect();
        kafka::produce(
            &records
                .into_iter()
                .map(|record| kafka::Record { partition: 0, ..record })
                .chain(streamed)
                .collect::<Vec<_>>(),
        )
        .await;
        pipeline.catch_up().await.expect_texts(&["erp: 6 delivered, 2 resent"]);

        let row_changes = changes_of(&receiver, 11);
        assert!(
            row_changes[0]["source"]["position"].as_str().unwrap()
                < row_changes[1]["source"]["position"].as_str().unwrap()
        );
        assert_eq!(
            [
                &row_changes[1]["source"]["schema"],
                &row_changes[1]["before"]["price"],
                &row_changes[1]["after"]["price"]
            ],
            ["shop", "19.99", "-5.00"]
        );
        assert_eq!(changes_of(&receiver, 12)[1]["before"]["id"], 12);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn sql_server_and_oracle_are_read_and_mongodb_is_named() {
    let (receiver, pipeline, _) = webhook("", "payments", "json").await;
    let event = |id, mut source: serde_json::Value, after| {
        (source["name"], source["ts_ms"], source["db"]) = ("s".into(), 1.into(), "d".into());
        (
            Some(json!({"id": id})),
            Some(json!({"op": "u", "source": source, "before": {"id": id, "n": 0}, "after": after})),
        )
    };
    let records = [
        event(
            1,
            json!({"connector": "sqlserver", "schema": "dbo", "table": "t", "commit_lsn": "00000027:00000758:0005"}),
            json!({"id": 1, "n": 1}),
        ),
        event(
            2,
            json!({"connector": "oracle", "schema": "APP", "table": "T", "txId": "6.28.807", "scn": "2122185"}),
            json!({"id": 2, "n": 1}),
        ),
        event(3, json!({"connector": "mongodb", "collection": "c"}), json!(r#"{"_id": 3}"#)),
    ];
    produce(&pipeline, "t", &records[..2]).await;
    produce(&pipeline, "c", &records[2..]).await;
    pipeline.command(&["run", "--until-caught-up"]).await.expect_code(1).expect_texts(&["it is a MongoDB document"]);
    pipeline.with("exclude_tables = ['d.c']").catch_up().await;
    assert_eq!(changes_of(&receiver, 1)[0]["before"], json!({"id": 1, "n": 0}));
    assert_eq!(changes_of(&receiver, 2)[0]["source"]["transaction_id"], "6.28.807");
}
