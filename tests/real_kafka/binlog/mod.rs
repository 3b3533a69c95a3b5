//! MySQL's and MariaDB's records, made up for what the stack's servers cannot be brought to do.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::support::database::Database;
use crate::support::kafka::{self, Record};
use crate::support::pipeline::Pipeline;
use crate::support::receiver::Receiver;

/// Where a change stands: its GTID, file, offset and row.
type At<'a> = (&'a str, &'a str, u64, u64);

/// The place of every single-row statement in a transaction of MariaDB 11.4.
const SHARED: At = ("0-1-9", "first-bin.000212", 500, 0);

/// A table `shop.NAME (id, value)`, all of whose changes happen within one second.
struct Table {
    topic: String,
    name: &'static str,
    value_schema: Value,
    run: &'static str,
}

impl Table {
    /// It has a key unless its name begins with `keyless`.
    async fn new(pipeline: &Pipeline, name: &'static str, value_schema: Value) -> Self {
        let topic = format!("{}.shop.{name}", pipeline.name);
        kafka::create_topic(&topic, 1, &[]).await;
        Self { topic, name, value_schema, run: "first" }
    }

    async fn of_integers(pipeline: &Pipeline, name: &'static str) -> Self {
        Self::new(pipeline, name, json!({"type": "int32"})).await
    }

    fn change(&self, op: &str, id: i32, [before, after]: [Value; 2], (gtid, file, pos, row): At) -> Record {
        let (id_field, mut value_field) = (json!({"type": "int32", "field": "id"}), self.value_schema.clone());
        (value_field["field"], value_field["optional"]) = ("value".into(), true.into());
        let image =
            |name| json!({"type": "struct", "fields": [id_field, value_field], "optional": true, "field": name});
        let source = json!({"type": "struct", "fields": [], "field": "source"});
        let fields = [image("before"), image("after"), source, json!({"type": "string", "field": "op"})];
        let cells = |value: Value| (!value.is_null()).then(|| json!({"id": id, "value": value}));
        let value = json!({
            "schema": {"type": "struct", "fields": fields, "name": "shop.Envelope"},
            "payload": {"op": op, "before": cells(before), "after": cells(after), "source": {
                "connector": "mariadb", "name": "dbserver1", "db": "shop", "table": self.name, "server_id": 1,
                "ts_ms": 1_760_000_000_000_i64, "gtid": gtid, "file": file, "pos": pos, "row": row,
            }},
        });
        let key = json!({"schema": {"type": "struct", "fields": [id_field]}, "payload": {"id": id}});
        Record {
            topic: self.topic.clone(),
            partition: 0,
            key: (!self.name.starts_with("keyless")).then(|| key.to_string().into()),
            value: Some(value.to_string().into()),
            headers: vec![("__debezium.context.runId".into(), self.run.into())],
        }
    }

    fn insert(&self, id: i32, value: i32, at: At) -> Record {
        self.change("c", id, [Value::Null, value.into()], at)
    }

