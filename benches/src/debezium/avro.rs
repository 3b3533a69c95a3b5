//! Confluent's Avro converter and its wire format.

use super::{CAPTURE_MICROS, DATABASE, Feed, Record, VERSION, envelope, op_code, registry, sequence, unscaled};
use crate::workload::{Change, Column, Kind, Op, Value};

const KEY_FIELD: &str = r#"{"name":"id","type":"long"}"#;

pub fn schemas(topic: &str, columns: &[Column]) -> (String, String) {
    let key = format!(
        r#"{{"type":"record","name":"Key","namespace":"{topic}","fields":[{KEY_FIELD}],"connect.name":"{topic}.Key"}}"#
    );
    (key, envelope(include_str!("envelope.avsc.in"), topic, columns.iter().map(field)))
}

fn field(Column { name, kind }: &Column) -> String {
    let schema = match kind {
        Kind::Key => return KEY_FIELD.to_owned(),
        Kind::Uuid => r#"{"type":"string","connect.version":1,"connect.name":"io.debezium.data.Uuid"}"#,
        Kind::Amount => concat!(
            r#"{"type":"bytes","scale":2,"precision":12,"connect.version":1,"#,
            r#""connect.parameters":{"scale":"2","connect.decimal.precision":"12"},"#,
            r#""connect.name":"org.apache.kafka.connect.data.Decimal","logicalType":"decimal"}"#
        ),
        Kind::Currency | Kind::Text => r#""string""#,
        Kind::Integer => r#""int""#,
        Kind::Boolean => r#""boolean""#,
        Kind::Instant => r#"{"type":"string","connect.version":1,"connect.name":"io.debezium.time.ZonedTimestamp"}"#,
    };
    format!(r#"{{"name":"{name}","type":["null",{schema}],"default":null}}"#)
}

pub fn record(feed: &Feed, change: &Change) -> Record {
    let (key_id, value_id) = registry::ids(change.table);
    let mut key = Datum::new(key_id);
    key.long(change.id);

    let mut value = Datum::new(value_id);
    if change.op == Op::Delete {
        value.some().row(feed, change).null();
    } else {
        value.null().some().row(feed, change);
    }
    let micros = change.position.commit_micros + CAPTURE_MICROS;
    value.source(feed, change).null().text(op_code(change.op));
    value.some().long(micros / 1_000).some().long(micros).some().long(micros * 1_000);
    Record { key: key.0, value: value.0 }
}

struct Datum(Vec<u8>);

impl Datum {
    fn new(schema_id: u32) -> Self {
        Self([0].into_iter().chain(schema_id.to_be_bytes()).collect())
    }

    fn row(&mut self, feed: &Feed, change: &Change) -> &mut Self {
        feed.workload.layout.values(change).fold(self, |datum, value| match value {
            Value::Key(id) => datum.long(id),
            _ if change.op == Op::Delete => datum.null(),
            Value::Cents(cents) => datum.some().bytes(&unscaled(cents)),
            Value::Integer(number) => datum.some().long(number.into()),
            Value::Boolean(flag) => datum.some().byte(flag.into()),
            Value::Uuid(_) | Value::Text(_) | Value::Instant(_) => datum.some().text(&value.to_string()),
        })
    }

    fn source(&mut self, feed: &Feed, change: &Change) -> &mut Self {
        let micros = change.position.commit_micros;
        self.text(VERSION).text("postgresql").text(&feed.source).long(micros / 1_000);
        // `snapshot` has a default, so its null is the second branch.
        if change.op == Op::Read {
            self.long(0).text("true");
        } else {
            self.long(1);
        }
        self.text(DATABASE).some().text(&sequence(change)).some().long(micros).some().long(micros * 1_000);
        self.text("public").text(&feed.topics[change.table].table);
        self.some().long(change.position.transaction).some().long(change.position.lsn).null().null().null()
    }

    fn null(&mut self) -> &mut Self {
        self.long(0)
    }

    fn some(&mut self) -> &mut Self {
        self.long(1)
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.bytes(text.as_bytes())
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.long(bytes.len() as i64).0.extend(bytes);
        self
    }

    fn long(&mut self, number: i64) -> &mut Self {
        let mut zigzag = ((number << 1) ^ (number >> 63)).cast_unsigned();
        while zigzag >= 0x80 {
            self.byte(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.byte(zigzag as u8)
    }

    fn byte(&mut self, byte: u8) -> &mut Self {
        self.0.push(byte);
        self
    }
}
