//! Changes as the records that Debezium's PostgreSQL connector writes. The envelopes' schemas are from a recording.

mod avro;
mod json;
pub mod registry;

use rdkafka::message::{Header, OwnedHeaders};

use crate::workload::{Change, Column, Op, Workload, table_name};

const VERSION: &str = "3.6.3.Final";
const DATABASE: &str = "shop";
/// How long after its commit the connector is said to have seen a change.
const CAPTURE_MICROS: i64 = 148_397;

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Json,
    ZstdJson,
    /// With `provide.transaction.metadata`.
    TransactionalJson,
    Avro,
}

/// A workload as one connector would publish it.
pub struct Feed {
    pub workload: Workload,
    pub encoding: Encoding,
    /// The connector's `topic.prefix`.
    pub source: String,
    pub columns: Vec<Column>,
    /// One for each table.
    pub topics: Vec<Topic>,
}

pub struct Topic {
    pub name: String,
    pub table: String,
    key_schema: String,
    value_schema: String,
}

pub struct Record {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

impl Feed {
    pub fn new(workload: Workload, encoding: Encoding) -> Self {
        let source = workload.source(match encoding {
            Encoding::Json => "json",
            Encoding::ZstdJson => "zstd",
            Encoding::TransactionalJson => "transactions",
            Encoding::Avro => "avro",
        });
        let columns = workload.layout.columns();
        let topic = |table| {
            let name = format!("{source}.public.{table}");
            let (key_schema, value_schema) = match encoding {
                Encoding::Json | Encoding::ZstdJson | Encoding::TransactionalJson => json::schemas(&name, &columns),
                Encoding::Avro => avro::schemas(&name, &columns),
            };
            Topic { name, table, key_schema, value_schema }
        };
        let topics = (0..workload.tables).map(table_name).map(topic).collect();
        Self { workload, encoding, source, columns, topics }
    }

    pub fn topic_names(&self) -> Vec<&str> {
        self.topics.iter().map(|topic| topic.name.as_str()).collect()
    }

    pub fn transaction_topic(&self) -> Option<String> {
        (self.encoding == Encoding::TransactionalJson).then(|| format!("{}.transaction", self.source))
    }

    /// The BEGIN and the END of the transaction that has these changes, all to one table.
    pub fn boundaries(&self, first: &Change, last: &Change) -> [Record; 2] {
        json::boundaries(self, first, last)
    }

    pub fn record(&self, change: &Change) -> Record {
        match self.encoding {
            Encoding::Json | Encoding::ZstdJson | Encoding::TransactionalJson => json::record(self, change),
            Encoding::Avro => avro::record(self, change),
        }
    }

    pub fn headers(&self) -> OwnedHeaders {
        let headers = [
            ("__debezium.context.connectorLogicalName", self.source.as_str()),
            ("__debezium.context.taskId", "0"),
            ("__debezium.context.connectorName", "postgresql"),
            ("__debezium.context.runId", "01a2acc0-ddcb-7c4b-83ca-7b4262938bed"),
        ];
        headers
            .into_iter()
            .fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value: Some(value) }))
    }
}

/// The templates have line breaks only to be legible.
fn envelope(template: &str, topic: &str, columns: impl Iterator<Item = String>) -> String {
    template.replace('\n', "").replace("@TOPIC@", topic).replace("@COLUMNS@", &columns.collect::<Vec<_>>().join(","))
}

fn op_code(op: Op) -> &'static str {
    match op {
        Op::Read => "r",
        Op::Insert => "c",
        Op::Update => "u",
        Op::Delete => "d",
    }
}

fn sequence(change: &Change) -> String {
    let lsn = change.position.lsn;
    match change.position.previous_commit {
        Some(commit) => format!(r#"["{commit}","{lsn}"]"#),
        None => format!(r#"[null,"{lsn}"]"#),
    }
}

/// Big-endian two's complement, as short as Java's `BigInteger` makes it.
fn unscaled(cents: i64) -> Vec<u8> {
    let sign_bits = if cents < 0 { cents.leading_ones() } else { cents.leading_zeros() };
    cents.to_be_bytes()[(sign_bits as usize - 1) / 8..].to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_keeps_its_sign_bit_and_no_spare_byte() {
        assert_eq!([0, 127, 128, -128, -129].map(unscaled), [&[0][..], &[127], &[0, 128], &[128], &[255, 127]]);
    }
}
