//! `mode = "history"`.

use std::collections::BTreeMap;

use deltafan_core::{Change, Kind, Op, Replayed, ReplicaSink, Timestamp};
use serde_json::json;

use crate::support::{Database, Pipeline, TestTable, UNCHANGED, codes, int, text};

/// Each version as `id|v|large|from|to`, in its row's order.
const VERSIONS: &str = "SELECT id, v, large, extract(epoch FROM valid_from)::int, extract(epoch FROM valid_to)::int
                        FROM t ORDER BY id, valid_from, source_offset";

fn table() -> TestTable {
    TestTable::new("t", 1, &[("id", Kind::Int32), ("v", Kind::Int32), ("large", Kind::Text)])
}

async fn start(setup: &str) -> (Database, Pipeline) {
    let db = Database::new(setup).await;
    let pipeline = Pipeline::with(&db.url, json!({"mode": "history"})).await;
    (db, pipeline)
}

fn at(seconds: i64, mut change: Change) -> Change {
    change.source.committed_at = Timestamp::from_unix_micros(seconds * 1_000_000);
    change
}

/// A row of an incremental snapshot.
fn backfilled(seconds: i64, id: i64, v: i64, large: &str) -> Change {
    let mut row = at(seconds, table().read([int(id), int(v), text(large)]));
    row.source.position = None;
    row
}

type Version = (i64, String, i64, Option<i64>);

/// A source that makes random changes, and the versions that they should leave.
#[derive(Default)]
struct Source {
    records: Vec<Change>,
    /// By row: `v`, `large`, `valid_from` and `valid_to`.
    versions: BTreeMap<i64, Vec<Version>>,
}

impl Source {
    fn random(random: &mut fastrand::Rng) -> Self {
        let (mut source, t, mut time) = (Self::default(), table(), 1);
        for v in 0..120 {
            // Changes that share a time are of one transaction.
            time += random.i64(0..2);
            let (id, other, new) = (random.i64(0..5), random.i64(0..5), format!("large {v}"));
            let changes = match (source.close(id, time), random.u8(0..20)) {
                (None, _) => vec![(t.insert([int(id), int(v), text(&new)]), Some((id, new)))],
                (Some(_), 0) => {
                    (0..5).for_each(|id| drop(source.close(id, time)));
                    vec![(t.truncate(), None)]
                }
                (Some(_), 1..4) => vec![(t.delete([int(id)]), None)],
                (Some(old), 4..7) if other != id && source.present(other).is_none() => {
                    let [delete, insert] = t.rekey([int(id)], [int(other), int(v), UNCHANGED]);
                    vec![(delete, None), (insert, Some((other, old)))]
                }
                (Some(old), 4..13) => vec![(t.update([int(id), int(v), UNCHANGED]), Some((id, old)))],
                (Some(_), _) => vec![(t.update([int(id), int(v), text(&new)]), Some((id, new)))],
            };
            for (change, version) in changes {
                source.records.push(at(time, change));
                version
                    .into_iter()
                    .for_each(|(id, large)| source.versions.entry(id).or_default().push((v, large, time, None)));
            }
            match (random.u8(0..12), source.present(other)) {
                (0, _) => {
                    let mut resent = source.records[source.records.len().saturating_sub(random.usize(1..9))..].to_vec();
                    resent.retain(|change| change.op != Op::Snapshot);
                    source.records.extend(resent);
                }
                (1, Some((v, large, ..))) => source.records.push(backfilled(time, other, v, &large)),
                _ => {}
            }
        }
        source
    }

    fn present(&self, id: i64) -> Option<(i64, String, i64, Option<i64>)> {
        self.versions.get(&id)?.last().filter(|version| version.3.is_none()).cloned()
    }

    /// Returns the large value of the version that it closed.
    fn close(&mut self, id: i64, time: i64) -> Option<String> {
        let version = self.versions.get_mut(&id)?.last_mut().filter(|version| version.3.is_none())?;
        version.3 = Some(time);
        Some(version.1.clone())
    }

