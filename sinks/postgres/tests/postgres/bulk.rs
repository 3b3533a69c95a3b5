//! The quick ways of writing give the same rows as the plain one.

use deltafan_core::{Date, Kind, Timestamp, Value};
use fastrand::Rng;

use crate::support::{Database, NULL, Pipeline, TestTable, codes, decimal, int, text};

const MANY: i64 = 600;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn values_are_the_same_by_copy_in_binary_and_as_text() {
    let columns = "(id int PRIMARY KEY, s int2, n numeric, d date, at timestamp, tz timestamptz, u uuid, v text,
                    b bool, j jsonb, c char(6), m numeric(12, 3))";
    let names = ["copied", "copied_in_binary", "packed", "spelled"];
    let db = Database::new(&names.map(|name| format!("CREATE TABLE {name} {columns};")).concat()).await;
    let kinds = [
        ("id", Kind::Int32),
        ("s", Kind::Int16),
        ("n", Kind::Decimal { precision: None, scale: None }),
        ("d", Kind::Date),
        ("at", Kind::Timestamp),
        ("tz", Kind::TimestampTz),
        ("u", Kind::Uuid),
        ("v", Kind::Text),
        ("b", Kind::Bool),
        ("j", Kind::Json),
        ("c", Kind::Text),
        ("m", Kind::Decimal { precision: None, scale: None }),
    ];
    let mut rng = Rng::with_seed(1);
    let mut row = |id| {
        let mut digits =
            |most| (0..rng.usize(1..most)).map(|_| rng.choice(['0', '0', '7', '9']).unwrap()).collect::<String>();
        let number = format!("{}{}e-{}", ["", "-"][id as usize % 2], digits(14), digits(2));
        let unit = rng.choice([1, 1_000, 1_000_000]).unwrap();
        let at = Timestamp::from_unix_micros(rng.i64(-62_000_000_000_000_000..250_000_000_000_000_000) / unit * unit);
        let uuid = format!("{:08x}-0a1B-2c3D-4e5F-{:012X}", rng.u32(..), rng.u64(..1 << 48));
        let awkward = rng.choice(["", "\\N", "\\.", "a\tb", "c\r\nd\\", "\u{8}żółw"]).unwrap();
        let (small, number) = (int(rng.i16(..).into()), decimal(&number));
        let mut row =
            vec![int(id), small, number, Value::Date(at.date()), Value::Timestamp(at), Value::TimestampTz(at)];
        let json = Value::Json(serde_json::json!({ "a": [awkward, id] }).to_string().into());
        row.extend([text(&uuid), text(awkward), Value::Bool(id % 3 == 0), json, text(awkward), decimal("-0.5")]);
        row[rng.usize(1..kinds.len())] = NULL;
        row
    };
    let rows: Vec<_> = (0..MANY).map(&mut row).collect();
    // One such value makes its whole column go as text.
    let (never, ancient) =
        (Value::Timestamp(Timestamp::INFINITY), Timestamp::from_unix_micros(-70_000_000_000_000_000));
    let odd = vec![
        int(-1),
        NULL,
        decimal("NaN"),
        Value::Date(Date::INFINITY),
        never,
        Value::TimestampTz(ancient),
        text(&"a".repeat(32)),
        NULL,
        NULL,
        NULL,
        NULL,
        NULL,
    ];

    let [copied, in_binary, packed, spelled] = names.map(|name| TestTable::new(name, 1, &kinds));
    let mut pipeline = Pipeline::start(&db).await;
    pipeline.apply(rows.iter().chain([&odd]).map(|row| copied.insert(row.clone()))).await;
    pipeline.apply(rows.iter().map(|row| in_binary.insert(row.clone()))).await;
    // All were written by the COPY, under its savepoint, and not by the upsert that follows a failed one.
    let under_savepoint = "SELECT DISTINCT t.xmin <> c.xmin FROM copied_in_binary t, deltafan.checkpoints c";
    assert_eq!(db.rows(under_savepoint).await, ["t"]);
    pipeline.apply([in_binary.insert(odd.clone())]).await;
    pipeline.apply(rows.iter().map(|row| packed.update(row.clone()))).await;
    pipeline.apply([packed.update(odd.clone())]).await;
    pipeline.apply(rows.iter().chain([&odd]).map(|row| spelled.update(row.clone()))).await;
    let expected = db.table("spelled").await;
    assert_eq!(expected.len(), rows.len() + 1);
    assert_eq!(db.table("copied").await, expected);
    assert_eq!(db.table("copied_in_binary").await, expected);
    assert_eq!(db.table("packed").await, expected);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn new_rows_replace_those_that_are_stored_already() {
    let db = Database::new("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (599, 'old')").await;
    let t = TestTable::simple("t");
    Pipeline::start(&db).await.apply((0..MANY).map(|id| t.insert([int(id), text("new")]))).await;
    assert_eq!(db.table("t").await.iter().filter(|row| row.ends_with("|new")).count(), 600);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_bad_label_is_found_in_one_try_also_in_the_batches_after_the_first() {
    let db = Database::new("CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int PRIMARY KEY, v mood)").await;
    let (t, mut pipeline) = (TestTable::simple("t"), Pipeline::start(&db).await);
    let row = |id| t.insert([int(id), text(&if id % 200 == 7 { format!("odd{}", id % 400) } else { "ok".into() })]);
    for first in [0, MANY] {
        let refused: Vec<_> =
            pipeline.refusals((first..first + MANY).map(row)).await.iter().map(|(step, _)| *step).collect();
        assert_eq!(refused, [7, 207, 407]);
        assert_eq!(codes(&pipeline.deliver((first..first + MANY).map(row)).await), ["invalid_value"; 3]);
    }
    assert_eq!(db.table("t").await.len(), 1_194);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_rule_applies_however_many_rows_there_are() {
    let db = Database::new("CREATE TABLE t (v int); CREATE TABLE copies (v int)").await;
    let (t, mut pipeline) = (TestTable::new("t", 0, &[("v", Kind::Int32)]), Pipeline::start(&db).await);
    pipeline.apply([t.insert([int(-1)])]).await;
    db.run(
        "CREATE RULE r AS ON INSERT TO t DO ALSO INSERT INTO copies VALUES (new.v); ALTER TABLE t ENABLE ALWAYS RULE r",
    )
    .await;
    pipeline.apply((0..MANY).map(|v| t.insert([int(v)]))).await;
    assert_eq!(db.table("copies").await.len(), 600);
}
