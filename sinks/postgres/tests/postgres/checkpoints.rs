//! Claims, compare-and-set, rewinds and migrations.

use std::collections::BTreeMap;

use deltafan_core::{ApplyError, Checkpoint, Kind, Note, Offset, Partition, Replayed, ReplicaSink, Rewind, Sink};
use serde_json::json;

use crate::support::{Database, Pipeline, TestTable, int, sink, text};

fn at(offset: i64) -> Checkpoint {
    Checkpoint { offset: Offset(offset), state: format!("state at {offset}") }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_worker_that_lost_its_claim_cannot_commit() {
    let (db, t) = (Database::new("").await, TestTable::simple("t"));
    let mut old = Pipeline::start(&db).await;
    old.apply([t.insert([int(1), text("old")])]).await;
    let mut new = Pipeline::start(&db).await;
    assert_eq!(new.claim.checkpoint, at(1));

    assert_eq!(old.submit(&old.batch([t.insert([int(2), text("old")])])).await, Err(ApplyError::Stale));
    new.apply([t.insert([int(3), text("new")])]).await;
    assert_eq!(db.table("t").await, ["1|old", "3|new"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn seeding_fills_gaps_and_disturbs_no_claim() {
    let db = Database::new("").await;
    let mut pipeline = Pipeline::start(&db).await;
    let (claimed, fresh) = (pipeline.partition.clone(), Partition::new("changes", 1));
    pipeline.sink.seed(&BTreeMap::from([(claimed.clone(), at(7)), (fresh.clone(), at(9))])).await.unwrap();
    pipeline.apply([]).await;
    assert_eq!(pipeline.sink.checkpoints().await.unwrap(), BTreeMap::from([(claimed, at(0)), (fresh, at(9))]));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_rewind_ends_claims_empties_tables_and_marks_the_notes_ahead() {
    let db = Database::new("CREATE TABLE t (id int PRIMARY KEY, v varchar(1))").await;
    let (t, log) = (TestTable::simple("t"), TestTable::new("log", 0, &[("n", Kind::Int32)]));
    let mut pipeline = Pipeline::start(&db).await;
    let too_long = |id| t.insert([int(id), text("long")]);
    let letters = pipeline.deliver([too_long(1), log.insert([int(1)]), too_long(2)]).await;

    let rewind =
        Rewind { to: BTreeMap::from([(pipeline.partition.clone(), at(1))]), empty: vec![log.0], is_remade: false };
    pipeline.sink.rewind(&rewind).await.unwrap();
    assert_eq!(pipeline.submit(&pipeline.batch([])).await, Err(ApplyError::Stale));
    assert_eq!(pipeline.sink.checkpoints().await.unwrap(), rewind.to);
    assert!(db.table("log").await.is_empty());
    assert_eq!(pipeline.sink.notes().await.unwrap().into_values().collect::<Vec<_>>(), [Note::Sound, Note::Ahead]);
    assert_eq!(pipeline.sink.replay(&letters[1].change).await, Ok(Replayed::Pending));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn migrations_run_once_and_leave_the_users_own_alone() {
    let db =
        Database::new("CREATE TABLE _sqlx_migrations (version int); INSERT INTO _sqlx_migrations VALUES (7)").await;
    let (first, second) = (sink(&db.url, json!({})), sink(&db.url, json!({})));
    assert!(first.checkpoints().await.unwrap().is_empty());
    assert_eq!(tokio::join!(first.prepare(), second.prepare()), (Ok(()), Ok(())));
    assert_eq!(db.rows("SELECT version FROM deltafan.migrations ORDER BY 1").await, ["1", "2", "3"]);
    assert_eq!(db.table("_sqlx_migrations").await, ["7"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_newer_stored_version_blocks() {
    let db = Database::new("").await;
    let pipeline = Pipeline::start(&db).await;
    db.run("INSERT INTO deltafan.migrations VALUES (999)").await;
    assert_eq!(pipeline.sink.prepare().await.unwrap_err().code, "newer_version");
    assert_eq!(pipeline.sink.checkpoints().await.unwrap_err().code, "newer_version");
}
