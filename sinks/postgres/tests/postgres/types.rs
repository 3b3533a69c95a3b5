//! Each value reaches its column exactly, or is refused with the column's name.

use deltafan_core::{BinaryMode, Date, Kind, Op, Time, Timestamp, Value};
use serde_json::json;

use crate::support::{Database, NULL, Pipeline, TestTable, decimal, int, text};

/// The role's settings are all unlike those that the sink relies on.
const SETUP: &str = "
    CREATE EXTENSION hstore;
    CREATE TYPE state AS ENUM ('new', 'paid');
    CREATE DOMAIN cents AS numeric(5,2) CHECK (VALUE >= 0);
    CREATE DOMAIN price AS cents;
    CREATE DOMAIN codes AS varchar(2)[];
    CREATE DOMAIN public.text AS int;
    ALTER DATABASE <name> OWNER TO <name>;
    ALTER ROLE <name> SET DateStyle = 'German';
    ALTER ROLE <name> SET TimeZone = 'Asia/Kolkata';
    ALTER ROLE <name> SET IntervalStyle = sql_standard;
    ALTER ROLE <name> SET array_nulls = off;
    ALTER ROLE <name> SET extra_float_digits = -5;
    ALTER ROLE <name> SET search_path = public, pg_catalog;";

fn array(items: impl Into<Vec<Value>>) -> Value {
    Value::Array(items.into())
}

fn at(micros: i64) -> Timestamp {
    Timestamp::from_unix_micros(micros)
}

/// A table with a column for each type. The source's kinds give no reason to widen any.
async fn table(db: &Database, name: &str, key_length: usize, cases: &[(&str, &Value)]) -> TestTable {
    let names: Vec<_> = (0..cases.len()).map(|index| format!("c{index}")).collect();
    let definitions: String = names.iter().zip(cases).map(|(name, (ty, _))| format!(", {name} {ty}")).collect();
    db.run(&format!("SET ROLE <name>; CREATE TABLE {name} (id int PRIMARY KEY {definitions})")).await;
    let kind =
        |value: &Value| if matches!(value, Value::Array(_)) { Kind::Array(Box::new(Kind::Text)) } else { Kind::Text };
    let columns = names.iter().zip(cases).map(|(name, (_, value))| (name.as_str(), kind(value)));
    let columns: Vec<_> = [("id", Kind::Int32)].into_iter().chain(columns).collect();
    TestTable::new(name, key_length, &columns).with(|table| table.binary_mode = BinaryMode::Base64)
}

