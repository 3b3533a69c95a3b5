//! Large values that an update leaves out, in each form that their placeholder takes.

use serde_json::{Value, json};

use super::modes::Modes;
use super::{database, quote};
use crate::support::connector::Connector;
use crate::support::receiver::Receiver;
use crate::support::{eventually, kafka};

/// The types that have a placeholder, each with a value in which `@` stands for a word that differs from row to row.
const WITH_PLACEHOLDER: [(&str, &str); 17] = [
    ("text", "@"),
    ("varchar(99)", "@"),
    ("bytea", "@"),
    ("json", "\"@\""),
    ("jsonb", "\"@\""),
    ("xml", "@"),
    ("tsvector", "@"),
    ("ltree", "@"),
    ("citext", "@"),
    ("hstore", "a=>@"),
    ("text[]", "{@}"),
    ("jsonb[]", r#"{"\"@\""}"#),
    ("bytea[]", "{@}"),
    ("uuid[]", "{@}"),
    ("integer[]", "{1,2,3,4}"),
    ("bigint[]", "{1,2,3,4}"),
    ("date[]", "{2024-02-29,infinity}"),
];

/// Declares a column that cannot leave the row, and so drives all others out of it, however short.
const PADDING: &str = "n int default 0, filler text default repeat('b', 2500)";

fn keep_padding_inline(table: &str) -> String {
    format!("alter table {table} alter filler set storage plain;")
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn large_values_survive_updates_and_key_changes_on_several_partitions() {
    check("__debezium_unavailable_value", "json").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn large_values_survive_under_a_custom_placeholder() {
    check("\"é\" left out", "map").await;
}

async fn check(placeholder: &str, hstore: &'static str) {
    let (source, replica) = tokio::join!(database(), database());
    let (modes, receiver) = (Modes { hstore, ..Modes::RECOMMENDED }, Receiver::up());
    let pipeline = modes.pipeline().with(format!("'unavailable.value.placeholder' = '{placeholder}'"));
    let pipeline = pipeline.with_sink("replica", "postgres", &replica.url).with_sink("hook", "webhook", &receiver.url);
    let tables = ["large", "large_key", "logged", "unlogged"];
    for table in tables {
        kafka::create_topic(&format!("{}.public.{table}", pipeline.name), 3, &[]).await;
    }

    let (mut names, mut columns, mut values) = (Vec::new(), String::new(), String::new());
    for (n, (kind, value)) in WITH_PLACEHOLDER.into_iter().enumerate() {
        names.push(format!("c{n}"));
        columns += &format!(", c{n} {kind} not null");
        values += &format!(", replace({}, '@', md5(id::text))::{kind}", quote(value));
    }
    source
        .sql(&format!(
            "create table large (id int primary key, {PADDING} {columns});
             create table large_key (id text primary key, {PADDING}, body text not null);
             create table logged (id int primary key, {PADDING}, readings float8[]);
             create table unlogged (like logged including all);
             alter table logged replica identity full;
             {}
             insert into large (id, {}) select id {values} from generate_series(1, 8) id;
             insert into large_key (id, body) values (md5('key'), md5('body'));
             insert into logged (id, readings) values (1, '{{1,2,3,4}}');
             insert into unlogged table logged;",
            tables.map(keep_padding_inline).concat(),
            names.join(", "),
        ))
        .await;
    let settings = [modes.connector_settings(), vec![("unavailable.value.placeholder", placeholder)]].concat();
    let _connector = Connector::start(&pipeline, &source, &settings).await;
    let process = pipeline.spawn(&["run"]);

    source.sql(&tables.map(|table| format!("update {table} set n = 1;")).concat()).await;
    source
        .sql("update large set id = id + 10; update large set n = 2; update large set id = id - 10 where id < 15")
        .await;

    for table in ["large", "large_key", "logged"] {
        let rows = format!("select * from {table} order by id");
        replica.wait_for(&rows, &source.text(&rows).await).await;
    }
    let update = async |table: &str| {
        let find =
            || receiver.accepted().into_iter().find(|message| message["type"] == format!("public.{table}.update"));
        eventually("the update is posted", async || find().is_some()).await;
        find().unwrap()["data"].take()
    };
    let large = update("large").await;
    assert_eq!(large["unchanged"], json!(names));
    assert_eq!(large["after"].as_object().unwrap().keys().collect::<Vec<_>>(), ["filler", "id", "n"]);
    let large_key = update("large_key").await;
    assert_eq!((&large_key["before"], &large_key["unchanged"]), (&Value::Null, &json!(["body"])));
    // Debezium has no placeholder for this type. All that can be done is to say so.
    assert_eq!(update("unlogged").await["after"]["readings"], Value::Null);
    process.stop().await.expect_texts(&["public.unlogged: an update has NULL in column", "REPLICA IDENTITY FULL"]);
    assert_eq!(pipeline.dead_letters(), []);
}
