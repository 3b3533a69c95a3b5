//! Replay never puts an older value over a newer one.

use deltafan_core::{Kind, Replayed, ReplicaSink, Step, code};

use crate::support::{Database, Pipeline, TestTable, UNCHANGED, codes, eventually, int, text};

const FIX: &str = "ALTER TABLE t DROP CONSTRAINT good";

async fn start() -> (Database, Pipeline, TestTable) {
    let db =
        Database::new("CREATE TABLE t (id int PRIMARY KEY, n int, v text CONSTRAINT good CHECK (v <> 'bad'))").await;
    let pipeline = Pipeline::start(&db).await;
    (db, pipeline, TestTable::new("t", 1, &[("id", Kind::Int32), ("n", Kind::Int32), ("v", Kind::Text)]))
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_letter_is_applied_once_its_cause_is_fixed_and_only_once() {
    let (db, mut pipeline, t) = start().await;
    let letter = pipeline.deliver([t.insert([int(1), int(0), text("bad")])]).await.remove(0).change;
    assert_eq!(pipeline.sink.replay(&letter).await.unwrap_err().code, "constraint");
    db.run(FIX).await;
    assert_eq!(pipeline.sink.replay(&letter).await, Ok(Replayed::Applied));
    assert_eq!(pipeline.sink.replay(&letter).await, Ok(Replayed::Superseded));
    assert_eq!(db.table("t").await, ["1|0|bad"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_later_row_delete_truncate_or_discard_supersedes_a_letter() {
    let (db, mut pipeline, t) = start().await;
    let bad = |id| t.insert([int(id), int(0), text("bad")]);
    let mut letters = pipeline.deliver([bad(1)]).await;
    pipeline.apply([t.truncate()]).await;
    letters.extend(pipeline.deliver([2, 3, 4].map(bad)).await);
    pipeline.apply([t.update([int(2), int(1), text("newer")]), t.delete([int(3)])]).await;
    pipeline.sink.discard(&letters[3].change.origin).await.unwrap();
    letters.extend(pipeline.deliver([t.insert([int(5), int(0), text("\0")]), t.delete([int(5)])]).await);

    db.run(FIX).await;
    assert_eq!(letters.len(), 5);
    for letter in letters {
        assert_eq!(pipeline.sink.replay(&letter.change).await, Ok(Replayed::Superseded), "{}", letter.change.origin);
    }
    assert_eq!(db.table("t").await, ["2|1|newer"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn partial_rows_queue_behind_a_letter_and_replay_in_order() {
    let (db, mut pipeline, t) = start().await;
    let partial = |n| t.update([int(1), int(n), UNCHANGED]);
    pipeline.apply([t.insert([int(1), int(0), text("old")])]).await;
    let mut letters = pipeline.deliver([t.update([int(1), int(1), text("bad")]), partial(2)]).await;
    letters.extend(pipeline.deliver([partial(3)]).await);
    assert_eq!(codes(&letters), ["constraint", code::BEHIND_DEAD_LETTER, code::BEHIND_DEAD_LETTER]);
    assert_eq!(db.table("t").await, ["1|0|old"]);

    db.run(FIX).await;
    assert_eq!(pipeline.sink.replay(&letters[2].change).await.unwrap_err().code, code::BEHIND_DEAD_LETTER);
    for letter in letters {
        assert_eq!(pipeline.sink.replay(&letter.change).await, Ok(Replayed::Applied));
    }
    assert_eq!(db.table("t").await, ["1|3|bad"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn replaying_a_whole_row_supersedes_only_the_earlier_letters() {
    let (db, mut pipeline, t) = start().await;
    let letters = pipeline.deliver([0, 1, 2].map(|n| t.update([int(1), int(n), text("bad")]))).await;
    db.run(FIX).await;
    for (index, replayed) in [(1, Replayed::Applied), (0, Replayed::Superseded), (2, Replayed::Applied)] {
        assert_eq!(pipeline.sink.replay(&letters[index].change).await, Ok(replayed));
    }
    assert_eq!(db.table("t").await, ["1|2|bad"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_undecoded_letter_is_superseded_by_a_truncate_of_its_own_table_only() {
    let (db, mut pipeline, t) = start().await;
    let row = t.insert([int(1), int(0), text("a")]);
    let mut batch = pipeline.batch([row, TestTable::simple("other").insert([int(1), text("b")]), t.truncate()]);
    let mut letters = Vec::new();
    for step in &mut batch.steps[..2] {
        let Step::Apply(change) = step.clone() else { unreachable!() };
        *step = Step::Dead { origin: change.origin.clone(), change: None };
        letters.push(change);
    }
    assert_eq!(pipeline.sink.replay(&letters[0]).await, Ok(Replayed::Pending));
    pipeline.submit(&batch).await.unwrap();
    assert_eq!(pipeline.sink.replay(&letters[0]).await, Ok(Replayed::Superseded));
    assert_eq!(pipeline.sink.replay(&letters[1]).await, Ok(Replayed::Applied));
    assert_eq!(db.table("other").await, ["1|b"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_replay_waits_for_a_batch_that_supersedes_it() {
    let (db, mut pipeline, t) = start().await;
    let letter = pipeline.deliver([t.insert([int(1), int(0), text("bad")])]).await.remove(0).change;
    db.run(FIX).await;
    let holder = db.session("BEGIN; LOCK TABLE t IN EXCLUSIVE MODE").await;
    let batch = pipeline.batch([t.delete([int(1)])]);
    let replay = async {
        eventually("the batch waits", async || db.has_waiting_session().await).await;
        pipeline.sink.replay(&letter).await
    };
    let release = async {
        let waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";
        eventually("the replay waits", async || !db.rows(waiting).await.is_empty()).await;
        drop(holder);
    };
    assert_eq!(tokio::join!(pipeline.sink.apply(&batch), replay, release), (Ok(()), Ok(Replayed::Superseded), ()));
    assert!(db.table("t").await.is_empty());
}
