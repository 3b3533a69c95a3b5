//! Columns that the source has sent, and sends no longer.

use deltafan_core::{Kind, Op, Value};

use crate::support::{Database, Pipeline, TestTable, UNCHANGED, int, logged, text};

fn shapes(table: &str, key_length: usize) -> (TestTable, TestTable) {
    let columns = [("id", Kind::Int32), ("v", Kind::Text), ("extra", Kind::Int32)];
    (TestTable::new(table, key_length, &columns), TestTable::new(table, key_length, &columns[..2]))
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_generated_column_blocks_until_the_replica_computes_it() {
    let (db, (snapshot, stream)) = (Database::new("").await, shapes("t", 1));
    Pipeline::start(&db).await.apply([snapshot.read([int(1), text("a"), int(1)])]).await;
    let mut pipeline = Pipeline::start(&db).await;
    let changes = [stream.update([int(1), text("abc")]), stream.insert([int(2), text("ab")])];
    assert_eq!(pipeline.blocked(changes[1].clone()).await.code, "generated_column");
    let failure = pipeline.blocked(changes[0].clone()).await;
    assert!(failure.message.contains("\"extra\""), "{failure}");

    let fix = failure.fix.unwrap();
    db.run(&fix[fix.find("ALTER").unwrap()..fix.find(';').unwrap()].replace("<expression>", "length(v)")).await;
    pipeline.apply(changes).await;
    assert_eq!(db.table("t").await, ["1|abc|3", "2|ab|2"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_dropped_column_is_cleared_in_the_rows_that_change_and_own_columns_stay() {
    let db = Database::new("CREATE TABLE dropped (id int PRIMARY KEY, v text, extra int NOT NULL, own text)").await;
    let (old, new) = shapes("dropped", 1);
    Pipeline::start(&db).await.apply([1, 2, 3, 4].map(|id| old.insert([int(id), text("a"), int(id)]))).await;
    db.run("UPDATE dropped SET own = 'mine'").await;
    let mut pipeline = Pipeline::start(&db).await;
    let lagging = old.update([int(3), text("b"), int(30)]);
    pipeline.apply([new.update([int(1), text("b")]), lagging, new.update([int(2), UNCHANGED])]).await;
    assert_eq!(db.table("dropped").await, ["1|b|-|mine", "2|a|-|mine", "3|b|30|mine", "4|a|4|mine"]);
    assert_eq!((logged("public.dropped no longer have the column \"extra\""), logged("public.dropped ")), (1, 1));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_dropped_column_is_cleared_in_a_table_without_a_key() {
    let (db, (old, new)) = (Database::new("").await, shapes("t", 0));
    let mut pipeline = Pipeline::start(&db).await;
    pipeline.apply([1, 2].map(|id| old.insert([int(id), text("a"), int(id)]))).await;
    pipeline.apply([new.change(Op::Update, Some(vec![int(1), text("a")]), Some(vec![int(1), text("b")]))]).await;
    assert_eq!(db.table("t").await, ["1|b|-", "2|a|2"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_change_from_before_a_column_was_added_is_no_cause_for_a_warning() {
    let (db, (new, old)) = (Database::new("").await, shapes("grown", 1));
    let lagging = [old.read([int(1), text("a")]), old.update([int(1), text("b")])];
    Pipeline::start(&db).await.apply([new.insert([int(2), text("a"), int(2)])]).await;
    Pipeline::start(&db).await.apply(lagging).await;
    assert_eq!(db.table("grown").await, ["1|b|-", "2|a|2"]);
    assert_eq!(logged("public.grown"), 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_column_that_comes_back_within_a_batch_keeps_its_new_value() {
    let (db, (with, without)) = (Database::new("").await, shapes("t", 1));
    let row = |extra| [int(1), text("a"), int(extra)];
    Pipeline::start(&db)
        .await
        .apply([with.insert(row(1)), without.update([int(1), text("a")]), with.update(row(2))])
        .await;
    assert_eq!(db.table("t").await, ["1|a|2"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_large_value_of_a_renamed_column_is_not_cleared() {
    let shape = |name| TestTable::new("doc", 1, &[("id", Kind::Int32), ("n", Kind::Int32), (name, Kind::Text)]);
    let db = Database::new("").await;
    let mut pipeline = Pipeline::start(&db).await;
    pipeline.apply([shape("body").insert([int(1), int(1), text("large")])]).await;
    let update = shape("content").update([int(1), int(2), UNCHANGED]);
    db.run_fix(&pipeline.blocked(update.clone()).await).await;
    pipeline.apply([update]).await;
    assert_eq!(db.table("doc").await, ["1|2|large"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_large_value_that_a_later_change_of_the_batch_removes_is_no_sign_of_a_rename() {
    let columns = [("id", Kind::Int32), ("n", Kind::Int32), ("body", Kind::Text), ("dropped", Kind::Int32)];
    let shape = |length| TestTable::new("doc", 1, &columns[..length]);
    let db = Database::new("").await;
    let mut pipeline = Pipeline::start(&db).await;
    pipeline.apply([1, 2].map(|id| shape(4).insert([int(id), int(1), text("large"), int(9)]))).await;
    let (narrow, narrower) = (shape(3), shape(2));
    pipeline
        .apply([
            narrow.update([int(1), int(2), UNCHANGED]),
            narrow.update([int(2), int(2), UNCHANGED]),
            narrow.update([int(1), int(3), Value::Null]),
            narrower.update([int(2), int(3)]),
        ])
        .await;
    assert_eq!(db.table("doc").await, ["1|3|-|-", "2|3|-|-"]);
}
