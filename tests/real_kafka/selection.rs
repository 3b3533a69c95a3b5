//! What a sink sees: its tables, operations, filter, columns and masks.

use serde_json::{Value, json};

use crate::support::database::Database;
use crate::support::kafka::{self, Record};
use crate::support::pipeline::Pipeline;
use crate::support::receiver::{Receiver, amounts_by_id, id_of};
use crate::support::records::Table;

const CARD: &str = "4111111111111234";
const HASH_KEY: &str = "hash_key = '0123456789abcdef'";
const RULE: &str = "[sinks.data.columns.'public.*']";

async fn webhook(keys: &str) -> (Receiver, Pipeline, Table) {
    let receiver = Receiver::up();
    let pipeline = Pipeline::new().with_sink("data", "webhook", &receiver.url).with(keys);
    let payments = Table::new(&pipeline, "payments", 1).await;
    (receiver, pipeline, payments)
}

async fn replica(keys: &str) -> (Database, Pipeline, Table) {
    let database = Database::new().await;
    let pipeline = Pipeline::new().with_sink("data", "postgres", &database.url).with(keys);
    let payments = Table::new(&pipeline, "payments", 1).await;
    (database, pipeline, payments)
}

fn row(id: i32, amount: impl Into<Value>, note: &str) -> Value {
    json!({"id": id, "amount": amount.into(), "note": note})
}

/// As under `REPLICA IDENTITY FULL`.
fn with_before(mut record: Record, before: Value) -> Record {
    let mut value: Value = serde_json::from_slice(record.value.as_ref().unwrap()).unwrap();
    value["payload"]["before"] = before;
    record.value = Some(value.to_string().into_bytes());
    record
}

