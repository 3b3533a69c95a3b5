//! Tables that are created, altered by the sink, and altered by hand.

use deltafan_core::{Class, Date, Kind, SourceType, Timestamp, Value};
use serde_json::json;

use crate::support::{Database, NULL, Pipeline, TestTable, codes, decimal, eventually, int, logged, text};

fn numeric(precision: u32, scale: i32) -> Kind {
    Kind::Decimal { precision: Some(precision), scale: Some(scale) }
}

fn narrow() -> TestTable {
    TestTable::new("sales.t", 1, &[("id", Kind::Int32), ("n", Kind::Int32), ("rate", numeric(5, 2))])
        .with(|table| table.columns[1].nullable = false)
}

fn wide() -> TestTable {
    TestTable::new(
        "sales.t",
        1,
        &[("id", Kind::Int32), ("n", Kind::Int64), ("rate", numeric(12, 4)), ("v", Kind::Text)],
    )
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn old_and_new_shapes_interleave_and_nothing_narrows() {
    let (db, old, new) = (Database::new("").await, narrow(), wide());
    let mut pipeline = Pipeline::start(&db).await;
    pipeline.apply([old.insert([int(1), int(1), decimal("1.25")])]).await;
    assert_eq!(db.columns("sales.t").await, ["id integer!", "n integer!", "rate numeric(5,2)"]);
    pipeline
        .apply([
            old.insert([int(2), int(2), NULL]),
            new.update([int(2), int(9_000_000_000), decimal("12345.6789"), text("b")]),
            old.insert([int(3), int(3), NULL]),
            new.insert([int(4), NULL, NULL, NULL]),
        ])
        .await;
    assert_eq!(db.columns("sales.t").await, ["id integer!", "n bigint", "rate numeric(12,4)", "v text"]);
    assert_eq!(db.table("sales.t").await, ["1|1|1.2500|-", "2|9000000000|12345.6789|b", "3|3|-|-", "4|-|-|-"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn propagated_source_types_are_created_and_widened() {
    let db = Database::new("CREATE SCHEMA extras; CREATE EXTENSION citext SCHEMA extras").await;
    let typed = |length| {
        TestTable::new("t", 1, &[("id", Kind::Int32), ("v", Kind::Text), ("mail", Kind::Text)]).with(|table| {
            table.columns[1].source_type =
                Some(SourceType { name: "VARCHAR".into(), length: Some(length), scale: None });
            table.columns[2].source_type = Some(SourceType { name: "CITEXT".into(), length: None, scale: None });
        })
    };
    Pipeline::start(&db).await.apply([5, 9, 5].map(|length| typed(length).insert([int(1), text("a"), NULL]))).await;
    assert_eq!(db.columns("t").await, ["id integer!", "v character varying(9)", "mail extras.citext"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn block_changes_nothing_and_gives_statements_that_work() {
    let db = Database::new("").await;
    let mut pipeline = Pipeline::with(&db.url, json!({"schema_changes": "block"})).await;
    let wider = narrow().with(|table| table.columns[1].kind = Kind::Int64);
    for change in [
        narrow().insert([int(1), int(1), NULL]),
        wider.insert([int(2), int(9_000_000_000), NULL]),
        wide().insert([int(3), NULL, decimal("0.0001"), text("c")]),
    ] {
        let failure = pipeline.blocked(change.clone()).await;
        assert_eq!(pipeline.blocked(change.clone()).await, failure);
        db.run(failure.fix.unwrap().split_once("run: ").unwrap().1).await;
        pipeline.apply([change]).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_steps_before_a_blocked_one_are_not_refused() {
    let db = Database::new("CREATE SCHEMA sales; CREATE TABLE sales.t (id int PRIMARY KEY, n int, rate numeric)").await;
    let pipeline = Pipeline::with(&db.url, json!({"schema_changes": "block"})).await;
    let changes = [narrow().insert([int(1), int(1), NULL]), wide().insert([int(2), NULL, NULL, NULL])];
    let (step, failure) = pipeline.refusals(changes).await.remove(0);
    assert_eq!((step, failure.class), (1, Class::Blocked));
    assert!(failure.message.contains("sales.t has no column \"v\""), "{failure}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_renamed_column_keeps_its_data_and_is_warned_of_once() {
    let db =
        Database::new("CREATE TABLE renamed (id int PRIMARY KEY, v text NOT NULL, own int NOT NULL DEFAULT 5)").await;
    db.run("INSERT INTO renamed VALUES (1, 'kept', 6)").await;
    let t = TestTable::new("renamed", 1, &[("id", Kind::Int32), ("w", Kind::Text)])
        .with(|table| table.columns[1].has_default = true);
    let mut pipeline = Pipeline::start(&db).await;
    for id in [1, 2] {
        pipeline.apply([t.update([int(id), text("new")])]).await;
        db.run("CREATE INDEX ON renamed (w)").await;
    }
    assert_eq!(db.table("renamed").await, ["1|kept|6|new", "2|-|5|new"]);
    assert_eq!(logged("public.renamed has the column \"v\""), 1);
    assert_eq!(logged("public.renamed got the column \"w\""), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_table_altered_by_hand_is_noticed() {
    let db = Database::new("CREATE TABLE t (id int PRIMARY KEY, v numeric(9,4))").await;
    let (mut pipeline, t) = (Pipeline::start(&db).await, TestTable::simple("t"));
    let row = |id| t.insert([int(id), text("1.2345")]);
    pipeline.apply([row(1)]).await;
    db.run("ALTER TABLE t ALTER v TYPE numeric(9,2)").await;
    assert_eq!(codes(&pipeline.deliver([row(2)]).await), ["invalid_value"]);
    for by_hand in ["ALTER TABLE t ALTER v TYPE numeric", "ALTER TABLE t DROP v", "DROP TABLE t"] {
        db.run(by_hand).await;
        pipeline.apply([row(3)]).await;
        assert_eq!(db.rows("SELECT v FROM t WHERE id = 3").await, ["1.2345"], "{by_hand}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn workers_do_not_race_on_creating_and_altering() {
    let db = Database::new("").await;
    let work = async |number: i32| {
        let mut pipeline = Pipeline::on_partition(&db.url, json!({}), number).await;
        let own = TestTable::simple(&format!("sales.own_{number}")).insert([int(1), NULL]);
        let id = int(number.into());
        pipeline
            .apply([own, narrow().insert([id.clone(), int(1), NULL]), wide().update([id, NULL, NULL, text("a")])])
            .await;
    };
    tokio::join!(work(0), work(1), work(2));
    assert_eq!(db.table("sales.t").await, ["0|-|-|a", "1|-|-|a", "2|-|-|a"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_alteration_gives_way_to_a_long_reader() {
    let db = Database::new("CREATE TABLE t (id int PRIMARY KEY)").await;
    let (mut pipeline, t) = (Pipeline::with(&db.url, json!({"lock_timeout": "10m"})).await, TestTable::simple("t"));
    let reader = db.session("BEGIN; SELECT FROM t").await;
    assert_eq!(pipeline.outage(t.insert([int(1), text("a")])).await.code, "contention");
    drop(reader);
    let locks = "SELECT 1 FROM pg_locks JOIN pg_database ON oid = database
        WHERE datname = current_database() AND relation = 't'::regclass";
    eventually("the reader is gone", async || db.rows(locks).await.is_empty()).await;
    pipeline.apply([t.insert([int(1), text("a")])]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn char_widens_and_its_values_lose_their_padding_as_at_the_source() {
    let typed = |name: &str, length| {
        TestTable::simple("t")
            .with(|table| table.columns[1].source_type = Some(SourceType { name: name.into(), length, scale: None }))
    };
    let old = typed("BPCHAR", Some(3));
    for new in [typed("VARCHAR", Some(3)), typed("TEXT", None)] {
        let db = Database::new("").await;
        let mut pipeline = Pipeline::start(&db).await;
        pipeline.apply([old.insert([int(1), text("a  ")])]).await;
        let mut blocking = Pipeline::on_partition(&db.url, json!({"schema_changes": "block"}), 1).await;
        assert_eq!(blocking.blocked(new.insert([int(3), text("c")])).await.code, "schema");
        blocking.apply([old.insert([int(1), text("a  ")])]).await;
        pipeline.apply([old.insert([int(2), text("b  ")]), new.insert([int(3), text("c ")])]).await;
        assert_eq!(db.table("t").await, ["1|a", "2|b", "3|c "]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_date_widens_to_a_timestamp() {
    let typed = |kind| TestTable::new("t", 1, &[("id", Kind::Int32), ("at", kind)]);
    let at = Timestamp::from_unix_micros(1_000_000);
    for (kind, value) in [(Kind::Timestamp, Value::Timestamp(at)), (Kind::TimestampTz, Value::TimestampTz(at))] {
        let (db, old) = (Database::new("").await, typed(Kind::Date));
        let mut pipeline = Pipeline::start(&db).await;
        pipeline.apply([old.insert([int(1), Value::Date(Date(1))])]).await;
        pipeline.apply([typed(kind).insert([int(2), value]), old.insert([int(3), Value::Date(Date(2))])]).await;
        assert_eq!(db.rows("SELECT extract(epoch FROM at)::int FROM t ORDER BY id").await, ["86400", "1", "172800"]);
    }
}
