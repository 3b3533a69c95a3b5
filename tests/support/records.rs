//! Made-up changes in the shape that Debezium's PostgreSQL connector gives them.

use serde_json::{Value, json};

use super::kafka::{self, Record};
use super::pipeline::Pipeline;

/// A table `(id integer primary key, amount bigint, note text)`. Each change is a transaction of its own.
pub struct Table {
    pub topic: String,
    name: String,
    partitions: i32,
    /// The log position of the latest change.
    pub lsn: i64,
}

impl Table {
    /// Creates the table's topic.
    pub async fn new(pipeline: &Pipeline, name: &str, partitions: i32) -> Self {
        let topic = format!("{}.public.{name}", pipeline.name);
        kafka::create_topic(&topic, partitions, &[]).await;
        Self::on(topic, name, partitions)
    }

    /// For a topic that the test makes itself.
    pub fn on(topic: String, name: &str, partitions: i32) -> Self {
        Self { topic, name: name.into(), partitions, lsn: 1000 }
    }

    pub fn insert(&mut self, id: i32, amount: i64) -> Record {
        self.change("c", id, json!({"id": id, "amount": amount, "note": null}))
    }

    pub fn update(&mut self, id: i32, amount: i64) -> Record {
        self.change("u", id, json!({"id": id, "amount": amount, "note": null}))
    }

    pub fn delete(&mut self, id: i32) -> Record {
        self.change("d", id, Value::Null)
    }

    /// For each id an insert with amount 0, then rounds of updates that count the amount up to `last`.
    pub fn history(&mut self, ids: std::ops::Range<i32>, last: i64) -> Vec<Record> {
        let changes = (0..=last).flat_map(|amount| ids.clone().map(move |id| (id, amount)));
        changes.map(|(id, amount)| if amount == 0 { self.insert(id, 0) } else { self.update(id, amount) }).collect()
    }

    /// Any bytes, under a row's key. `None` is a tombstone.
    pub fn raw(&self, id: i32, value: Option<&[u8]>) -> Record {
        let schema = json!({"type": "struct", "fields": [{"type": "int32", "field": "id"}], "name": format!("{}.Key", self.topic)});
        Record {
            topic: self.topic.clone(),
            partition: id.rem_euclid(self.partitions),
            key: Some(framed(&schema, &json!({"id": id}))),
            value: value.map(Vec::from),
            headers: vec![("__debezium.context.runId".into(), b"first-run".into())],
        }
    }

    pub fn change(&mut self, op: &str, id: i32, after: Value) -> Record {
        self.lsn += 10;
        let column = |name, kind| json!({"type": kind, "optional": name != "id", "field": name});
        let columns = [column("id", "int32"), column("amount", "int64"), column("note", "string")];
        let row = |name| json!({"type": "struct", "fields": columns, "optional": true, "field": name});
        let source = json!({"type": "struct", "fields": [], "field": "source"});
        let fields = [row("before"), row("after"), source, json!({"type": "string", "field": "op"})];
        let schema = json!({"type": "struct", "fields": fields, "name": format!("{}.Envelope", self.topic)});
        let payload = json!({
            "before": (op == "d").then(|| json!({"id": id, "amount": null, "note": null})),
            "after": after,
            "source": {
                "connector": "postgresql", "name": "dbserver1", "db": "shop", "schema": "public", "table": self.name,
                "ts_ms": 1_700_000_000_000 + self.lsn, "txId": self.lsn, "lsn": self.lsn,
                "sequence": format!(r#"["{}","{}"]"#, self.lsn - 5, self.lsn),
            },
            "op": op,
        });
        self.raw(id, Some(&framed(&schema, &payload)))
    }
}

fn framed(schema: &Value, payload: &Value) -> Vec<u8> {
    format!(r#"{{"schema":{schema},"payload":{payload}}}"#).into_bytes()
}
