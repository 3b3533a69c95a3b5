//! Names, merges and the ways to treat deletes.

use deltafan_core::Kind;
use serde_json::json;

use crate::support::{Database, Pipeline, TestTable, UNCHANGED, int, text};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn names_and_values_stay_text() {
    let db = Database::new("CREATE TABLE x ()").await;
    let t = TestTable::new("Sa\"les.Or$1der", 1, &[("select", Kind::Int32), ("a\"b; DROP TABLE x; --", Kind::Text)]);
    let mut pipeline = Pipeline::start(&db).await;
    pipeline.apply([t.insert([int(1), text("'); DROP TABLE x; --")])]).await;
    pipeline.apply(t.rekey([int(1)], [int(2), UNCHANGED])).await;
    assert_eq!(db.table(r#""Sa""les"."Or$1der""#).await, ["2|'); DROP TABLE x; --"]);
    assert!(db.table("(SELECT 1 FROM x) AS kept").await.is_empty());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn upper_case_names_reach_a_lower_case_replica() {
    let db = Database::new("CREATE SCHEMA shop; CREATE TABLE shop.orders (id int PRIMARY KEY, note text)").await;
    let orders = TestTable::new("SHOP.ORDERS", 1, &[("ID", Kind::Int32), ("NOTE", Kind::Text)]);
    let mut pipeline = Pipeline::with(&db.url, json!({"fold_case": true})).await;
    pipeline.apply([orders.insert([int(1), text("a")])]).await;
    assert_eq!(db.table("shop.orders").await, ["1|a"]);

    let clashing = TestTable::new("t", 1, &[("ID", Kind::Int32), ("id", Kind::Int32)]);
    assert_eq!(pipeline.blocked(clashing.insert([int(1), int(2)])).await.code, "name");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn two_sources_merge_only_when_told_to() {
    let (db, east, west) = (Database::new("").await, TestTable::simple("east.t"), TestTable::simple("west.u"));
    let mut settings = json!({"target_table": "public.{table}", "rename": {"west.u": "public.t"}});
    Pipeline::with(&db.url, settings.clone()).await.apply([east.insert([int(1), text("east")])]).await;
    let restarted = Pipeline::with(&db.url, settings.clone()).await;
    assert_eq!(restarted.blocked(west.insert([int(2), text("west")])).await.code, "table_merge");

    settings["merge_tables"] = true.into();
    let mut merging = Pipeline::with(&db.url, settings).await;
    merging.apply([west.insert([int(2), text("west")])]).await;
    assert_eq!(merging.blocked(east.truncate()).await.code, "truncate");
    assert_eq!(db.table("t").await, ["1|east", "2|west"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_soft_delete_stores_the_sources_time() {
    let (db, t) = (Database::new("CREATE TABLE t (id int PRIMARY KEY, v text)").await, TestTable::simple("t"));
    let mut pipeline = Pipeline::with(&db.url, json!({"deletes": "soft", "soft_delete_column": "gone"})).await;
    pipeline.apply([t.insert([int(1), text("a")]), t.delete([int(1)])]).await;
    assert_eq!(db.rows("SELECT v, gone FROM t").await, ["a|1970-01-01 00:00:00+00"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn ignored_deletes_keep_rows_but_a_key_change_still_moves_one() {
    let (db, t) = (Database::new("").await, TestTable::simple("t"));
    let mut pipeline = Pipeline::with(&db.url, json!({"deletes": "ignore"})).await;
    pipeline.apply([t.insert([int(1), text("a")]), t.insert([int(2), text("b")]), t.delete([int(1)])]).await;
    pipeline.apply(t.rekey([int(2)], [int(3), UNCHANGED])).await;
    assert_eq!(db.table("t").await, ["1|a", "3|b"]);
}
