//! Partitioned source tables, whose snapshot comes under the table's name and again under each partition's.

use std::ops::Range;

use deltafan_core::{Change, Kind};
use serde_json::json;

use crate::support::{Database, Pipeline, TestTable, int, logged, text};

fn snapshot(table: &str, ids: Range<i64>) -> Vec<Change> {
    ids.map(|id| TestTable::simple(table).read([int(id), text("old")])).collect()
}

fn update(table: &str, id: i64) -> Change {
    TestTable::simple(table).update([int(id), text("new")])
}

/// `pay` has the partitions `north` and `pay_s`, which has `pay_s_1` and `pay_s_2`.
fn snapshots() -> [Vec<Change>; 5] {
    [("pay", 1..5), ("north", 1..3), ("pay_s", 3..5), ("pay_s_1", 3..4), ("pay_s_2", 4..5)]
        .map(|(table, ids)| snapshot(table, ids))
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_partitions_copies_go_in_whatever_order_the_topics_are_read() {
    for first in 0..5 {
        let (db, mut topics) = (Database::new("").await, snapshots());
        topics[0].push(update("pay", 1));
        topics.rotate_left(first);
        for topic in topics {
            let mut restarted = Pipeline::start(&db).await;
            for change in topic {
                restarted.apply([change]).await;
            }
        }
        assert_eq!(db.tables().await, ["pay"], "from topic {first}");
        assert_eq!(db.table("pay").await, ["1|new", "2|old", "3|old", "4|old"]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn publishing_via_root_drops_copies_at_once_and_only_empties_the_operators_tables() {
    let db = Database::new("CREATE TABLE pay_2 (id int PRIMARY KEY, v text)").await;
    let mut pipeline = Pipeline::start(&db).await;
    pipeline.sink = pipeline.sink.with_publishing_via_root(true);
    pipeline.apply([snapshot("pay", 1..4), snapshot("pay_1", 1..3), snapshot("pay_2", 3..4)].concat()).await;
    pipeline.apply([snapshot("pay_1", 4..5), snapshot("pay", 4..5)].concat()).await;
    assert_eq!(db.tables().await, ["pay", "pay_2"]);
    assert_eq!((db.table("pay").await.len(), db.table("pay_2").await.len()), (4, 0));

    let detached = pipeline.blocked_batch([update("pay_1", 1)]).await;
    assert!(detached.message.contains("detached"), "{detached}");
    db.run(detached.fix.unwrap().rsplit_once("run: ").unwrap().1.split_inclusive(';').next().unwrap()).await;
    pipeline.apply([update("pay_1", 1)]).await;
    assert_eq!(db.table("pay_1").await, ["1|new"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_change_under_a_partitions_name_blocks_whichever_process_reads_it() {
    let db = Database::new("").await;
    let (mut one, mut other) = (Pipeline::start(&db).await, Pipeline::on_partition(&db.url, json!({}), 1).await);
    let [root, partitions @ ..] = snapshots();
    tokio::join!(one.apply(root), other.apply(partitions.concat()));
    for change in [update("north", 1), update("pay_s_2", 4), TestTable::simple("pay_later").insert([int(9), text("a")])]
    {
        let failure = other.blocked_batch([change]).await;
        assert_eq!(failure.code, "partitioned_table");
        assert!(failure.message.starts_with("public.pay ") && failure.message.contains("publish.via.partition.root"));
    }
    db.run_fix(&other.blocked_batch([update("north", 1)]).await).await;
    other.apply([update("north", 1)]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_root_that_is_read_after_its_only_partitions_changes_blocks() {
    let db = Database::new("").await;
    let mut pipeline = Pipeline::start(&db).await;
    pipeline.apply([snapshot("pay_2026", 1..3), vec![update("pay_2026", 1)]].concat()).await;
    assert_eq!(pipeline.blocked_batch(snapshot("pay", 1..3)).await.code, "partitioned_table");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_stale_root_is_noticed_without_a_counted_snapshot() {
    let db = Database::new("").await;
    let mut pipeline = Pipeline::start(&db).await;
    pipeline.apply([snapshot("pay", 1..3), snapshot("pay_1", 1..2), snapshot("pay_2", 2..3)].concat()).await;
    db.run("DELETE FROM deltafan.source_states").await;
    let mut pipeline = Pipeline::start(&db).await;
    let failure = pipeline.blocked(update("pay_2", 2)).await;
    assert_eq!(failure.code, "partitioned_table");
    db.run_fix(&failure).await;
    pipeline.apply([update("pay_2", 2)]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn equal_rows_tell_of_a_stale_root_only_if_they_may_be_a_flattened_snapshot() {
    let row = || [int(1), text("old")];
    let db = Database::new("").await;
    let mut pipeline = Pipeline::start(&db).await;
    for table in ["pay", "pay_1"] {
        pipeline.apply([TestTable::simple(table).insert(row())]).await;
    }
    pipeline.apply([update("pay_1", 1)]).await;
    assert_eq!(db.table("pay_1").await, ["1|new"]);

    // Without `__op`, a snapshot's rows pass for updates.
    let db = Database::new("").await;
    let mut pipeline = Pipeline::start(&db).await;
    pipeline.apply(["pay", "pay_1"].map(|table| TestTable::simple(table).update(row()))).await;
    assert_eq!(pipeline.blocked(update("pay_1", 1)).await.code, "partitioned_table");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn shards_archives_and_backups_are_left_alone() {
    let tables = [("sale", 1..5), ("sale_2", 5..7), ("sale_2019", 1..3), ("sale_backup", 1..5)];
    for first in 0..tables.len() {
        let db = Database::new("").await;
        let mut pipeline = Pipeline::start(&db).await;
        pipeline.apply(tables.iter().flat_map(|(table, ids)| snapshot(table, ids.clone()))).await;
        for (table, ids) in tables.iter().cycle().skip(first).take(tables.len()) {
            pipeline.apply([update(table, ids.start)]).await;
        }
        for (table, ids) in &tables {
            assert_eq!(db.table(table).await.len(), ids.clone().count(), "{table}");
        }
    }
    assert_eq!(logged("public.sale"), 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_that_add_up_by_chance_are_kept() {
    let read = |schema: &str, table, id| {
        TestTable::simple(table).with(|table| table.id.schema = schema.into()).read([int(id), text("old")])
    };
    let of_tenants = vec![read("a", "flags", 1), read("b", "flags", 2)];
    let without_lsn = [read("public", "eu", 1), read("public", "us", 2)].map(|mut change| {
        change.source.position = None;
        change
    });
    let twin = snapshot("flags_published", 1..3);
    for others in [of_tenants, without_lsn.to_vec(), twin] {
        let db = Database::new("").await;
        let mut pipeline = Pipeline::start(&db).await;
        pipeline.sink = pipeline.sink.with_publishing_via_root(true);
        let mut root = snapshot("flags", 1..3);
        root.iter_mut().for_each(|change| change.source.position = others[0].source.position.clone());
        pipeline.apply([root, others, vec![update("flags", 1)]].concat()).await;
        assert_eq!(db.rows("SELECT count(partition_of) FROM deltafan.source_states").await, ["0"]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_only_filled_partition_goes_if_it_is_numbered() {
    let db = Database::new("").await;
    let mut pipeline = Pipeline::start(&db).await;
    pipeline.sink = pipeline.sink.with_publishing_via_root(true);
    pipeline.apply([snapshot("pay", 1..3), snapshot("pay_2026", 1..3), vec![update("pay", 1)]].concat()).await;
    assert_eq!(db.tables().await, ["pay"]);

    let mut incremental = snapshot("pay_2026", 3..4);
    incremental[0].source.position = None;
    assert_eq!(pipeline.blocked_batch(incremental).await.code, "partitioned_table");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_insert_into_a_partition_of_a_stale_root_blocks() {
    let insert = |table| TestTable::simple(table).insert([int(9), text("a")]);
    let db = Database::new("").await;
    let mut pipeline = Pipeline::start(&db).await;
    pipeline.apply(snapshot("pay", 1..3)).await;
    assert_eq!(pipeline.blocked_batch([insert("pay_2027")]).await.code, "partitioned_table");

    pipeline.apply([snapshot("pay_1", 1..2), snapshot("pay_2", 2..3)].concat()).await;
    db.run("DELETE FROM deltafan.source_states").await;
    assert_eq!(Pipeline::start(&db).await.blocked(insert("pay_2")).await.code, "partitioned_table");
}

const PARTITIONED: &str = "
    CREATE TABLE pay (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
    CREATE TABLE pay_1 PARTITION OF pay FOR VALUES FROM (1) TO (3);
    CREATE TABLE pay_2 PARTITION OF pay FOR VALUES FROM (3) TO (9);";

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn in_a_partitioned_replica_a_late_snapshot_undoes_no_change() {
    let changes = |table| vec![update(table, 1), TestTable::simple(table).delete([int(2)])];
    let (root, one, two) = (snapshot("pay", 1..4), snapshot("pay_1", 1..3), snapshot("pay_2", 3..4));
    let via_root = [root.clone(), changes("pay"), one.clone(), two.clone()];
    let via_partitions = [one, changes("pay_1"), root, two];
    for topics in [via_root, via_partitions] {
        for batches in [vec![topics.concat()], topics.to_vec()] {
            let db = Database::new(PARTITIONED).await;
            let mut pipeline = Pipeline::start(&db).await;
            for batch in batches {
                pipeline.apply(batch).await;
            }
            assert_eq!(db.table("pay").await, ["1|new", "3|old"]);
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_partitioned_replica_without_a_key_takes_no_row_twice() {
    let db = Database::new(&PARTITIONED.replace(" PRIMARY KEY", "")).await;
    let row = |table| TestTable::new(table, 0, &[("id", Kind::Int32), ("v", Kind::Text)]).read([int(1), text("a")]);
    let mut pipeline = Pipeline::start(&db).await;
    pipeline.apply([row("pay")]).await;
    assert_eq!(pipeline.blocked_batch([row("pay_1")]).await.code, "partitioned_table");
    assert_eq!(db.table("pay").await, ["1|a"]);
}
