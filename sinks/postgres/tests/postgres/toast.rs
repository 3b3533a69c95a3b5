//! TOAST values that Debezium leaves out as unchanged.

use deltafan_core::{Class, Kind, Sink, Value};
use serde_json::json;

use crate::support::{Database, NULL, Pipeline, TestTable, UNCHANGED, codes, int, text};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_kind_of_value_survives_an_update_and_a_key_change() {
    let db = Database::new("").await;
    let words = Kind::Array(Box::new(Kind::Text));
    let t = TestTable::new(
        "t",
        1,
        &[("id", Kind::Int32), ("doc", Kind::Json), ("raw", Kind::Bytes), ("words", words), ("none", Kind::Text)],
    );
    let partial = |id| [int(id), UNCHANGED, UNCHANGED, UNCHANGED, UNCHANGED];
    let row =
        [int(1), Value::Json("[1.10]".into()), Value::Bytes(vec![0, 255]), Value::Array(vec![text("a,b"), NULL]), NULL];
    let mut pipeline = Pipeline::start(&db).await;
    pipeline.apply([t.insert(row)]).await;
    pipeline.apply([t.update(partial(1))]).await;
    pipeline.apply(t.rekey([int(1)], partial(2))).await;
    assert_eq!(db.table("t").await, [r#"2|[1.10]|\x00ff|{"a,b",NULL}|-"#]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_of_ten_megabytes_passes() {
    let (db, t) = (Database::new("").await, TestTable::simple("t"));
    Pipeline::start(&db).await.apply([t.insert([int(1), text(&"x".repeat(10 << 20))])]).await;
    assert_eq!(db.rows("SELECT length(v) FROM t").await, ["10485760"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_partial_update_of_a_missing_row_is_a_letter_that_says_how_to_recover() {
    let (db, t) = (Database::new("").await, TestTable::simple("t"));
    let changes = [t.insert([int(1), text("a")]), t.delete([int(1)]), t.update([int(1), UNCHANGED])];
    let letters = Pipeline::start(&db).await.deliver(changes).await;
    assert_eq!(codes(&letters), ["missing_row"]);
    assert!(
        letters[0].failure.message.contains("\"v\"") && letters[0].failure.to_string().contains("deltafan backfill")
    );
    assert!(db.table("t").await.is_empty());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_insert_of_a_key_change_waits_for_its_delete_in_another_process() {
    let (db, t) = (Database::new("").await, TestTable::simple("t"));
    let mut old = Pipeline::on_partition(&db.url, json!({}), 0).await;
    let mut new = Pipeline { topic_partitions: 2, ..Pipeline::on_partition(&db.url, json!({}), 1).await };
    let [delete, insert] = t.rekey([int(1)], [int(2), UNCHANGED]);
    old.apply([t.insert([int(1), text("outdated")])]).await;

    let (_, failure) = new.refusals([insert.clone()]).await.remove(0);
    assert_eq!((failure.class, failure.code), (Class::Transient, "missing_delete"));
    old.apply([t.update([int(1), text("moved")]), delete, t.insert([int(1), text("successor")])]).await;
    new.apply([insert]).await;
    assert_eq!(db.table("t").await, ["1|successor", "2|moved"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_key_change_sent_again_brings_the_same_values() {
    let (db, t) = (Database::new("").await, TestTable::simple("t"));
    let mut pipeline = Pipeline::start(&db).await;
    pipeline.apply([t.insert([int(1), text("moved")])]).await;
    let [delete, insert] = t.rekey([int(1)], [int(2), UNCHANGED]);
    let sent = [t.delete([int(2)]), delete, insert, t.insert([int(1), text("successor")])];
    pipeline.apply(sent.clone()).await;
    pipeline.apply(sent).await;
    assert_eq!(db.table("t").await, ["1|successor", "2|moved"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_key_change_behind_a_letter_passes_on_no_outdated_value() {
    let db = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, v text CHECK (v <> 'bad')); INSERT INTO t VALUES (1, 'old')",
    )
    .await;
    let t = TestTable::simple("t");
    let [delete, insert] = t.rekey([int(1)], [int(2), UNCHANGED]);
    let letters = Pipeline::start(&db).await.deliver([t.update([int(1), text("bad")]), delete, insert]).await;
    assert_eq!(codes(&letters), ["constraint", "missing_delete"]);
    assert!(db.table("t").await.is_empty());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn kept_values_expire() {
    let (db, t) = (Database::new("").await, TestTable::simple("t"));
    let mut pipeline = Pipeline::start(&db).await;
    let age = "UPDATE deltafan.moved_rows SET kept_at = now() - interval '8 days'";
    pipeline.apply([t.insert([int(1), text("a")])]).await;
    for id in 1..=2 {
        db.run(age).await;
        pipeline.apply(t.rekey([int(id)], [int(id + 1), UNCHANGED])).await;
    }
    assert_eq!(db.table("deltafan.moved_rows").await.len(), 1);
    db.run(age).await;
    pipeline.sink.prepare().await.unwrap();
    assert!(db.table("deltafan.moved_rows").await.is_empty());
}