fn edited(mut pipeline: Pipeline, old: &str, new: &str) -> Pipeline {
    pipeline.config = pipeline.config.replace(old, new);
    pipeline
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_sink_gets_only_its_tables_operations_and_changed_columns() {
    let keys = "tables = 'public.*'\nexclude_tables = '*.audit*'\noperations = ['update']\nchanged = ['note']";
    let (receiver, pipeline, mut payments) = webhook(keys).await;
    let mut audit = Table::new(&pipeline, "audit_log", 1).await;
    kafka::produce(&[
        audit.update(1, 1),
        payments.insert(2, 1),
        with_before(payments.change("u", 3, row(3, 2, "new")), row(3, 1, "new")),
        with_before(payments.change("u", 4, row(4, 1, "paid")), row(4, 1, "new")),
        payments.update(5, 1),
        payments.update(6, 1),
    ])
    .await;
    let output = pipeline.catch_up().await.expect_texts(&["3 delivered, 3 filtered"]);
    assert!(amounts_by_id(&receiver.accepted()).into_keys().eq([4, 5, 6]));
    assert_eq!(output.stderr.matches("REPLICA IDENTITY FULL").count(), 1, "{}", output.stderr);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn what_a_filter_cannot_judge_is_a_dead_letter() {
    let (receiver, pipeline, mut payments) = webhook("filter = 'after.amount > 99.5 || after.note == \"vip\"'").await;
    kafka::produce(&[
        payments.insert(1, 99),
        payments.insert(2, 100),
        payments.change("c", 3, row(3, Value::Null, CARD)),
        payments.change("u", 4, row(4, 1, "__debezium_unavailable_value")),
        payments.delete(5),
    ])
    .await;
    let output = pipeline.catch_up().await.expect_texts(&["2 delivered", "1 filtered", "2 dead-lettered"]);
    assert!(amounts_by_id(&receiver.accepted()).into_keys().eq([2, 5]));
    assert!(pipeline.dead_letters().iter().all(|letter| letter.header("deltafan.code") == Some("filter")));
    assert!(!output.stderr.contains(CARD));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_replica_holds_only_the_matching_rows_masked() {
    let keys =
        format!("filter = 'after.amount > 100'\n{HASH_KEY}\n{RULE}\nmask = {{ id = 'hash', note = 'last_four' }}");
    let (database, pipeline, mut payments) = replica(&keys).await;
    kafka::produce(&[payments.insert(1, 500), payments.insert(2, 5), payments.insert(3, 700), payments.insert(4, 5)])
        .await;
    pipeline.catch_up().await;
    kafka::produce(&[
        payments.update(1, 5),
        payments.change("u", 2, row(2, 600, CARD)),
        payments.delete(3),
        payments.change("u", 4, row(4, 800, "__debezium_unavailable_value")),
    ])
    .await;
    pipeline.catch_up().await;
    assert_eq!(database.text("select length(id), amount, note from payments").await, "64|600|****1234");
    assert_eq!(pipeline.dead_letters()[0].header("deltafan.code"), Some("missing_row"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_row_that_stops_matching_is_soft_deleted_until_it_matches_again() {
    let (database, pipeline, mut payments) = replica("filter = 'after.amount > 100'\ndeletes = 'soft'").await;
    kafka::produce(&[payments.insert(1, 500), payments.insert(2, 500), payments.update(1, 5), payments.update(2, 5)])
        .await;
    kafka::produce(&[payments.update(2, 600), payments.update(3, 5)]).await;
    pipeline.catch_up().await;
    let rows = database.text("select id, amount, deleted_at is null from payments order by id").await;
    assert_eq!(rows, "1|500|f\n2|600|t");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_filtered_replica_follows_a_table_without_a_key() {
    let (database, pipeline, mut payments) = replica("filter = 'after.amount > 100'").await;
    let records = [
        payments.change("c", 1, row(1, 500, "a")),
        payments.change("c", 2, row(2, 5, "a")),
        payments.change("c", 3, row(3, 5, "a")),
        with_before(payments.change("u", 1, row(1, 5, "a")), row(1, 500, "a")),
        with_before(payments.change("u", 2, row(2, 600, "a")), row(2, 5, "a")),
        with_before(payments.delete(3), row(3, 5, "a")),
    ];
    kafka::produce(&records.map(|record| Record { key: None, ..record })).await;
    pipeline.catch_up().await.expect_texts(&["3 delivered, 3 filtered\n"]);
    assert_eq!(database.text("select id, amount from payments").await, "2|600");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_letter_of_the_filter_never_overwrites_a_newer_row() {
    let (database, pipeline, mut payments) = replica("filter = 'after.amount > 100'").await;
    let mut unjudged = |id| payments.change("c", id, row(id, Value::Null, "old"));
    kafka::produce(&[unjudged(1), unjudged(2), payments.change("u", 1, row(1, 500, "new"))]).await;
    pipeline.catch_up().await;
    let pipeline = edited(pipeline, "after.amount > 100", "after.amount == null || after.amount > 100");
    pipeline.command(&["dead-letters", "replay", "--all"]).await.expect_code(0);
    assert_eq!(database.text("select id, note from payments order by id").await, "1|new\n2|old");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn masks_cover_the_key_both_rows_and_replays() {
    let keys = format!("{RULE}\nexclude = ['amount']\nmask = {{ id = 'redact', note = 'last_four' }}");
    let (receiver, pipeline, mut payments) = webhook(&keys).await;
    receiver.answer(|_| 422);
    kafka::produce(&[with_before(payments.change("u", 1, row(1, 2, CARD)), row(1, 1, "short"))]).await;
    pipeline.catch_up().await;
    assert!(String::from_utf8_lossy(pipeline.dead_letters()[0].value.as_ref().unwrap()).contains(CARD));

    receiver.answer(|_| 200);
    pipeline.command(&["dead-letters", "replay", "--all"]).await.expect_code(0);
    let [first, replay] = &receiver.requests()[..] else { panic!("expected two requests") };
    assert_eq!(first.message, replay.message);
    let data = &replay.message["data"];
    assert_eq!(data["key"], json!({"id": "[redacted]"}));
    assert_eq!(data["before"], json!({"id": "[redacted]", "note": "****"}));
    assert_eq!(data["after"], json!({"id": "[redacted]", "note": "****1234"}));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn rows_whose_key_is_left_out_keep_their_order_and_distinct_ids() {
    let (receiver, pipeline, mut payments) = webhook(&format!("{RULE}\ninclude = ['amount']")).await;
    let mut records = Vec::new();
    for id in 0..3 {
        // The rows of a snapshot share their position and time.
        payments.lsn = 1000;
        records.push(payments.change("r", id, row(id, 0, "")));
    }
    records.extend((1..=5).map(|amount| payments.update(0, amount)));
    kafka::produce(&records).await;
    let mut flaky = [500, 200].into_iter().cycle();
    receiver.answer(move |_| flaky.next().unwrap());
    pipeline.catch_up().await;
    let rows: Vec<_> = receiver.accepted().iter().map(|message| message["data"]["after"].clone()).collect();
    assert_eq!(rows, [0, 0, 0, 1, 2, 3, 4, 5].map(|amount| json!({"amount": amount})));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_misspelt_column_blocks_the_sink_until_it_is_corrected() {
    let (receiver, pipeline, mut payments) = webhook(&format!("{RULE}\nexclude = ['notes']")).await;
    kafka::produce(&[payments.change("c", 1, row(1, 1, CARD))]).await;
    for command in [&["check"][..], &["run", "--until-caught-up"]] {
        pipeline.command(command).await.expect_code(1).expect_texts(&["no column \"notes\"", "did you mean \"note\""]);
    }
    assert!(receiver.requests().is_empty() && pipeline.dead_letters().is_empty());

    let pipeline = edited(pipeline, "'notes'", "'note'");
    pipeline.command(&["check"]).await.expect_code(0).expect_texts(&["public.payments: note is left out"]);
    pipeline.catch_up().await;
    assert_eq!(receiver.accepted().iter().map(id_of).collect::<Vec<_>>(), [1]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn mistaken_rules_are_refused_at_the_start() {
    let receiver = Receiver::down();
    for (keys, refusal) in [
        ("operations = ['updates']", "sinks.data.operations: expected one of"),
        ("changed = []", "sinks.data.changed: it is empty"),
        ("filter = 'amount > 1'", "sinks.data.filter: \"amount\" is not known"),
        ("filtre = 'true'", "did you mean \"filter\"?"),
        ("columns.cards.exclude = ['cvv']", "sinks.data.columns.cards: write the table as"),
        ("columns.public.cards.exclude = ['cvv']", "sinks.data.columns.public.cards: unknown key"),
        ("tables = 'public.cards'\ncolumns.'public.card'.exclude = ['cvv']", "matches none of the sink's tables"),
        ("columns.'*' = { include = ['id'], exclude = ['cvv'] }", "give either include or exclude"),
        ("columns.'*'.mask.pan = 'last4'", "did you mean \"last_four\"?"),
        ("columns.'*'.mask.pan = 'hash'\nhash_key = 'short'", "sinks.data.hash_key: the mask \"hash\" needs"),
        ("columns.'*'.mask.pan = 'hash'\nhash_key = '${NO_SUCH_HASH_KEY}'", "NO_SUCH_HASH_KEY"),
    ] {
        let pipeline = Pipeline::new().with_sink("data", "webhook", &receiver.url).with(keys);
        pipeline.command(&["run"]).await.expect_code(2).expect_texts(&[refusal]);
    }
}