async fn exact_values(db: &Database) -> Vec<(&'static str, Value, &'static str)> {
    let uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    // PostgreSQL 14 reads no more hours than fit 32 bits.
    let hours = if db.is_before_15().await { "-2147483647" } else { "-2562047788" };
    vec![
        ("boolean", int(1), "t"),
        ("bigint", int(i64::MIN), "-9223372036854775808"),
        ("real", Value::Float32(-f32::MAX), "-3.4028235e+38"),
        ("real", Value::Float32(f32::INFINITY), "Infinity"),
        ("float8", Value::Float64(5e-324), "5e-324"),
        ("float8", Value::Float64(f64::NAN), "NaN"),
        ("float8", Value::Float64(-0.0), "-0"),
        ("numeric(12,2)", text("19.9"), "19.90"),
        ("numeric", Value::Float64(0.1), "0.1"),
        ("numeric(5,2)", decimal("NaN"), "NaN"),
        ("money", decimal("-1234.01"), "-$1,234.01"),
        ("price", decimal("1.5"), "1.50"),
        ("price[]", array([decimal("1.5"), NULL]), "{1.50,NULL}"),
        ("codes", array([text("ab")]), "{ab}"),
        ("text", text("tab\t \\N 'q' 😀"), "tab\t \\N 'q' 😀"),
        ("char(5)", text("ab   "), "ab   "),
        ("text[]", array([text("c\"\\d"), NULL, text("NULL"), text("")]), r#"{"c\"\\d",NULL,"NULL",""}"#),
        ("int[]", array([]), "{}"),
        ("state", text("paid"), "paid"),
        ("state[]", array([text("new")]), "{new}"),
        ("uuid", text(uuid), uuid),
        ("bytea", text("AP8="), "\\x00ff"),
        ("bytea[]", array([Value::Bytes(vec![92])]), r#"{"\\x5c"}"#),
        ("json", Value::Json("{\"b\":  1.10}".into()), "{\"b\":  1.10}"),
        ("jsonb", Value::Json("12345678901234567890.5".into()), "12345678901234567890.5"),
        ("hstore", Value::Json(r#"{"a":"\"","b c":null}"#.into()), r#""a"=>"\"", "b c"=>NULL"#),
        ("date", Value::Date(Date::from_civil(-43, 3, 15).unwrap()), "0044-03-15 BC"),
        ("date", Value::Date(Date::from_civil(12_345, 1, 2).unwrap()), "12345-01-02"),
        ("date", Value::Timestamp(at(0)), "1970-01-01"),
        ("time", Value::Time(Time(86_400_000_000_000)), "24:00:00"),
        ("timetz", text("10:00:00.5Z"), "10:00:00.5+00"),
        ("timestamp", Value::Timestamp(Timestamp::NEG_INFINITY), "-infinity"),
        ("timestamp(3)", Value::Timestamp(at(-1_000)), "1969-12-31 23:59:59.999"),
        ("timestamptz", Value::TimestampTz(at(-62_167_219_199_999_999)), "0001-01-01 00:00:00.000001+00 BC"),
        ("interval", text("P1Y2M-3DT4H5M-6.789S"), "1 year 2 mons -3 days +04:04:53.211"),
        ("interval", text(&format!("P0Y0M0DT{hours}H0M-0.000001S")), format!("{hours}:00:00.000001").leak()),
        ("interval", Value::Time(Time(-3_020_399_000_000_000)), "-838:59:59"),
        ("bit(10)", text("101"), "0000000101"),
        ("bit(1)", Value::Bool(true), "1"),
        ("varbit(8)", text("101"), "101"),
        ("inet", text("192.168.0.1/24"), "192.168.0.1/24"),
        ("daterange", text("[2024-01-02,2024-02-01)"), "[2024-01-02,2024-02-01)"),
        ("point", text("(1.5,-2.0)"), "(1.5,-2)"),
        ("xml", text("<a>1</a>"), "<a>1</a>"),
        ("tsvector", Value::Bytes(b"'cat':1".into()), "'cat':1"),
    ]
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn values_are_the_same_at_every_batch_size_and_under_any_settings() {
    let db = Database::new(SETUP).await;
    let cases = exact_values(&db).await;
    let t = table(&db, "t", 1, &cases.iter().map(|(ty, value, _)| (*ty, value)).collect::<Vec<_>>()).await;
    let row = |id| t.insert([int(id)].into_iter().chain(cases.iter().map(|case| case.1.clone())).collect::<Vec<_>>());
    let mut pipeline = Pipeline::with(&db.role_url(), json!({})).await;
    pipeline.apply([row(1)]).await;
    pipeline.apply([t.insert([vec![int(0)], vec![NULL; cases.len()]].concat()), row(2)]).await;
    pipeline.apply(t.rekey([int(2)], [vec![int(3)], vec![Value::Unchanged; cases.len()]].concat())).await;

    let rows = db.rows("SET lc_monetary = 'C'; SELECT * FROM t WHERE id > 0").await;
    assert_eq!(rows.len(), 2);
    for row in rows {
        for (cell, (ty, _, expected)) in row.split('|').skip(1).zip(&cases) {
            assert_eq!(cell, *expected, "{ty}");
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_without_a_key_is_found_by_values_of_every_type() {
    let db = Database::new(SETUP).await;
    let cases = exact_values(&db).await;
    let t = table(&db, "t", 0, &cases.iter().map(|(ty, value, _)| (*ty, value)).collect::<Vec<_>>()).await;
    let row: Vec<_> = [int(1)].into_iter().chain(cases.into_iter().map(|case| case.1)).collect();
    let mut pipeline = Pipeline::with(&db.role_url(), json!({})).await;
    pipeline.apply([t.insert(row.clone()), t.change(Op::Delete, Some(row), None)]).await;
    assert!(db.table("t").await.is_empty());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn what_would_be_rounded_cut_or_misread_is_a_letter_naming_the_column() {
    let db = Database::new(SETUP).await;
    let cases = [
        ("smallint", int(40_000)),
        ("integer", decimal("1.5")),
        ("boolean", int(2)),
        ("numeric(5,2)", decimal("1.005")),
        // PostgreSQL 14 has no negative scale.
        if db.is_before_15().await { ("numeric(5,0)", decimal("1.5")) } else { ("numeric(5,-1)", int(15)) },
        ("numeric(5,2)[]", array([decimal("1.005")])),
        ("price", decimal("1.005")),
        ("price", decimal("-1")),
        ("price[]", array([decimal("1.005")])),
        ("money", decimal("0.001")),
        ("money", decimal("99999999999999999")),
        ("real", Value::Float64(0.123_456_789_012)),
        ("real", int(16_777_217)),
        ("float8", int(9_007_199_254_740_993)),
        ("varchar(2)", text("ab ")),
        ("char(2)", text("abc")),
        ("codes", array([text("abc")])),
        ("name", text(&"n".repeat(64))),
        ("\"char\"", text("ab")),
        ("bit(2)", text("101")),
        ("time(0)", Value::Time(Time(1_000_000))),
        ("timetz(0)", text("10:00:00.5Z")),
        ("timestamp(3)", Value::Timestamp(at(1))),
        ("timestamptz(0)[]", array([Value::TimestampTz(at(1_000))])),
        ("date", Value::Timestamp(at(1_000_000))),
        ("date", Value::Date(Date(-3_000_000))),
        ("interval(2)", text("PT0.001S")),
        ("interval day", text("P1DT1H")),
        ("interval year to month", text("P1M1D")),
        ("interval hour to minute", text("PT1S")),
        ("bytea", text("not base64")),
        ("state", text("refunded")),
        ("uuid", text("nonsense")),
        ("hstore", text("a=>")),
        ("tsvector", text("'open")),
    ];
    let t = table(&db, "t", 1, &cases.iter().map(|(ty, value)| (*ty, value)).collect::<Vec<_>>()).await;
    let row = |index: usize| {
        let mut row = vec![NULL; cases.len() + 1];
        (row[0], row[index + 1]) = (int(index as i64), cases[index].1.clone());
        t.insert(row)
    };
    let letters = Pipeline::with(&db.role_url(), json!({})).await.deliver((0..cases.len()).map(row)).await;
    assert_eq!(db.rows("SELECT id FROM t").await, [""; 0]);
    for (index, letter) in letters.iter().enumerate() {
        let failure = &letter.failure;
        assert!(failure.message.starts_with(&format!("public.t: the value for column \"c{index}\"")), "{failure}");
    }
}
