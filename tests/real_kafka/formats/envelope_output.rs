//! `format = "debezium"`.

use serde_json::{Value, json};

use super::{produce, webhook};
use crate::support::kafka;

const MASKS: &str =
    "format = 'debezium'\ncolumns.'*'.mask = { customerid = 'last_four' }\ncolumns.'*'.exclude = ['amount']";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn the_envelope_is_sent_as_debezium_wrote_it() {
    let (receiver, pipeline, records) = webhook("", "scalars", "json").await;
    kafka::produce(&records).await;
    pipeline.with("format = 'debezium'").catch_up().await;
    let payload = |record: &kafka::Record| {
        serde_json::from_slice::<Value>(record.value.as_ref().unwrap()).unwrap()["payload"].take()
    };
    let requests = receiver.requests();
    assert_eq!(requests.len(), records.len());
    assert!(records.iter().map(payload).all(|payload| requests.iter().any(|request| request.message == payload)));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn masks_hold_in_the_envelope_whatever_the_records_shape() {
    for encoding in ["json", "json-bare", "flat-rewrite", "flat"] {
        let (receiver, pipeline, records) = webhook("", "payments", encoding).await;
        kafka::produce(&records[1..4]).await;
        pipeline.with(MASKS).catch_up().await;
        let messages: Vec<_> = receiver.requests().into_iter().map(|request| request.message).collect();
        assert_eq!(
            [&messages[1]["op"], &messages[1]["source"]["table"], &messages[2]["op"]],
            ["u", "transaction", "d"],
            "{encoding}"
        );
        assert_eq!(
            (&messages[1]["after"], &messages[2]["before"]["id"]),
            (&json!({"id": 85, "customerid": "****792c"}), &json!(85))
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn neither_a_statement_nor_a_replay_gives_a_masked_value_away() {
    let (receiver, pipeline, _) = webhook("", "payments", "json").await;
    let pipeline = pipeline.with(MASKS);
    let source = json!({"connector": "mysql", "name": "s", "db": "d", "table": "t", "ts_ms": 1, "query": "update t set customerid = 'secret-value-2'"});
    let row = |value| json!({"id": 1, "amount": 7, "customerid": value});
    let event = json!({"op": "u", "source": source, "before": row("secret-value-1"), "after": row("secret-value-2"), "added": "secret"});
    produce(&pipeline, "t", &[(Some(json!({"id": 1})), Some(event))]).await;
    receiver.answer(|_| 422);
    pipeline.catch_up().await;
    receiver.answer(|_| 200);
    pipeline.command(&["dead-letters", "replay", "--all"]).await.expect_code(0);
    let requests = receiver.requests();
    assert_eq!(
        (&requests[1].body, &requests[1].headers["webhook-id"]),
        (&requests[0].body, &requests[0].headers["webhook-id"])
    );
    assert_eq!(requests[1].message["before"], json!({"id": 1, "customerid": "****ue-1"}));
    assert!(!requests[1].message.to_string().contains("secret"));
}
