//! Records to decode: made-up ones, and those that a real connector sent.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;

use deltafan_core::{Change, Encoder, Failure, Headers, Offset, Partition, Record};
use flate2::read::GzDecoder;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::{Decoded, Decoder, RUN_ID_HEADER, Settings};

/// A change of a table with the key `id` and one more column, `v`.
#[derive(Clone)]
pub struct Event {
    pub column: Json,
    pub op: &'static str,
    /// The JSON of `v` in the old row, if there is one.
    pub before: Option<String>,
    pub after: Option<String>,
    /// Without one, the table has no key.
    pub id: Option<Json>,
    pub source: Json,
    pub headers: Vec<&'static str>,
    pub offset: i64,
}

pub fn plain(kind: &str) -> Json {
    json!({"type": kind, "optional": true})
}

/// One of Debezium's logical types, by its name after `io.debezium.`.
pub fn logical(kind: &str, name: &str) -> Json {
    json!({"type": kind, "optional": true, "name": format!("io.debezium.{name}")})
}

pub fn decimal(scale: i64) -> Json {
    json!({"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": scale.to_string()}})
}

pub fn array(items: Json) -> Json {
    json!({"type": "array", "optional": true, "items": items})
}

impl Event {
    pub fn insert(column: Json, value: impl Into<String>) -> Self {
        let source = json!({
            "connector": "postgresql", "name": "dbserver1", "db": "shop", "schema": "public", "table": "orders",
            "ts_ms": 1_583_931_065_480_i64, "txId": 569, "lsn": 4096, "sequence": r#"["4000","4096"]"#,
        });
        let (after, id) = (Some(value.into()), Some(json!(85)));
        Self { column, op: "c", before: None, after, id, source, headers: vec![RUN_ID_HEADER], offset: 0 }
    }

    pub fn update(column: Json, value: impl Into<String>) -> Self {
        Self { op: "u", ..Self::insert(column, value) }
    }

    pub fn delete(column: Json, before: &str) -> Self {
        Self { op: "d", before: Some(before.into()), after: None, ..Self::insert(column, "") }
    }

    pub fn record(&self) -> Record {
        let id = self.id.clone().unwrap_or(json!(0));
        let key_column = json!({"type": if id.is_string() { "string" } else { "int32" }, "field": "id"});
        let mut column = self.column.clone();
        column["field"] = json!("v");
        let schema = envelope_schema(json!([key_column, column]));
        let row =
            |value: &Option<String>| value.as_ref().map_or("null".into(), |v| format!(r#"{{"id":{id},"v":{v}}}"#));
        let (before, after, source, op) = (row(&self.before), row(&self.after), &self.source, self.op);
        let payload = format!(r#"{{"before":{before},"after":{after},"source":{source},"op":"{op}"}}"#);
        let key = json!({"schema": {"type": "struct", "fields": [key_column]}, "payload": {"id": id}});
        let mut headers = Headers::default();
        self.headers.iter().for_each(|name| headers.push(name.as_bytes(), Some(b"1")));
        Record {
            timestamp: None,
            origin: Partition::new("dbserver1.public.orders", 0).at(Offset(self.offset)),
            key: self.id.as_ref().map(|_| key.to_string().into()),
            value: Some(format!(r#"{{"schema":{schema},"payload":{payload}}}"#).into()),
            headers,
        }
    }

    pub fn change(&self) -> Change {
        change(&self.record(), &Settings::default())
    }

    pub fn message(&self) -> Json {
        message(self.change())
    }

    pub fn refusal(&self) -> String {
        decode(&self.record()).unwrap_err().message
    }
}

pub fn envelope_schema(columns: Json) -> Json {
    let after = json!({"type": "struct", "fields": columns, "field": "after"});
    json!({"type": "struct", "fields": [after, {"type": "struct", "field": "source"}, {"type": "string", "field": "op"}]})
}

/// A record without a key or headers.
pub fn with_value(value: impl ToString) -> Record {
    let origin = Partition::new("dbserver1.public.orders", 0).at(Offset(0));
    Record { origin, timestamp: None, key: None, value: Some(value.to_string().into()), headers: Headers::default() }
}

pub fn decode(record: &Record) -> Result<Decoded, Failure> {
    decode_with(&mut Decoder::new(&Settings::default()), record)
}

/// Without a registry or a replica there is nothing to wait for.
pub fn decode_with(decoder: &mut Decoder, record: &Record) -> Result<Decoded, Failure> {
    futures_util::FutureExt::now_or_never(decoder.decode(record, &mut false)).unwrap()
}

pub fn change(record: &Record, settings: &Settings) -> Change {
    match decode_with(&mut Decoder::new(settings), record).unwrap() {
        Decoded::Change(change) => change,
        Decoded::Skip(skip) => panic!("skipped as {skip:?}"),
    }
}

pub fn body(change: Change) -> String {
    String::from_utf8(Encoder::default().encode(Arc::new(change), false).unwrap().body.to_vec()).unwrap()
}

pub fn message(change: Change) -> Json {
    serde_json::from_str(&body(change)).unwrap()
}

/// The records in a file of `tests/fixtures`.
pub fn recorded(file: &str) -> Vec<Record> {
    #[derive(Deserialize)]
    struct Line {
        topic: String,
        partition: i32,
        key: Option<String>,
        value: Option<String>,
        #[serde(default)]
        headers: BTreeMap<String, String>,
    }

    let file =
        std::fs::File::open(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(file)).unwrap();
    let record = |(line, offset): (std::io::Result<String>, i64)| {
        let line: Line = serde_json::from_str(&line.unwrap()).unwrap();
        let mut headers = Headers::default();
        line.headers.iter().for_each(|(name, value)| headers.push(name.as_bytes(), Some(value.as_bytes())));
        let origin = Partition::new(line.topic, line.partition).at(Offset(offset));
        Record { origin, timestamp: None, key: line.key.map(Into::into), value: line.value.map(Into::into), headers }
    };
    BufReader::new(GzDecoder::new(file)).lines().zip(0..).map(record).collect()
}
