//! Filters on `row`, and the warning about filters on `after`.

use serde_json::{Value, json};

use crate::support::kafka::{self, Record};
use crate::support::pipeline::Pipeline;
use crate::support::receiver::Receiver;
use crate::support::records::Table;

const WARNING: &str = "gets the deletes of all rows";

/// Adds members to the envelope.
fn with(mut record: Record, edit: impl FnOnce(&mut Value)) -> Record {
    let mut value: Value = serde_json::from_slice(record.value.as_ref().unwrap()).unwrap();
    edit(&mut value["payload"]);
    record.value = Some(value.to_string().into_bytes());
    record
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn an_envelope_holds_nothing_of_a_row_that_does_not_match_also_in_a_replay() {
    let receiver = Receiver::up();
    let keys = "format = 'debezium'\nfilter = 'row.amount < 100'";
    let pipeline = Pipeline::new().with_sink("shop", "webhook", &receiver.url).with(keys);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    let row = |amount, note| json!({"id": 1, "amount": amount, "note": note});
    let mut update = |before: Value, after| {
        with(payments.change("u", 1, after), |envelope| {
            envelope["before"] = before;
            envelope["source"]["query"] = json!("update payments set amount = 4242");
        })
    };
    let enters = update(row(4242, "long"), row(7, "__debezium_unavailable_value"));
    kafka::produce(&[enters, update(row(7, "long"), row(4242, "secret"))]).await;
    receiver.answer(|_| 422);
    pipeline.catch_up().await.expect_texts(&["2 dead-lettered"]);
    receiver.answer(|_| 200);
    pipeline.command(&["dead-letters", "replay", "--all"]).await.expect_code(0);

    let requests = receiver.requests();
    let seen: Vec<_> =
        requests.iter().map(|it| json!(["op", "before", "after"].map(|part| &it.message[part]))).collect();
    let (insert, delete) = (json!(["c", null, row(7, "long")]), json!(["d", row(7, "long"), null]));
    assert_eq!(seen, [insert.clone(), delete.clone(), insert, delete]);
    assert!(requests.iter().all(|request| !request.message.to_string().contains("4242")));
    let ids: Vec<_> = requests.iter().map(|request| &request.headers["webhook-id"]).collect();
    assert!(ids[..2] == ids[2..] && ids[0] != ids[1]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_delete_without_its_old_row_blocks_a_row_filter() {
    let receiver = Receiver::up();
    let pipeline = Pipeline::new().with_sink("shop", "webhook", &receiver.url).with("filter = 'row.amount != 1'");
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&[payments.delete(1)]).await;
    let texts = ["row.amount", "public.payments", "REPLICA IDENTITY FULL"];
    pipeline.command(&["check"]).await.expect_texts(&texts);
    pipeline.command(&["run", "--until-caught-up"]).await.expect_code(1).expect_texts(&texts);
    assert!(receiver.requests().is_empty() && pipeline.dead_letters().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_filter_on_after_is_warned_of_where_deletes_reach_the_sink() {
    let receiver = Receiver::up();
    let mut pipeline = Pipeline::new();
    for (name, keys) in [
        ("warned", "filter = 'after.amount > 1'"),
        ("no_deletes", "filter = 'after.amount > 1'\noperations = ['insert', 'update']"),
        ("by_row", "filter = 'row.id == 1 && after.amount > 1'"),
    ] {
        pipeline = pipeline.with_sink(name, "webhook", &receiver.url).with(keys);
    }
    Table::new(&pipeline, "payments", 1).await;
    for command in [&["check"][..], &["run", "--until-caught-up"]] {
        let output = pipeline.command(command).await.expect_code(0).expect_texts(&["sinks.warned.filter write row."]);
        assert_eq!((output.stdout + &output.stderr).matches(WARNING).count(), 1);
    }
    let pipeline = pipeline.with("[source.connector]\n'skipped.operations' = 'd'");
    assert!(!pipeline.command(&["check"]).await.expect_code(0).stdout.contains(WARNING));
}
