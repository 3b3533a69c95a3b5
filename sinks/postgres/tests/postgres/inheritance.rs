//! A table that inherits from a target is a target of its own.

use deltafan_core::{Kind, Op};
use serde_json::json;

use crate::support::{Database, Pipeline, TestTable, UNCHANGED, codes, int, text};

const TABLES: &str = "CREATE TABLE t (id int PRIMARY KEY, v text, w text); CREATE TABLE child () INHERITS (t);
                      INSERT INTO child SELECT id, 'v', 'child' FROM generate_series(1, 3) AS id";

fn parent(key_length: usize) -> TestTable {
    TestTable::new("t", key_length, &[("id", Kind::Int32), ("v", Kind::Text), ("w", Kind::Text)])
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_parents_changes_leave_its_children_alone() {
    for (deletes, untouched) in [("apply", "true"), ("soft", "deleted_at IS NULL")] {
        let (db, t) = (Database::new(TABLES).await, parent(1));
        let mut pipeline = Pipeline::with(&db.url, json!({"deletes": deletes})).await;
        pipeline.apply([1, 2].map(|id| t.insert([int(id), text("v"), text("parent")]))).await;
        pipeline.apply([t.update([int(1), text("new"), UNCHANGED]), t.delete([int(2)])]).await;
        pipeline.apply(t.rekey([int(1)], [int(9), text("new"), UNCHANGED])).await;
        assert_eq!(db.rows(&format!("SELECT id, v, w FROM ONLY t WHERE {untouched}")).await, ["9|new|parent"]);
        assert_eq!(codes(&pipeline.deliver([t.update([int(3), text("new"), UNCHANGED])]).await), ["missing_row"]);
        pipeline.apply([t.truncate()]).await;
        let left = db.rows(&format!("SELECT id, v, w FROM t WHERE {untouched} ORDER BY 1")).await;
        assert_eq!(left, ["1|v|child", "2|v|child", "3|v|child"]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn without_a_key_a_childs_row_is_no_match() {
    let (db, t) = (Database::new(TABLES).await, parent(0));
    let row = |v| Some(vec![int(1), text(v), text("child")]);
    let changes = [t.change(Op::Update, row("v"), row("new")), t.change(Op::Delete, row("v"), None)];
    assert_eq!(codes(&Pipeline::start(&db).await.deliver(changes).await), ["no_matching_row"; 2]);
}
