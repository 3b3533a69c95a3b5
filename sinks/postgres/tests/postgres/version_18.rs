//! What PostgreSQL 18 has added. `scripts/test-postgres 18` runs these.

use deltafan_core::Kind;

use crate::support::{Database, Pipeline, TestTable, UNCHANGED, int, text};

#[tokio::test]
#[ignore = "needs PostgreSQL 18"]
async fn postgres_18_rows_are_found_by_a_key_without_overlaps() {
    let db = Database::new(
        "CREATE EXTENSION btree_gist;
         CREATE TABLE rates (id int, during int4range, v text, PRIMARY KEY (id, during WITHOUT OVERLAPS))",
    )
    .await;
    let t = TestTable::new("rates", 2, &[("id", Kind::Int32), ("during", Kind::Text), ("v", Kind::Text)]);
    let mut pipeline = Pipeline::start(&db).await;
    pipeline.apply([t.insert([int(1), text("[1,9)"), text("a")]), t.insert([int(2), text("[1,9)"), text("b")])]).await;
    pipeline.apply([t.update([int(2), text("[1,9)"), text("c")]), t.delete([int(2), text("[1,5)")])]).await;
    let split = t.rekey([int(1), text("[1,9)")], [int(1), text("[1,5)"), UNCHANGED]);
    pipeline.apply(split.into_iter().chain([t.insert([int(1), text("[5,9)"), text("d")])])).await;
    assert_eq!(db.rows("SELECT * FROM rates ORDER BY 1, 2").await, ["1|[1,5)|a", "1|[5,9)|d", "2|[1,9)|c"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL 18"]
async fn postgres_18_computes_a_virtual_column_itself() {
    let db = Database::new("CREATE TABLE t (id int PRIMARY KEY, v int, twice int GENERATED ALWAYS AS (v * 2) VIRTUAL)")
        .await;
    let in_snapshot = TestTable::new("t", 1, &[("id", Kind::Int32), ("v", Kind::Int32), ("twice", Kind::Int32)]);
    let streamed = TestTable::new("t", 1, &[("id", Kind::Int32), ("v", Kind::Int32)]);
    let mut pipeline = Pipeline::start(&db).await;
    pipeline.apply([in_snapshot.read([int(1), int(1), int(2)]), streamed.update([int(1), int(4)])]).await;
    assert_eq!(db.table("t").await, ["1|4|8"]);
}
