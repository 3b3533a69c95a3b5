//! Source tables that are renamed, attached as partitions, or dropped and made again.

use deltafan_core::Kind;

use crate::support::{Database, Pipeline, TestTable, int, logged, text};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_renamed_table_blocks_until_it_has_its_older_rows() {
    let (db, old, new) = (Database::new("").await, TestTable::simple("old"), TestTable::simple("new"));
    let mut pipeline = Pipeline::start(&db).await;
    pipeline.apply([1, 2, 3].map(|id| old.read([int(id), text("a")]))).await;
    pipeline.apply([new.insert([int(4), text("a")])]).await;
    let changes = [new.update([int(1), text("b")]), new.delete([int(2)])];
    for _ in 0..40 {
        assert_eq!(pipeline.blocked(changes[1].clone()).await.code, "renamed_table");
    }
    db.run_fix(&pipeline.blocked(changes[0].clone()).await).await;
    pipeline.apply(changes).await;
    assert_eq!(db.tables().await, ["new"]);
    assert_eq!(db.table("new").await, ["1|b", "3|a", "4|a"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_renamed_table_blocks_when_its_snapshot_is_in_the_same_batch() {
    let (db, old, new) = (Database::new("").await, TestTable::simple("old"), TestTable::simple("new"));
    let backlog = [old.read([int(1), text("a")]), old.read([int(2), text("a")]), new.update([int(1), text("b")])];
    let (step, failure) = Pipeline::start(&db).await.refusals(backlog).await.remove(0);
    assert_eq!((step, failure.code), (2, "renamed_table"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_table_that_is_attached_with_its_rows_blocks_until_the_root_has_them() {
    let (db, root, late) = (Database::new("").await, TestTable::simple("pay"), TestTable::simple("late"));
    let mut pipeline = Pipeline::start(&db).await;
    pipeline
        .apply([root.read([int(1), text("a")]), late.read([int(2), text("a")]), late.read([int(3), text("a")])])
        .await;
    let change = root.update([int(2), text("b")]);
    db.run_fix(&pipeline.blocked(change.clone()).await).await;
    pipeline.apply([change]).await;
    assert_eq!(db.table("pay").await, ["1|a", "2|b", "3|a"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_shard_that_lacks_a_row_is_not_taken_for_its_sibling() {
    let (db, one, other) = (Database::new("").await, TestTable::simple("shard_a"), TestTable::simple("shard_b"));
    let mut pipeline = Pipeline::start(&db).await;
    pipeline
        .apply([one.read([int(1), text("a")]), one.read([int(2), text("a")]), other.read([int(1), text("b")])])
        .await;
    pipeline.apply([other.update([int(2), text("b")])]).await;
    assert_eq!(logged("public.shard_"), 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_insert_on_a_stored_key_tells_of_a_table_that_was_made_again() {
    let db = Database::new("").await;
    let mut pipeline = Pipeline::start(&db).await;
    let (apart, together, sound) =
        (TestTable::simple("apart"), TestTable::simple("together"), TestTable::simple("sound"));
    let row = |v| [int(1), text(v)];
    pipeline
        .apply([apart.read(row("a")), together.read(row("a")), together.insert(row("b")), sound.insert(row("a"))])
        .await;
    pipeline
        .apply([apart.insert(row("b")), sound.insert(row("a")), sound.delete([int(1)]), sound.insert(row("b"))])
        .await;
    pipeline.apply([sound.truncate(), sound.insert(row("c"))]).await;
    let warnings = ["apart", "together", "sound"].map(|table| logged(&format!("an insert into public.{table} found")));
    assert_eq!(warnings, [1, 1, 0]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn columns_in_another_order_tell_of_a_table_that_was_made_again() {
    let shape =
        |[a, b]: [&str; 2]| TestTable::new("moved", 1, &[("id", Kind::Int32), (a, Kind::Int32), (b, Kind::Int32)]);
    let db = Database::new("").await;
    Pipeline::start(&db).await.apply([shape(["a", "b"]).insert([1, 1, 1].map(int))]).await;
    Pipeline::start(&db).await.apply([shape(["b", "a"]).insert([2, 2, 2].map(int))]).await;
    assert_eq!(logged("public.moved sends its columns in another order"), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_that_starts_to_match_a_filter_is_no_sign_of_a_rename() {
    let (db, one, other) = (Database::new("").await, TestTable::simple("one"), TestTable::simple("other"));
    let mut pipeline = Pipeline::start(&db).await;
    pipeline.sink = pipeline.sink.with_selected_changes(true);
    pipeline.apply([one.read([int(1), text("paid")]), other.read([int(2), text("paid")])]).await;
    pipeline.apply([other.update([int(1), text("paid")])]).await;
    assert_eq!(db.table("other").await, ["1|paid", "2|paid"]);
}
