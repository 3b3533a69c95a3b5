//! Bad rows stand alone, and their neighbours are applied.

use deltafan_core::{ApplyError, Class, Kind, ReplicaSink, Value};
use serde_json::json;

use crate::support::{Database, Pipeline, TestTable, UNCHANGED, codes, int, logged, text};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn one_call_finds_every_row_that_violates_a_check() {
    let db =
        Database::new("CREATE TABLE t (id int PRIMARY KEY, v text CONSTRAINT no_cards CHECK (v NOT LIKE '4111%'))")
            .await;
    let (mut pipeline, t) = (Pipeline::start(&db).await, TestTable::simple("t"));
    let bad = [0, 700, 701, 1_500, 2_999];
    let row = |id| t.insert([int(id as i64), text(if bad.contains(&id) { "4111-2222" } else { "fine" })]);

    let (steps, failures): (Vec<_>, Vec<_>) = pipeline.refusals((0..3_000).map(row)).await.into_iter().unzip();
    assert_eq!(steps, bad);
    assert!(db.table("t").await.is_empty());
    assert!(failures[0].message.starts_with("public.t: the row violates constraint \"no_cards\""), "{}", failures[0]);
    assert!(failures[0].detail.as_ref().unwrap().contains("4111-2222") && logged("4111-2222") == 0);

    assert_eq!(pipeline.deliver((0..3_000).map(row)).await.len(), 5);
    assert_eq!(db.rows("SELECT count(*) FROM t").await, ["2995"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn bisection_finds_every_bad_value_and_the_partial_rows_behind_one() {
    let db = Database::new("CREATE TYPE state AS ENUM ('new'); CREATE TABLE t (id int PRIMARY KEY, v state)").await;
    let (pipeline, t) = (Pipeline::start(&db).await, TestTable::simple("t"));
    let rows = (0..1_000).map(|id| t.insert([int(id), text(if id % 400 < 2 { "unknown" } else { "new" })]));
    let later = [t.update([int(0), UNCHANGED]), t.update([int(0), text("new")]), t.update([int(0), UNCHANGED])];

    let refusals = pipeline.refusals(rows.chain(later)).await;
    assert_eq!(refusals.iter().map(|(step, _)| *step).collect::<Vec<_>>(), [0, 1, 400, 401, 800, 801, 1_000]);
    assert_eq!((refusals[0].1.code, refusals[6].1.code), ("invalid_value", "behind_dead_letter"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_deferred_constraint_is_traced_to_its_row() {
    let db = Database::new(
        "ALTER DATABASE <name> OWNER TO <name>; SET ROLE <name>;
         CREATE TABLE t (id int PRIMARY KEY, v text UNIQUE DEFERRABLE INITIALLY DEFERRED)",
    )
    .await;
    let (mut pipeline, t) = (Pipeline::with(&db.role_url(), json!({})).await, TestTable::simple("t"));
    assert_eq!(codes(&pipeline.deliver([1, 2].map(|id| t.insert([int(id), text("same")]))).await), ["unique_conflict"]);
    assert_eq!(db.table("t").await, ["1|same"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_trigger_that_is_slow_on_some_rows_makes_letters_and_one_that_is_slow_on_all_an_outage() {
    let db = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, v text);
         CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           PERFORM pg_sleep(600) WHERE NEW.v = 'slow';
           RETURN NEW;
         END $$;
         CREATE TRIGGER wait BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION wait();
         ALTER TABLE t ENABLE ALWAYS TRIGGER wait",
    )
    .await;
    let (mut pipeline, t) = (Pipeline::with(&db.url, json!({"statement_timeout": "1s"})).await, TestTable::simple("t"));
    let row = |id, is_slow| t.insert([int(id), text(if is_slow { "slow" } else { "quick" })]);
    let letters = pipeline.deliver((0..20).map(|id| row(id, id < 2))).await;
    assert_eq!(codes(&letters), ["timeout"; 2]);
    assert_eq!(db.table("t").await.len(), 18);

    let all_slow = pipeline.sink.apply(&pipeline.batch((20..30).map(|id| row(id, true)))).await;
    assert!(matches!(&all_slow, Err(ApplyError::Failed(failure)) if failure.class == Class::Outage), "{all_slow:?}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_trigger_that_fails_on_one_row_makes_a_letter_however_it_fails() {
    let db = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, v text);
         CREATE FUNCTION judge() RETURNS trigger LANGUAGE plpgsql AS $$ DECLARE n int; BEGIN
           CASE NEW.v
             WHEN 'raise' THEN RAISE 'no';
             WHEN 'own code' THEN RAISE 'no' USING ERRCODE = 'U0001';
             WHEN 'check' THEN RAISE check_violation;
             WHEN 'privilege' THEN RAISE insufficient_privilege;
             WHEN 'none' THEN SELECT 1 INTO STRICT n WHERE false;
             WHEN 'many' THEN SELECT * INTO STRICT n FROM generate_series(1, 2);
             WHEN 'assert' THEN ASSERT false;
             WHEN 'fine' THEN NULL;
           END CASE;
           RETURN NEW;
         END $$;
         CREATE TRIGGER judge BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION judge();
         ALTER TABLE t ENABLE ALWAYS TRIGGER judge",
    )
    .await;
    let (mut pipeline, t) = (Pipeline::start(&db).await, TestTable::simple("t"));
    let values = ["fine", "raise", "own code", "check", "privilege", "none", "many", "assert", "no such case", "fine"];
    let letters = pipeline.deliver((0..).zip(values).map(|(id, value)| t.insert([int(id), text(value)]))).await;
    assert_eq!(codes(&letters), ["constraint"; 8]);
    assert_eq!(db.table("t").await, ["0|fine", "9|fine"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_nul_is_a_letter_naming_its_column_unless_it_is_stripped() {
    let db = Database::new("").await;
    let t = TestTable::new("t", 1, &[("id", Kind::Int32), ("note", Kind::Text), ("doc", Kind::Json)]);
    let row = |id, note, doc: &str| t.insert([int(id), text(note), Value::Json(doc.into())]);
    let changes = [row(1, "a\0b", "1"), row(2, "c", r#""d\u0000""#), row(3, "e", "3")];

    let letters = Pipeline::start(&db).await.deliver(changes.clone()).await;
    assert!(letters[0].failure.message.contains("\"note\"") && letters[1].failure.message.contains("\"doc\""));
    assert_eq!(db.table("t").await, ["3|e|3"]);
    Pipeline::with(&db.url, json!({"strip_nul": true})).await.apply(changes).await;
    assert_eq!(db.table("t").await, ["1|ab|1", "2|c|\"d\"", "3|e|3"]);
}
