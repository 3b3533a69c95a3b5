//! Any name works for a table and for a column, whatever it means to PostgreSQL or in the sink's own SQL.

use std::collections::BTreeSet;
use std::path::Path;

use deltafan_core::{Change, Kind, Op};
use serde_json::json;

use crate::support::{Database, Pipeline, TestTable, UNCHANGED, int, text};

/// Names that the sink's SQL has without an `AS`.
const IMPLICIT: [&str; 8] = ["excluded", "new", "c0", "c1", "key_change", "deleted_at", "cells", "unnest"];

/// Adds each word that follows an `AS` in the files under a folder.
fn add_aliases(path: &Path, names: &mut BTreeSet<String>) {
    if path.is_dir() {
        return path.read_dir().unwrap().for_each(|entry| add_aliases(&entry.unwrap().path(), names));
    }
    let source = std::fs::read_to_string(path).unwrap();
    let aliases = source.split(" AS ").skip(1).filter_map(|rest| rest.split(|c| !matches!(c, 'a'..='z' | '_')).next());
    names.extend(aliases.filter(|alias| !alias.is_empty()).map(str::to_owned));
}

fn own_names() -> BTreeSet<String> {
    let mut names = IMPLICIT.map(str::to_owned).into();
    add_aliases(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &mut names);
    assert!(names.contains("stored") && names.contains("t"));
    names
}

/// Three tables that have the name as their own, and as a key's, a value's or a keyless column's.
fn tables(name: &str) -> [TestTable; 3] {
    let table = |schema: &str, key, [first, second]: [&str; 2]| {
        TestTable::new(&format!("{schema}.{name}"), key, &[(first, Kind::Int32), (second, Kind::Text)])
    };
    [
        table("as_key", 1, [name, "other_"]),
        table("as_value", 1, ["other_", name]),
        table("keyless", 0, ["other_", name]),
    ]
}

/// One batch for each kind of statement. They leave the rows `1|b` and `4|c`.
fn history(table: &TestTable) -> [Vec<Change>; 4] {
    let row = |id, value| vec![int(id), text(value)];
    let first = vec![table.insert(row(9, "z")), table.truncate()];
    let inserts = [row(1, "a"), row(2, "x"), row(3, "c")].map(|row| table.insert(row)).into();
    if table.0.key.is_empty() {
        let update = |old, new| table.change(Op::Update, Some(old), Some(new));
        let updates = vec![update(row(1, "a"), row(1, "b")), update(row(3, "c"), row(4, "c"))];
        return [first, inserts, updates, vec![table.change(Op::Delete, Some(row(2, "x")), None)]];
    }
    let updates = vec![table.update(row(1, "b")), table.update([int(3), UNCHANGED]), table.delete([int(2)])];
    [first, inserts, updates, table.rekey([int(3)], [int(4), UNCHANGED]).into()]
}

async fn assert_names_work(db: &Database, tables: &[TestTable], deletes: &str) {
    let mut pipeline = Pipeline::with(&db.url, json!({"deletes": deletes, "soft_delete_column": "gone_"})).await;
    // Few enough tables for the locks that one transaction may hold.
    for tables in tables.chunks(50) {
        let histories: Vec<_> = tables.iter().map(history).collect();
        for step in 0..4 {
            pipeline.apply(histories.iter().flat_map(|history| history[step].clone())).await;
        }
    }
    for TestTable(table) in tables {
        let (id, [first, second]) = (&table.id, [0, 1].map(|index| &table.columns[index].name));
        let live = if deletes == "soft" { "WHERE gone_ IS NULL" } else { "" };
        let sql = format!(r#"SELECT "{first}", "{second}" FROM {}."{}" {live} ORDER BY 1"#, id.schema, id.name);
        assert_eq!(db.rows(&sql).await, ["1|b", "4|c"], "{id}");
    }
}

const SCHEMAS: &str = "CREATE SCHEMA as_key; CREATE SCHEMA as_value; CREATE SCHEMA keyless";

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_keyword_works_as_a_name() {
    let db = Database::new(SCHEMAS).await;
    let keywords = db.rows("SELECT word FROM pg_get_keywords()").await;
    assert!(keywords.len() > 400);
    // Making tables is slow, so the keywords take the three roles in turn.
    let tables = keywords.iter().enumerate().map(|(index, name)| tables(name)[index % 3].clone());
    assert_names_work(&db, &Vec::from_iter(tables), "apply").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_name_in_the_sinks_own_sql_works_as_a_name() {
    let tables: Vec<_> = own_names().iter().flat_map(|name| tables(name)).collect();
    for deletes in ["apply", "soft"] {
        assert_names_work(&Database::new(SCHEMAS).await, &tables, deletes).await;
    }
}

/// MySQL allows these, and `xmin` and `xmax` are common for a bounding box.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_system_columns_name_blocks_and_names_the_column() {
    let db = Database::new("").await;
    let pipeline = Pipeline::start(&db).await;
    for name in ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"] {
        let table = TestTable::new("boxes", 1, &[("id", Kind::Int32), (name, Kind::Int32)]);
        let failure = pipeline.blocked(table.insert([int(1), int(2)])).await;
        assert!(failure.code == "name" && failure.message.contains(name), "{failure:?}");
    }
}
