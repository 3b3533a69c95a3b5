//! Types, keys and the sink's rules.

use super::super::types::catalog::{self, Edge, Type};
use super::super::types::quote;
use super::Fixture;

/// One topic for all tables spares making many.
fn one_topic(topic: &str) -> [(&'static str, &str); 4] {
    [
        ("transforms", "route"),
        ("transforms.route.type", "org.apache.kafka.connect.transforms.RegexRouter"),
        ("transforms.route.regex", ".*"),
        ("transforms.route.replacement", topic),
    ]
}

/// A table with a column of each type, holding the values that Debezium carries, or only spells in its own way.
fn every_type() -> (String, String) {
    const RESPELLED: [&str; 5] =
        ["1.500", "00101", "12:00:00.5+05:30", "[0:1]={1,2}", "{\"b\": 1,  \"a\": 1e2, \"b\":2}"];
    let is_carried =
        |edge: &&Edge| RESPELLED.contains(&edge.value) || edge.is_exact(&["precise", "adaptive", "string"]);
    let mut types = catalog::types();
    types.retain(|of| of.edges.iter().any(|edge| is_carried(&edge)));
    let columns: String = types.iter().enumerate().map(|(n, of)| format!(", c{n} {}", of.name)).collect();
    let cell =
        |of: &Type, row| of.edges.iter().filter(is_carried).nth(row).map_or("null".into(), |edge| quote(edge.value));
    let row = |row| format!("({row}, {})", types.iter().map(|of| cell(of, row)).collect::<Vec<_>>().join(", "));
    let rows: Vec<_> = (0..12).map(row).collect();
    (
        format!("create table wide (id int primary key {columns});"),
        format!("insert into wide values {};", rows.join(", ")),
    )
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn every_type_is_equal_as_the_sink_stores_it_and_can_be_repaired() {
    let (table, rows) = every_type();
    let prelude = include_str!("../../fixtures/types/prelude.sql");
    let check = async |prepared: &str, propagated: &str| {
        let fixture = Fixture::new("").await;
        fixture.source.sql(&format!("{prelude} {table} {rows}")).await;
        fixture.replica.sql(&format!("{prelude} {prepared}")).await;
        let _connector = fixture.connector(&[("column.propagate.source.type", propagated)]).await;
        fixture.deliver_until("select count(*) from wide", "12").await;
        fixture.verify(&[], 0).await;

        fixture.replica.sql("delete from wide").await;
        assert_eq!(fixture.verify(&["--repair"], 0).await.table("wide")["repaired"], 12);
        fixture.verify(&[], 0).await;
    };
    tokio::join!(check(&table, ".*"), check("", "none"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn rows_are_found_by_any_key_in_any_collation_and_without_one() {
    let fixture = Fixture::new("").await;
    let tables = |collation: &str| {
        format!(
            r#"create extension citext;
               create table pairs (a text collate "{collation}", b int, v int, primary key (a, b));
               insert into pairs select (array['a', 'B', 'é', 'Z z', '_'])[n % 5 + 1] || n % 7, n, n
               from generate_series(1, 2500) n;
               create table tokens (id uuid primary key, v int);
               insert into tokens select md5(n::text)::uuid, n from generate_series(1, 2500) n;
               create table mails (id citext primary key, v int);
               insert into mails select (array['a', 'B'])[n % 2 + 1] || n, n from generate_series(1, 2500) n;
               create table log (v int, note text);
               insert into log select n % 100, null from generate_series(1, 2500) n;
               create table "we""ird" ("k ey" text primary key); analyze"#
        )
    };
    fixture.source.sql(&tables("und-x-icu")).await;
    fixture.replica.sql(&tables("C")).await;
    let _connector = fixture.connector(&[("snapshot.mode", "no_data")]).await;
    fixture.verify(&[], 0).await;

    let plant = r#"update pairs set v = 0 where b = 2001; delete from pairs where b = 7;
                   insert into pairs values ('b', 1, 1);
                   update tokens set v = null where v = 1;
                   update mails set id = 'b1' where v = 1;
                   update log set note = '' where ctid = '(0,1)'; insert into log values (5, null), (5, null);
                   insert into "we""ird" values (e'\x1b[2J')"#;
    fixture.replica.sql(plant).await;
    fixture
        .command(&[])
        .await
        .expect_code(1)
        .expect_texts(&[r"extra (k ey)=(\u{1b}[2J)", "changed (a, b)=(B6, 2001) in v"]);
    // The sink has written none of these tables.
    let report = fixture.verify(&["--repair", "--force"], 1).await;
    assert_eq!(report.differences("pairs"), ["changed B6,2001 [v]", "extra b,1 []", "missing é0,7 []"]);
    assert_eq!(report.differences("tokens"), ["changed c4ca4238-a0b9-2382-0dcc-509a6f75849b [v]"]);
    assert_eq!(report.differences("mails"), ["extra b1 []", "missing B1 []"]);
    let log = report.table("log");
    assert_eq!([&log["missing"], &log["extra"], &log["repaired"]], [1, 3, 0], "{log}");
    fixture.verify(&["--table", "public.*s", "--table", "public.we*"], 0).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn the_sinks_names_masks_filter_and_soft_deletes_are_respected() {
    let fixture = Fixture::new(
        r#"fold_case = true
           deletes = 'soft'
           merge_tables = true
           exclude_tables = ['public.private']
           rename = { 'public.Cards' = 'vault.cards', 'public.east' = 'public.both', 'public.west' = 'public.both' }
           filter = 'table != "public.Cards" || after.Limit >= 10.5 && after.since < "2030-01-01"'
           hash_key = 'a key of sixteen bytes or more'
           columns.'public.Cards'.exclude = ['cvv']
           columns.'public.Cards'.mask = { number = 'last_four', holder = 'redact', mail = 'hash' }
           columns.'public.people'.mask = { name = 'hash' }"#,
    )
    .await;
    let tables = r#"create table "Cards" (id int primary key, number text, holder text, mail char(20), cvv int,
                                          "Limit" numeric, since timestamptz);
                    insert into "Cards"
                    select n, '411111111111123' || n, 'Ann', 'ann@example.com', 1, n * 5.5, '2020-01-01'
                    from generate_series(1, 6) n;
                    create table people (name text primary key); insert into people values ('Ann');
                    create table east (id int primary key); insert into east values (1);
                    create table west (id int primary key); insert into west values (2);
                    create table private (id int primary key); insert into private values (1)"#;
    fixture.source.sql(tables).await;
    let topic = format!("{}.all", fixture.pipeline.name);
    let _connector = fixture.connector(&one_topic(&topic)).await;
    fixture.source.sql(r#"delete from "Cards" where id = 6"#).await;
    fixture.deliver_until("select id from vault.cards where deleted_at is not null", "6").await;
    let cards = "select * from vault.cards where deleted_at is null order by id";
    let delivered = fixture.replica.text(cards).await;

    let report = fixture.verify(&[], 1).await;
    let statuses = ["Cards", "people", "east", "west"].map(|table| &report.table(table)["verdict"]);
    assert_eq!(statuses, ["equal", "not_compared", "not_compared", "not_compared"], "{report:?}");
    assert!(!report.0.to_string().contains("private") && !report.0.to_string().contains("Ann"), "{report:?}");

    let plant = "insert into vault.cards (id) values (1); delete from vault.cards where id = 2;
                 update vault.cards set deleted_at = now() where id = 3;
                 update vault.cards set number = '****', holder = 'Ann', mail = null where id = 4";
    fixture.replica.sql(plant).await;
    let report = fixture.verify(&["--repair", "--table", "public.Cards"], 0).await;
    assert_eq!(
        report.differences("Cards"),
        ["changed 4 [holder,number,mail]", "extra 1 []", "missing 2 []", "missing 3 []"]
    );
    assert_eq!(fixture.replica.text(cards).await, delivered);
    assert_eq!(
        fixture.replica.text("select id from vault.cards where deleted_at is not null order by id").await,
        "1\n6"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn times_are_compared_and_repaired_as_the_sink_rounds_them() {
    let fixture = Fixture::new("time_rounding = 'round'\nschema_changes = 'block'").await;
    fixture.replica.sql("create table visits (id int primary key, at timestamp(0))").await;
    let rows = "(1, '1999-12-31 23:59:59.5'), (2, '2026-03-01 12:00:00.499999'), (3, 'infinity'), (4, null)";
    fixture
        .source
        .sql(&format!("create table visits (id int primary key, at timestamp); insert into visits values {rows}"))
        .await;
    let _connector = fixture.connector(&[]).await;
    let (times, rounded) =
        ("select at from visits order by id", "2000-01-01 00:00:00\n2026-03-01 12:00:00\ninfinity\n");
    fixture.deliver_until(times, rounded).await;
    fixture.verify(&[], 0).await;

    fixture.replica.sql("delete from visits where id = 1").await;
    fixture.verify(&["--repair"], 0).await;
    assert_eq!(fixture.replica.text(times).await, rounded);
}
