//! Keys that find another row than the source meant: respelled, padded and deferred ones.

use deltafan_core::{Change, Class, Kind, Op, Value};
use serde_json::json;

use crate::support::{Database, NULL, Pipeline, TestTable, UNCHANGED, codes, decimal, int, logged, text};

const CITEXT: &str = "CREATE EXTENSION citext; CREATE TABLE t (id citext PRIMARY KEY, v text)";

fn by_text() -> TestTable {
    TestTable::new("t", 1, &[("id", Kind::Text), ("v", Kind::Text)])
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_respelled_key_keeps_its_row_whichever_half_comes_first() {
    let keys = [("citext", "Ann", "ann"), ("numeric", "1.0", "1.00"), ("bpchar", "a", "a "), ("float8", "0", "-0")];
    respell(CITEXT, &keys).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL with ICU"]
async fn with_icu_a_key_that_its_collation_takes_for_the_same_keeps_its_row() {
    let collation = "CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false)";
    respell(collation, &[("text COLLATE nocase", "Ann", "ann")]).await;
}

/// Each key is a type, with an old and a new spelling.
async fn respell(setup: &str, keys: &[(&str, &str, &str)]) {
    let db = Database::new(setup).await;
    let mut pipeline = Pipeline { topic_partitions: 2, ..Pipeline::start(&db).await };
    for &(ty, old, new) in keys {
        db.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (id {ty} PRIMARY KEY, v text)")).await;
        let t = by_text().with(|table| table.columns[0].kind = if ty == "float8" { Kind::Float64 } else { Kind::Text });
        let key = |id: &str| if ty == "float8" { Value::Float64(id.parse().unwrap()) } else { text(id) };
        for (is_reversed, batch_size) in [(false, 1), (false, 2), (true, 1), (true, 2)] {
            pipeline.apply([t.insert([key(old), text("old")])]).await;
            let mut halves = t.rekey([key(old)], [key(new), text("new")]);
            if is_reversed {
                halves.reverse();
            }
            for batch in halves.chunks(batch_size) {
                pipeline.apply(batch.to_vec()).await;
            }
            assert_eq!(db.table("t").await, [format!("{new}|new")], "{ty}");
            pipeline.apply([t.delete([key(new)])]).await;
            assert!(db.table("t").await.is_empty(), "{ty}");
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_respelled_key_passes_on_its_large_values() {
    let (db, t) = (Database::new(CITEXT).await, by_text());
    let mut pipeline = Pipeline { topic_partitions: 2, ..Pipeline::start(&db).await };
    pipeline.apply([t.insert([text("Ann"), text("large")])]).await;
    let [delete, insert] = t.rekey([text("Ann")], [text("ann"), UNCHANGED]);
    assert_eq!(pipeline.refusals([insert.clone()]).await[0].1.code, "missing_delete");
    pipeline.apply([delete, insert]).await;
    assert_eq!(db.table("t").await, ["ann|large"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn another_spelling_conflicts_across_partitions_and_is_the_same_row_within_one() {
    let (db, t) = (Database::new(CITEXT).await, by_text());
    let mut pipeline = Pipeline { topic_partitions: 2, ..Pipeline::start(&db).await };
    pipeline.apply([t.insert([text("ann"), text("new")])]).await;
    for late in [t.insert([text("Ann"), text("old")]), t.update([text("Ann"), UNCHANGED]), t.delete([text("Ann")])] {
        let (_, failure) = pipeline.refusals([late]).await.remove(0);
        assert_eq!((failure.class, failure.code), (Class::Transient, "unique_conflict"));
    }
    pipeline.apply([t.delete([text("ann")]), t.insert([text("ANN"), text("next")])]).await;
    assert_eq!(db.table("t").await, ["ANN|next"]);
    pipeline.topic_partitions = 1;
    pipeline.apply([t.delete([text("Ann")])]).await;
    assert!(db.table("t").await.is_empty());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_soft_deleted_key_comes_back_in_another_spelling() {
    let (db, t) = (Database::new(CITEXT).await, by_text());
    let mut pipeline = Pipeline::with(&db.url, json!({"deletes": "soft"})).await;
    pipeline.apply([t.insert([text("Ann"), text("old")])]).await;
    pipeline.apply([t.delete([text("Ann")]), t.insert([text("ann"), text("new")])]).await;
    assert_eq!(db.table("t").await, ["ann|new|-"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_key_change_finds_a_number_whose_zeros_debezium_dropped() {
    let db = Database::new("CREATE TABLE t (id numeric PRIMARY KEY); INSERT INTO t VALUES (1.50)").await;
    let t = TestTable::new("t", 1, &[("id", Kind::Decimal { precision: None, scale: None })]);
    Pipeline::start(&db).await.apply(t.rekey([decimal("1.5")], [decimal("2")])).await;
    assert_eq!(db.table("t").await, ["2"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_delete_with_a_zero_key_needs_its_old_row_to_be_stored() {
    let (db, t) = (Database::new("").await, TestTable::simple("t"));
    let delete = |v| Change { key: vec![int(0)], ..t.change(Op::Delete, Some(vec![int(0), v]), None) };
    let mut pipeline = Pipeline::start(&db).await;
    assert_eq!(codes(&pipeline.deliver([delete(text("one"))]).await), ["padded_key"]);

    let rows = [t.insert([int(0), text("zero")]), t.insert([int(1), text("one")])];
    let padded = [delete(text("one")), Change { rekeyed: true, ..delete(NULL) }];
    let letters = pipeline.deliver(rows.into_iter().chain(padded)).await;
    assert_eq!(codes(&letters), ["padded_key"; 2]);
    assert!(letters[0].failure.to_string().contains("REPLICA IDENTITY DEFAULT or FULL"));
    assert_eq!(db.table("t").await, ["0|zero", "1|one"]);

    pipeline.apply([t.update([int(0), text("nil")]), delete(text("nil"))]).await;
    assert_eq!(db.table("t").await, ["1|one"]);
    pipeline.apply([t.insert([int(0), text("zero")]), t.delete([int(0)])]).await;
    assert_eq!(db.table("t").await, ["1|one"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_key_change_onto_a_live_row_is_warned_of() {
    let (db, t) = (Database::new("").await, TestTable::simple("deferred"));
    let warning = "public.deferred: a key change moved a row onto a key";
    let mut pipeline = Pipeline::start(&db).await;
    pipeline.apply([1, 2].map(|id| t.insert([int(id), NULL]))).await;
    pipeline.apply([2, 1].into_iter().flat_map(|id| t.rekey([int(id)], [int(id + 1), NULL]))).await;
    assert_eq!(logged(warning), 0);
    pipeline.apply([2, 3].into_iter().flat_map(|id| t.rekey([int(id)], [int(id + 1), NULL]))).await;
    assert_eq!(logged(warning), 1);
}
