//! Kafka Connect's JSON converter, with schemas. Written as text, since the order of the keys is part of the shape.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{CAPTURE_MICROS, DATABASE, Encoding, Feed, Record, Topic, VERSION, envelope, op_code, sequence, unscaled};
use crate::workload::{Change, Column, Kind, Op, Position, Value};

const KEY_FIELD: &str = r#"{"type":"int64","optional":false,"field":"id"}"#;

pub fn schemas(topic: &str, columns: &[Column]) -> (String, String) {
    let key = format!(r#"{{"type":"struct","fields":[{KEY_FIELD}],"optional":false,"name":"{topic}.Key"}}"#);
    (key, envelope(include_str!("envelope.json.in"), topic, columns.iter().map(field)))
}

fn field(Column { name, kind }: &Column) -> String {
    let (base, logical) = match kind {
        Kind::Key => return KEY_FIELD.to_owned(),
        Kind::Uuid => ("string", r#""name":"io.debezium.data.Uuid","version":1,"#),
        Kind::Amount => (
            "bytes",
            concat!(
                r#""name":"org.apache.kafka.connect.data.Decimal","version":1,"#,
                r#""parameters":{"scale":"2","connect.decimal.precision":"12"},"#
            ),
        ),
        Kind::Currency | Kind::Text => ("string", ""),
        Kind::Integer => ("int32", ""),
        Kind::Boolean => ("boolean", ""),
        Kind::Instant => ("string", r#""name":"io.debezium.time.ZonedTimestamp","version":1,"#),
    };
    format!(r#"{{"type":"{base}","optional":true,{logical}"field":"{name}"}}"#)
}

pub fn record(feed: &Feed, change: &Change) -> Record {
    let Topic { key_schema, value_schema, table, .. } = &feed.topics[change.table];
    let row = row(feed, change);
    let (before, after) = if change.op == Op::Delete { (row.as_str(), "null") } else { ("null", row.as_str()) };
    let micros = change.position.commit_micros + CAPTURE_MICROS;
    let times = format!(r#""ts_ms":{},"ts_us":{micros},"ts_ns":{micros}000"#, micros / 1_000);
    let Position { transaction, lsn, order, .. } = change.position;
    let transaction = match feed.encoding {
        Encoding::TransactionalJson => {
            format!(r#"{{"id":"{transaction}:{lsn}","total_order":{order},"data_collection_order":{order}}}"#)
        }
        _ => "null".to_owned(),
    };
    let payload = format!(
        r#""before":{before},"after":{after},"source":{source},"transaction":{transaction},"op":"{op}",{times}"#,
        source = source(feed, table, change),
        op = op_code(change.op),
    );
    Record {
        key: format!(r#"{{"schema":{key_schema},"payload":{{"id":{}}}}}"#, change.id).into_bytes(),
        value: format!(r#"{{"schema":{value_schema},"payload":{{{payload}}}}}"#).into_bytes(),
    }
}

pub fn boundaries(feed: &Feed, first: &Change, last: &Change) -> [Record; 2] {
    let schemas = include_str!("transaction.json.in").replace('\n', "");
    let (key_schema, value_schema) = schemas.split_once('|').unwrap_or_default();
    let Position { transaction, lsn, order: count, commit_micros, .. } = last.position;
    let table = &feed.topics[last.table].table;
    let counts =
        format!(r#"{count},"data_collections":[{{"data_collection":"public.{table}","event_count":{count}}}]"#);
    [("BEGIN", first.position.lsn, r#"null,"data_collections":null"#), ("END", lsn + 8, &counts)].map(
        |(status, lsn, counts)| {
            let id = format!(r#""id":"{transaction}:{lsn}""#);
            let payload =
                format!(r#""status":"{status}",{id},"event_count":{counts},"ts_ms":{}"#, commit_micros / 1_000);
            Record {
                key: format!(r#"{{"schema":{key_schema},"payload":{{{id}}}}}"#).into_bytes(),
                value: format!(r#"{{"schema":{value_schema},"payload":{{{payload}}}}}"#).into_bytes(),
            }
        },
    )
}

fn row(feed: &Feed, change: &Change) -> String {
    let member = |(Column { name, .. }, value): (&Column, Value)| match value {
        Value::Key(id) => format!(r#""{name}":{id}"#),
        // Of a deleted row, PostgreSQL logs only the key.
        _ if change.op == Op::Delete => format!(r#""{name}":null"#),
        Value::Cents(cents) => format!(r#""{name}":"{}""#, BASE64_STANDARD.encode(unscaled(cents))),
        Value::Integer(_) | Value::Boolean(_) => format!(r#""{name}":{value}"#),
        Value::Uuid(_) | Value::Text(_) | Value::Instant(_) => format!(r#""{name}":"{value}""#),
    };
    let members: Vec<_> = feed.columns.iter().zip(feed.workload.layout.values(change)).map(member).collect();
    format!("{{{}}}", members.join(","))
}

fn source(feed: &Feed, table: &str, change: &Change) -> String {
    format!(
        concat!(
            r#"{{"version":"{version}","connector":"postgresql","name":"{name}","ts_ms":{millis},"#,
            r#""snapshot":{snapshot},"db":"{database}","sequence":"{sequence}","ts_us":{micros},"ts_ns":{micros}000,"#,
            r#""schema":"public","table":"{table}","txId":{transaction},"lsn":{lsn},"#,
            r#""xmin":null,"origin":null,"origin_lsn":null}}"#
        ),
        version = VERSION,
        name = feed.source,
        millis = change.position.commit_micros / 1_000,
        snapshot = if change.op == Op::Read { r#""true""# } else { "null" },
        database = DATABASE,
        sequence = sequence(change).replace('"', r#"\""#),
        micros = change.position.commit_micros,
        table = table,
        transaction = change.position.transaction,
        lsn = change.position.lsn,
    )
}
