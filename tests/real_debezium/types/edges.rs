//! Every type at its edges, through snapshot and stream, into a prepared replica, a created one and a webhook.

use std::collections::HashMap;

use serde_json::Value;

use super::catalog::{self, Edge, Outcome, Type};
use super::modes::Modes;
use super::{database, quote};
use crate::support::connector::Connector;
use crate::support::database::Database;
use crate::support::pipeline::Pipeline;
use crate::support::receiver::{Receiver, Request};
use crate::support::{eventually, kafka};

const COMPARE: &str = include_str!("../../fixtures/types/compare.sql");
/// A streamed row's id is this much above that of the snapshot's row with the same value.
const STREAMED: usize = 100;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn every_type_arrives_under_the_recommended_modes() {
    check(Modes::RECOMMENDED).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn every_type_arrives_without_propagated_types() {
    check(Modes { time: "adaptive_time_microseconds", propagates_types: false, ..Modes::RECOMMENDED }).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn every_type_arrives_as_connect_times_and_decimal_strings() {
    check(Modes { decimal: "string", time: "connect", binary: "base64", hstore: "map", ..Modes::RECOMMENDED }).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn every_type_arrives_as_iso_strings_and_doubles() {
    check(Modes { decimal: "double", time: "isostring", binary: "hex", ..Modes::RECOMMENDED }).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn every_type_arrives_in_microseconds() {
    check(Modes { time: "microseconds", binary: "base64-url-safe", interval: "numeric", ..Modes::RECOMMENDED }).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn every_type_arrives_in_nanoseconds() {
    check(Modes { time: "nanoseconds", ..Modes::RECOMMENDED }).await;
}

async fn check(modes: Modes) {
    let types = catalog::types();
    let (source, prepared, created) = tokio::join!(database(), database(), database());
    let receiver = Receiver::up();
    let pipeline = modes.pipeline().with_sink("prepared", "postgres", &prepared.url);
    let pipeline =
        pipeline.with_sink("created", "postgres", &created.url).with_sink("webhook", "webhook", &receiver.url);

    let tables = each(&types, |n, of| format!("create table t{n} (id int primary key, tested {});", of.name));
    let rows = |first: usize| {
        each(&types, |n, of| {
            each(&of.edges, |id, edge| format!("insert into t{n} values ({}, {});", first + id, quote(edge.value)))
        })
    };
    prepared.sql(&format!("{tables} {COMPARE}")).await;
    created.sql(COMPARE).await;
    source.sql(&format!("{tables} {} {} {COMPARE}", rows(0), tables_to_delete_from(&types, modes))).await;
    let deletes = "delete from padded; delete from defaulted; delete from logged;";
    capture(&pipeline, &source, modes, &format!("{} {deletes}", rows(STREAMED))).await;
    pipeline.catch_up().await;

    let comparison = Comparison { types: &types, modes, source: &source, letters: letters(&pipeline) };
    let mut faults = comparison.faults("prepared", stored(&prepared, &types).await).await;
    faults.extend(comparison.faults("created", stored(&created, &types).await).await);
    faults.extend(comparison.faults("webhook", posted(&receiver, &source, &types, modes).await).await);
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
    assert_only_real_rows_are_before(&receiver.accepted());
}

fn each<T>(items: &[T], sql: impl Fn(usize, &T) -> String) -> String {
    items.iter().enumerate().map(|(index, item)| sql(index, item)).collect()
}

/// Tables with a NOT NULL column of each type. A delete logs the whole row in `logged`, and else only the key.
fn tables_to_delete_from(types: &[Type], modes: Modes) -> String {
    // The connector stops at a NOT NULL column for which it has no value, and in nanoseconds it has no zero.
    let lacks_zero =
        |of: &Type| modes.time == "nanoseconds" && ["timestamp", "timestamp(3)", "moment"].contains(&of.name);
    let usable: Vec<_> = types.iter().filter(|of| of.edges[0].is_exact(&modes.tags()) && !lacks_zero(of)).collect();
    let required = each(&usable, |n, of| format!(", c{n} {} not null", of.name));
    let values = each(&usable, |_, of| format!(", {}", quote(of.edges[0].value)));
    let defaults = each(&usable, |n, of| {
        let (name, value) = (of.name, quote(of.edges[0].value));
        format!(", c{n} {name} not null default {value}, optional{n} {name} default {value}")
    });
    format!(
        "create table padded (id int primary key {required}); insert into padded values (1 {values});
         create table defaulted (id int primary key {defaults}); insert into defaulted values (1);
         create table logged (like padded including all); insert into logged table padded;
         alter table logged replica identity full;"
    )
}

fn assert_only_real_rows_are_before(messages: &[Value]) {
    let data = |kind: &str| &messages.iter().find(|message| message["type"] == kind).expect(kind)["data"];
    assert_eq!(data("public.padded.delete")["before"], Value::Null);
    assert_eq!(data("public.defaulted.delete")["before"], Value::Null);
    assert_eq!(data("public.logged.delete")["before"], data("public.logged.snapshot")["after"]);
}

/// Takes a snapshot, runs `changes`, and waits until they are in Kafka. One topic for all tables spares making many.
async fn capture(pipeline: &Pipeline, source: &Database, modes: Modes, changes: &str) {
    let topic = format!("{}.all", pipeline.name);
    kafka::create_topic(&topic, 1, &[]).await;
    let routing = [
        ("transforms", "route"),
        ("transforms.route.type", "org.apache.kafka.connect.transforms.RegexRouter"),
        ("transforms.route.regex", ".*"),
        ("transforms.route.replacement", &topic),
    ];
    let _connector = Connector::start(pipeline, source, &[&modes.connector_settings()[..], &routing].concat()).await;
    source.sql(&format!("{changes} create table finished (id int primary key); insert into finished values (1)")).await;
    let is_last = |record: &kafka::Record| String::from_utf8_lossy(record.key.as_ref().unwrap()).contains("finished");
    eventually("the last change is in Kafka", async || kafka::read_topic(&topic).last().is_some_and(is_last)).await;
}

/// A table's name and a row's id.
type Place = (String, String);
/// The tested column of each row, as the source's type prints it.
type Found = HashMap<Place, Option<String>>;

async fn found(database: &Database, sql: &str) -> Found {
    let entry = |row: Vec<Option<String>>| ((row[0].clone().unwrap(), row[1].clone().unwrap()), row[2].clone());
    database.sql(sql).await.into_iter().map(entry).collect()
}

async fn stored(replica: &Database, types: &[Type]) -> Found {
    let select = |n, of: &Type| {
        // Without propagated types, an hstore's column is created as jsonb.
        let is_hstore = of.name.starts_with("hstore");
        let text = if is_hstore { "from_message(to_json(tested), name, '')" } else { "tested::text" };
        format!("select 't{n}', id, printed({text}, name) from t{n}, cast({} as text) name;", quote(of.name))
    };
    found(replica, &each(types, select)).await
}

/// PostgreSQL reads the bodies, since its `json` keeps every digit of a number.
async fn posted(receiver: &Receiver, source: &Database, types: &[Type], modes: Modes) -> Found {
    let select = |_, request: &Request| {
        let data = &request.message["data"];
        let table = data["source"]["table"].as_str().unwrap();
        let Some(n) = table.strip_prefix('t').and_then(|n| n.parse::<usize>().ok()) else { return String::new() };
        let (body, name) = (quote(str::from_utf8(&request.body).unwrap()), quote(types[n].name));
        let value = format!("from_message({body}::json #> '{{data,after,tested}}', {name}, '{}')", modes.binary);
        format!("select '{table}', {}, printed({value}, {name});", data["key"]["id"])
    };
    found(source, &each(&receiver.requests(), select)).await
}

/// The summary of each dead letter, by its sink and row.
fn letters(pipeline: &Pipeline) -> HashMap<(String, Place), String> {
    let entry = |letter: kafka::Record| {
        let value: Value = serde_json::from_slice(letter.value.as_ref().unwrap()).unwrap();
        let (table, id) = (&value["payload"]["source"]["table"], &value["payload"]["after"]["id"]);
        let header = |name| letter.header(name).unwrap().to_owned();
        let (table, summary) = (table.as_str().unwrap(), header("deltafan.summary"));
        assert!(table.starts_with('t'), "{summary}");
        ((header("deltafan.sink"), (table.to_owned(), id.to_string())), summary)
    };
    pipeline.dead_letters().into_iter().map(entry).collect()
}

struct Comparison<'a> {
    types: &'a [Type],
    modes: Modes,
    source: &'a Database,
    letters: HashMap<(String, Place), String>,
}

struct TestValue<'a> {
    place: Place,
    of: &'a Type,
    edge: &'a Edge,
    phase: &'static str,
    outcome: Outcome,
}

impl Comparison<'_> {
    fn test_values(&self, sink: &str) -> Vec<TestValue<'_>> {
        let mut test_values = Vec::new();
        for (n, of) in self.types.iter().enumerate() {
            for (id, edge) in of.edges.iter().enumerate() {
                for (phase, id) in [("snapshot", id), ("stream", STREAMED + id)] {
                    let outcome = edge.outcome(&[&self.modes.tags()[..], &[phase, sink]].concat());
                    test_values.push(TestValue { place: (format!("t{n}"), id.to_string()), of, edge, phase, outcome });
                }
            }
        }
        test_values
    }

    /// One line for each value that did not reach the sink as the catalog says.
    async fn faults(&self, sink: &str, arrived: Found) -> Vec<String> {
        let test_values = self.test_values(sink);
        let select = |_, TestValue { place: (table, id), of, outcome, .. }: &TestValue<'_>| match outcome {
            Outcome::Value(value) => format!("select '{table}', {id}, printed({}, {});", quote(value), quote(of.name)),
            Outcome::Null => format!("select '{table}', {id}, null;"),
            Outcome::Letter => String::new(),
        };
        let expected = found(self.source, &each(&test_values, select)).await;
        let fault = |TestValue { place, of, edge, phase, outcome }: TestValue<'_>| {
            let (got, letter) = (arrived.get(&place), self.letters.get(&(sink.to_owned(), place.clone())));
            let names_column = letter.map(|summary| summary.contains("tested"));
            let is_right = got == expected.get(&place) && names_column == (outcome == Outcome::Letter).then_some(true);
            (!is_right)
                .then(|| format!("{sink}, {phase}, {} {}: {got:?}, {letter:?}; not {outcome:?}", of.name, edge.value))
        };
        test_values.into_iter().filter_map(fault).collect()
    }
}