    fn update(&self, id: i32, from: i32, to: i32, at: At) -> Record {
        self.change("u", id, [from.into(), to.into()], at)
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn each_change_is_taken_once_past_4_gib_and_across_a_switchover() {
    let replica = Database::new().await;
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url);
    let mut table = Table::of_integers(&pipeline, "keyless").await;
    let first = [4_294_950_000, 6_700, 14_700].map(|pos| ("0-1-9", "first-bin.000212", pos, 0));
    kafka::produce(&[0, 1, 2].map(|id| table.insert(id, 0, first[id as usize]))).await;
    pipeline.catch_up().await;

    table.run = "second";
    let second = [("0-1-9", 400), ("0-1-9", 500), ("0-1-9", 600), ("0-1-10", 700), ("0-2-11", 800)];
    let inserts = (0..).zip(second).map(|(id, (gtid, pos))| table.insert(id, 0, (gtid, "second-bin.000017", pos, 0)));
    kafka::produce(&inserts.collect::<Vec<_>>()).await;
    pipeline.catch_up().await.expect_texts(&["2 delivered, 3 resent"]);
    assert_eq!(replica.text("select id from shop.keyless order by id").await, "0\n1\n2\n3\n4");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn changes_that_share_a_position_have_ids_of_their_own_through_restarts_re_sends_and_replays() {
    let receiver = Receiver::up();
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url);
    let mut table = Table::of_integers(&pipeline, "stock").await;
    let steps = [(1, 1, 2), (2, 1, 2), (1, 2, 1), (1, 1, 2), (1, 2, 3)];
    let transaction = |table: &Table| steps.map(|(id, from, to)| table.update(id, from, to, SHARED));
    receiver.answer(|message| if message["data"]["after"]["value"] == 3 { 422 } else { 200 });
    for part in transaction(&table).chunks(3) {
        kafka::produce(part).await;
        pipeline.catch_up().await;
    }
    receiver.answer(|_| 200);
    pipeline.command(&["dead-letters", "replay", "--all"]).await.expect_code(0);
    assert_eq!(receiver.accepted().len(), steps.len());

    table.run = "second";
    kafka::produce(&transaction(&table)).await;
    pipeline.catch_up().await;
    let ids: HashSet<_> = receiver.requests().iter().map(|request| request.message["id"].to_string()).collect();
    assert_eq!(ids.len(), steps.len());
    // The two that 0.1.0 could tell apart, as it named them.
    assert!(
        ["174d5fd63801e9fb44b293630ea34e8a", "b7a4763045f1da30187a2d62e5da5a9c"]
            .iter()
            .all(|id| ids.contains(&format!("{id:?}"))),
        "{ids:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_keyless_row_from_a_snapshot_matches_the_logs_spelling_of_it() {
    let json = json!({"type": "string", "name": "io.debezium.data.Json"});
    // The first of each is a near miss, which must stay. The other two are what Debezium 3.6 sent from real servers.
    let documents = [
        r#"{"a": [1, 2e23], "t": "10:00:01.050000"}"#,
        r#"{"a": [1, 2e23], "t": "10:00:01.500000"}"#,
        r#"{"a":[1,199999999999999983222784],"t":"10:00:01.5"}"#,
    ]
    .map(Value::from);
    let uuids = [
        "123e4567-e89b-12d3-a456-426655440001",
        "123e4567-e89b-12d3-a456-426655440000",
        "0000123e-4567-e89b-12d3-a45642665544",
    ];
    let cases = [
        ("keyless_json", "json", json.clone(), documents.clone()),
        ("keyless_jsonb", "jsonb", json.clone(), documents.clone()),
        ("keyless_text", "text", json, documents),
        ("keyless_float", "real", json!({"type": "float"}), [1.23456, 1.23457, 1.234_567_8].map(Value::from)),
        ("keyless_uuid", "uuid", json!({"type": "string", "name": "io.debezium.data.Uuid"}), uuids.map(Value::from)),
        ("keyless_enum", "text", json!({"type": "string"}), ["ab", "a,b", r"a\,b"].map(Value::from)),
    ];
    let replica = Database::new().await;
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url);
    for (name, kind, schema, [near, read, logged]) in cases.clone() {
        replica
            .sql(&format!("create schema if not exists shop; create table shop.{name} (id int, value {kind})"))
            .await;
        let table = Table::new(&pipeline, name, schema).await;
        let snapshot = [&near, &read, &read].map(|value| table.change("r", 1, [Value::Null, value.clone()], SHARED));
        let changes =
            [table.change("u", 1, [logged.clone(), near], SHARED), table.change("d", 1, [logged, Value::Null], SHARED)];
        kafka::produce(&[snapshot.as_slice(), &changes].concat()).await;
    }
    pipeline.catch_up().await.expect_texts(&["30 delivered"]);
    for (name, ..) in cases {
        assert_eq!(
            replica.text(&format!("select count(*), count(distinct value::text) from shop.{name}")).await,
            "2|1"
        );
    }
}
