//! A batch's writes share statements where their order cannot matter. A row's `cmin` tells which statement wrote it.

use deltafan_core::Kind;

use crate::support::{Database, Pipeline, TestTable, int, text};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_changes_of_many_tables_take_one_statement() {
    let db = Database::new("").await;
    let mut pipeline = Pipeline::start(&db).await;
    // A name may look like a parameter, or like one of the statement's own.
    let names = Vec::from_iter((0..120).map(|number| format!("t${number}")).chain(["w0".into(), "s".into()]));
    let tables = Vec::from_iter(names.iter().map(|name| TestTable::simple(name)));
    pipeline.apply(tables.iter().flat_map(|table| [1, 2].map(|id| table.insert([int(id), text("old")])))).await;

    let changes = |(table, name): (&TestTable, &String)| {
        [table.delete([int(1)]), table.update([int(2), text(name)]), table.insert([int(3), text(name)])]
    };
    pipeline.apply(tables.iter().zip(&names).flat_map(changes)).await;
    let all = Vec::from_iter(names.iter().map(|name| format!("SELECT '{name}' AS name, *, cmin FROM \"{name}\"")));
    let summary = "SELECT count(*), min(id), bool_and(v = name), count(DISTINCT cmin::text)";
    assert_eq!(db.rows(&format!("{summary} FROM ({}) AS rows", all.join(" UNION ALL "))).await, ["244|2|t|1"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_delete_comes_before_the_write_that_takes_its_key_or_its_unique_value() {
    let db = Database::new(
        "CREATE TABLE emails (id int PRIMARY KEY, v text UNIQUE);
         CREATE TABLE notes (id int PRIMARY KEY, v text, own text);
         INSERT INTO emails VALUES (1, 'a'), (2, 'b'); INSERT INTO notes VALUES (1, 'a', 'of the old row')",
    )
    .await;
    let (mut pipeline, [emails, notes]) = (Pipeline::start(&db).await, ["emails", "notes"].map(TestTable::simple));
    let (taken, again) = (emails.update([int(2), text("a")]), notes.insert([int(1), text("b")]));
    pipeline.apply([emails.delete([int(1)]), taken, notes.delete([int(1)]), again]).await;
    assert_eq!([db.table("emails").await, db.table("notes").await], [["2|a"], ["1|b|-"]]);
    // After a failure, each table would have been written by itself.
    assert_eq!(db.rows("SELECT emails.cmin = notes.cmin FROM emails, notes").await, ["t"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_trigger_sees_the_writes_before_it_and_none_after() {
    let db = Database::new(
        "CREATE TABLE a (id int PRIMARY KEY, v text); CREATE TABLE b (LIKE a INCLUDING ALL);
         CREATE TABLE c (LIKE a INCLUDING ALL)",
    )
    .await;
    let (mut pipeline, tables) = (Pipeline::start(&db).await, ["a", "b", "c"].map(TestTable::simple));
    pipeline.apply(tables.iter().map(|table| table.insert([int(1), text("")]))).await;
    db.run(
        "CREATE FUNCTION count_rows() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            NEW.v = concat((SELECT count(*) FROM public.a), (SELECT count(*) FROM public.c)); RETURN NEW;
         END $$;
         CREATE TRIGGER counts BEFORE INSERT ON b FOR EACH ROW EXECUTE FUNCTION count_rows();
         ALTER TABLE b ENABLE ALWAYS TRIGGER counts",
    )
    .await;
    pipeline.apply(tables.iter().map(|table| table.insert([int(2), text("")]))).await;
    assert_eq!(db.rows("SELECT v FROM b WHERE id = 2").await, ["21"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_delete_comes_before_the_insert_of_a_key_that_is_equal_only_in_the_replica() {
    let [upper, lower] = ["A", "a"].map(|digit| text(&format!("{}-0000-0000-0000-000000000000", digit.repeat(8))));
    for kind in [Kind::Text, Kind::Uuid] {
        let db = Database::new("CREATE TABLE links (id uuid PRIMARY KEY)").await;
        let (mut pipeline, links) = (Pipeline::start(&db).await, TestTable::new("links", 1, &[("id", kind)]));
        pipeline.apply([links.insert([upper.clone()])]).await;
        pipeline.apply([links.delete([upper.clone()]), links.insert([lower.clone()])]).await;
        assert_eq!(db.table("links").await, ["aaaaaaaa-0000-0000-0000-000000000000"]);
    }
}