    fn expected(&self) -> Vec<String> {
        let versions =
            self.versions.iter().flat_map(|(id, versions)| versions.iter().map(move |version| (id, version)));
        let end = |to: &Option<i64>| to.map_or("-".into(), |to| to.to_string());
        versions.map(|(id, (v, large, from, to))| format!("{id}|{v}|{large}|{from}|{}", end(to))).collect()
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn random_changes_leave_each_version_once_through_resends_backfills_and_rewinds() {
    let (db, _) = start("").await;
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let source = Source::random(&mut random);
        db.run("DROP TABLE IF EXISTS t; TRUNCATE deltafan.checkpoints, deltafan.moved_rows").await;
        let (mut pipeline, mut next) = (Pipeline::with(&db.url, json!({"mode": "history"})).await, 0);
        while next < source.records.len() {
            let end = source.records.len().min(next + random.usize(1..40));
            pipeline.apply(source.records[next..end].iter().cloned()).await;
            next = if random.u8(0..4) == 0 { random.usize(end.saturating_sub(60)..end) } else { end };
            pipeline.rewind(next as i64).await;
        }
        assert_eq!(db.rows(VERSIONS).await, source.expected(), "seed {seed}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn records_that_were_skipped_go_between_the_versions_once_they_are_read() {
    let ((db, mut pipeline), t) = (start("").await, table());
    let records = [
        t.insert([int(1), int(0), text("a")]),
        t.update([int(1), int(1), UNCHANGED]),
        t.delete([int(1)]),
        t.insert([int(1), int(3), text("b")]),
        t.update([int(1), int(4), text("c")]),
    ];
    let records = Vec::from_iter((1..).zip(records).map(|(time, change)| at(time, change)));
    pipeline.apply(records[..1].to_vec()).await;
    pipeline.rewind(4).await;
    pipeline.apply(records[4..].to_vec()).await;
    pipeline.rewind(0).await;
    pipeline.apply(records).await;
    assert_eq!(db.rows(VERSIONS).await, ["1|0|a|1|2", "1|1|a|2|3", "1|3|b|4|5", "1|4|c|5|-"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_clock_that_is_behind_loses_no_change_and_a_backfill_adds_only_what_differs() {
    let ((db, mut pipeline), t) = (start("").await, table());
    pipeline.apply([at(10, t.read([int(1), int(0), text("a")])), at(9, t.update([int(1), int(1), UNCHANGED]))]).await;
    pipeline.apply([backfilled(11, 1, 1, "a")]).await;
    pipeline.apply([backfilled(12, 1, 1, "b"), backfilled(13, 1, 1, "b")]).await;
    assert_eq!(db.rows(VERSIONS).await, ["1|0|a|10|10", "1|1|a|10|12", "1|1|b|12|-"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_backfilled_row_that_was_ahead_of_the_stream_gives_way_to_its_changes() {
    let ((db, mut pipeline), t) = (start("").await, table());
    let records = [
        at(1, t.insert([int(1), int(0), text("a")])),
        backfilled(8, 1, 2, "a"),
        backfilled(9, 1, 3, "a"),
        backfilled(9, 2, 0, "b"),
        at(2, t.update([int(1), int(1), UNCHANGED])),
        at(3, t.update([int(1), int(2), UNCHANGED])),
        backfilled(9, 1, 3, "c"),
        at(4, t.delete([int(1)])),
        at(5, t.insert([int(2), int(0), text("b")])),
    ];
    for _ in 0..2 {
        pipeline.apply(records.clone()).await;
        assert_eq!(db.rows(VERSIONS).await, ["1|0|a|1|2", "1|1|a|2|3", "1|2|a|3|4", "2|0|b|5|-"]);
        pipeline.rewind(0).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_rows_changes_and_a_truncate_wait_behind_its_letter_so_that_no_version_is_lost() {
    let ((db, mut pipeline), t) = (start("").await, table());
    pipeline.apply([at(1, t.insert([int(1), int(0), text("a")]))]).await;
    db.run("ALTER TABLE t ADD CONSTRAINT good CHECK (v <> 1)").await;
    let changes = [
        t.update([int(1), int(1), text("b")]),
        t.insert([int(2), int(0), text("")]),
        t.update([int(1), int(2), text("c")]),
    ];
    let mut letters = pipeline.deliver((2..).zip(changes).map(|(time, change)| at(time, change))).await;
    letters.extend(pipeline.deliver([at(5, t.delete([int(1)]))]).await);
    assert_eq!(codes(&letters), ["constraint", "behind_dead_letter", "behind_dead_letter"]);
    let truncate = at(6, t.truncate());
    assert_eq!(pipeline.blocked(truncate.clone()).await.code, "truncate");

    db.run("ALTER TABLE t DROP CONSTRAINT good").await;
    assert_eq!(pipeline.sink.replay(&letters[1].change).await.unwrap_err().code, "behind_dead_letter");
    for letter in &letters {
        assert_eq!(pipeline.sink.replay(&letter.change).await, Ok(Replayed::Applied));
        assert_eq!(pipeline.sink.replay(&letter.change).await, Ok(Replayed::Superseded));
    }
    pipeline.apply([truncate]).await;
    assert_eq!(db.rows(VERSIONS).await, ["1|0|a|1|2", "1|1|b|2|4", "1|2|c|4|5", "2|0||3|6"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_table_without_a_key_has_a_version_for_each_of_its_equal_rows() {
    let ((db, mut pipeline), t) = (start("").await, table().with(|table| table.key.clear()));
    let row = |v| vec![int(1), int(v), text("a")];
    let update = t.change(Op::Update, Some(row(0)), Some(vec![int(1), int(1), UNCHANGED]));
    pipeline.apply([at(1, t.insert(row(0))), at(1, t.insert(row(0))), at(2, update)]).await;
    pipeline.apply([at(3, t.change(Op::Delete, Some(row(0)), None))]).await;
    assert_eq!(db.rows(VERSIONS).await, ["1|0|a|1|2", "1|0|a|1|3", "1|1|a|2|-"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_as_of_query_has_an_index_and_many_rows_are_copied() {
    let ((db, mut pipeline), t) = (start("").await, table());
    pipeline.apply((0..2_000).map(|step| at(step, t.update([int(step % 500), int(step), text("a")])))).await;
    let as_of = "FROM t WHERE id = 7 AND valid_from <= to_timestamp(600) AND (valid_to > to_timestamp(600) OR valid_to IS NULL)";
    assert_eq!(db.rows(&format!("SELECT v {as_of}")).await, ["507"]);
    let plan = db.rows(&format!("ANALYZE t; EXPLAIN SELECT v {as_of}")).await.concat();
    assert!(plan.contains("t_id_valid_from_source_offset_idx"), "{plan}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_mirrors_table_and_a_column_of_the_same_name_block_with_their_fixes() {
    let (db, pipeline) = start("CREATE TABLE t (id int PRIMARY KEY, v int, large text)").await;
    let insert = table().insert([int(1), int(0), text("a")]);
    assert!(pipeline.blocked(insert.clone()).await.to_string().contains("no history table"));
    db.run("ALTER TABLE t ADD valid_from timestamptz").await;
    assert!(pipeline.blocked(insert).await.to_string().contains("t_pkey"));

    let price =
        TestTable::new("prices", 1, &[("id", Kind::Int32), ("valid_to", Kind::Text)]).insert([int(1), text("May")]);
    assert!(pipeline.blocked(price.clone()).await.to_string().contains("history_column_prefix"));
    Pipeline::with(&db.url, json!({"mode": "history", "history_column_prefix": "row_"})).await.apply([price]).await;
    assert_eq!(db.rows("SELECT valid_to, row_valid_to FROM prices").await, ["May|-"]);
}
