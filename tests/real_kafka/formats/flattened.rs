//! Rows flattened by `ExtractNewRecordState`.

use serde_json::json;

use super::{changes_of, produce, webhook};
use crate::support::database::Database;
use crate::support::kafka;
use crate::support::pipeline::Pipeline;
use crate::support::recordings::Recording;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn added_fields_are_metadata_and_each_delete_comes_once() {
    for (encoding, first) in [("flat-rewrite", "insert"), ("flat", "update")] {
        let (receiver, pipeline, records) = webhook("", "payments", encoding).await;
        kafka::produce(&records).await;
        pipeline.catch_up().await;
        let row_changes = changes_of(&receiver, 85);
        assert_eq!(
            row_changes.iter().map(|data| data["op"].as_str().unwrap()).collect::<Vec<_>>(),
            [first, "update", "delete"]
        );
        assert_eq!(
            row_changes[1]["after"],
            json!({"id": 85, "amount": 77, "customerid": "37b920fd-ecdd-7172-693a-d7be6db9792c"})
        );
        assert_eq!(
            [&row_changes[2]["source"]["schema"], &row_changes[2]["source"]["table"], &row_changes[2]["before"]],
            [&json!("public"), &json!("transaction"), &json!(null)]
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_tombstone_deletes_also_as_the_first_record_of_a_run() {
    let replica = Database::new().await;
    replica.sql("create table transaction (id int primary key, amount int not null, customerid text)").await;
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url).with("schema_changes = 'block'");
    let records = Recording::open("payments").records("flat", &pipeline).await;
    kafka::produce(&records[..3]).await;
    pipeline.catch_up().await;
    kafka::produce(&[kafka::Record { value: None, ..records[2].clone() }]).await;
    let output = pipeline.catch_up().await;
    assert_eq!(replica.text("select id from transaction").await, "51");
    assert!(!output.stderr.contains("WARN"), "{}", output.stderr);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn columns_named_like_an_envelopes_fields_stay_columns() {
    let connector = "[source.connector]\n'transforms.unwrap.add.fields' = 'op:kind'\n'transforms.unwrap.add.fields.prefix' = 'cdc_'";
    let (receiver, pipeline, _) = webhook(connector, "payments", "flat").await;
    let row = json!({"id": 1, "op": "d", "after": "{}", "source": "web", "payload": "{}", "schema": "s", "__mine": 2});
    let mut with_op = row.clone();
    with_op["cdc_kind"] = "c".into();
    produce(&pipeline, "public.events", &[(Some(json!({"id": 1})), Some(with_op))]).await;
    let pair = json!({"schema": "a", "payload": "b"});
    produce(&pipeline, "public.pairs", &[(Some(json!({"schema": "a"})), Some(pair.clone()))]).await;
    pipeline.catch_up().await.expect_texts(&["erp: 2 delivered\n"]);
    let row_changes = changes_of(&receiver, 1);
    assert_eq!((&row_changes[0]["op"], &row_changes[0]["after"]), (&json!("insert"), &row));
    assert!(receiver.accepted().iter().any(|message| message["data"]["after"] == pair));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_flattened_delete_is_replayed_with_its_id() {
    let (receiver, pipeline, _) = webhook("", "payments", "flat").await;
    receiver.answer(|message| if message["data"]["op"] == "delete" { 422 } else { 200 });
    let key = Some(json!({"id": 1}));
    produce(&pipeline, "public.t", &[(key.clone(), key.clone()), (key, None)]).await;
    pipeline.catch_up().await.expect_texts(&["1 dead-lettered"]);
    receiver.answer(|_| 200);
    pipeline.command(&["dead-letters", "replay", "--all"]).await.expect_code(0);
    let requests = receiver.requests();
    assert_eq!((requests.len(), &requests[2].message), (3, &requests[1].message));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn what_a_flattened_row_does_not_say_is_never_passed_over_in_silence() {
    let (_receiver, pipeline, _) = webhook("", "payments", "flat").await;
    produce(&pipeline, "public.log", &[(None, Some(json!({"n": 1, "__version": 2}))), (None, None)]).await;
    let pipeline = pipeline.with("operations = ['insert']");
    pipeline.command(&["run", "--until-caught-up"]).await.expect_code(1).expect_texts(&["do not say their operation"]);

    let mut pipeline = pipeline;
    pipeline.config = pipeline.config.replace("operations = ['insert']", "");
    let texts = ["1 delivered, 1 dead-lettered", "does not say which", "no key and no __op", "__version in"];
    pipeline.catch_up().await.expect_texts(&texts);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn stray_json_among_envelopes_is_no_row() {
    let (_receiver, pipeline, records) = webhook("", "payments", "json").await;
    let stray =
        kafka::Record { value: Some(br#"{"id":51,"test":true}"#.to_vec()), headers: vec![], ..records[0].clone() };
    kafka::produce(&[records[0].clone(), stray]).await;
    pipeline.catch_up().await.expect_texts(&["erp: 1 delivered, 1 dead-lettered"]);
}
