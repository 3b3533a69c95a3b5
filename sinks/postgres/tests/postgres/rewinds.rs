//! What notes and key changes come to after a rewind.

use deltafan_core::{Note, Offset, Replayed, ReplicaSink};

use crate::support::{Database, Pipeline, TestTable, UNCHANGED, codes, int, text};

const FIX: &str = "ALTER TABLE t DROP CONSTRAINT good";

async fn start() -> (Database, Pipeline, TestTable) {
    let db = Database::new("CREATE TABLE t (id int PRIMARY KEY, v text CONSTRAINT good CHECK (v <> 'bad'))").await;
    let pipeline = Pipeline::start(&db).await;
    (db, pipeline, TestTable::simple("t"))
}

async fn notes(pipeline: &Pipeline) -> Vec<Note> {
    pipeline.sink.notes().await.unwrap().into_values().collect()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_skip_puts_a_note_in_doubt_until_all_that_was_skipped_has_been_seen() {
    let (db, mut pipeline, t) = start().await;
    let letter = pipeline.deliver([t.insert([int(1), text("bad")])]).await.remove(0).change;
    db.run(FIX).await;
    pipeline.rewind(1).await;
    assert_eq!(notes(&pipeline).await, [Note::Sound]);
    pipeline.rewind(5).await;
    for (seen_until, replayed) in [(4, Replayed::Doubtful), (5, Replayed::Applied)] {
        pipeline.sink.confirm_note(&letter.origin, Offset(seen_until)).await.unwrap();
        assert_eq!(pipeline.sink.replay(&letter).await, Ok(replayed));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_note_ahead_outlasts_earlier_records_and_goes_when_its_own_is_read() {
    let (db, mut pipeline, t) = start().await;
    let earlier = [t.truncate(), t.insert([int(1), text("old")]), t.update([int(1), UNCHANGED])];
    let bad = [1, 2, 3].map(|id| t.update([int(id), text("bad")]));
    pipeline.apply(earlier.clone()).await;
    pipeline.deliver(bad.clone()).await;
    pipeline.rewind(0).await;
    pipeline.apply(earlier).await;
    assert_eq!(notes(&pipeline).await, [Note::Ahead; 3]);

    pipeline.deliver([bad[0].clone()]).await;
    db.run(FIX).await;
    let mut batch = pipeline.batch(bad[1..].to_vec());
    batch.steps.pop();
    pipeline.submit(&batch).await.unwrap();
    assert_eq!(notes(&pipeline).await, [Note::Sound, Note::Doubtful]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_key_change_read_again_never_takes_the_values_of_its_old_keys_next_row() {
    let (db, mut pipeline, t) = start().await;
    let [delete, insert] = t.rekey([int(1)], [int(2), UNCHANGED]);
    let repeated = [delete, insert, t.insert([int(1), text("successor")])];
    pipeline.apply([t.insert([int(1), text("moved")])]).await;
    pipeline.apply(repeated.clone()).await;
    for (forget, letters) in [
        ("UPDATE deltafan.moved_rows SET kept_at = now() - interval '8 days'", vec![]),
        ("DELETE FROM deltafan.moved_rows", vec!["missing_delete"]),
    ] {
        db.run(forget).await;
        pipeline.rewind(1).await;
        assert_eq!(codes(&pipeline.deliver(repeated.clone()).await), letters);
        assert_eq!(db.table("t").await, ["1|successor", "2|moved"]);
    }
}
