//! Any number of inserts, made from one that Debezium really sent.

use std::ops::Range;

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use crate::support::kafka::{self, Record};
use crate::support::pipeline::Pipeline;
use crate::support::recordings::Recording;
use crate::support::{MAX_WAIT, unique_name};

/// Stands for a row's id and its log position. Those count up from it, and so keep its length.
const FIRST: usize = 1_900_000_000;
/// Stands for a random UUID, without which the rows would compress better than real ones.
const CUSTOMER: &str = "00000000-0000-0000-0000-000000000000";
const PARTITIONS: i32 = 6;

pub struct Backlog {
    topic: String,
    key: String,
    value: String,
    headers: Vec<(String, Vec<u8>)>,
    compression: &'static str,
}

impl Backlog {
    pub async fn new(pipeline: &Pipeline, compression: &'static str) -> Self {
        let parse =
            |bytes: &Option<Vec<u8>>| serde_json::from_slice::<Value>(bytes.as_deref().unwrap_or(b"null")).unwrap();
        let records = Recording::open("payments").records("json", pipeline).await;
        let Record { topic, key, value, headers, .. } =
            records.into_iter().find(|record| parse(&record.value)["payload"]["op"] == "c").unwrap();
        let (mut key, mut value) = (parse(&key), parse(&value));
        key["payload"]["id"] = json!(FIRST);
        value["payload"]["after"]["id"] = json!(FIRST);
        value["payload"]["after"]["customerid"] = json!(CUSTOMER);
        let source = &mut value["payload"]["source"];
        (source["lsn"], source["txId"]) = (json!(FIRST), json!(FIRST));
        source["sequence"] = json!(format!(r#"["{FIRST}","{FIRST}"]"#));

        let topic = format!("{topic}_backlog");
        kafka::create_topic(&topic, PARTITIONS, &[]).await;
        Self { topic, key: framed(&key), value: framed(&value), headers, compression }
    }

    pub fn record_bytes(&self) -> usize {
        self.key.len() + self.value.len()
    }

    /// In one transaction, so that a reader meets all of them at once and every fetch is full.
    pub fn produce(&self, rows: Range<usize>) {
        let mut config = kafka::client();
        config.set("transactional.id", unique_name()).set("transaction.timeout.ms", "900000");
        config.set("compression.type", self.compression).set("linger.ms", "200").set("batch.size", "500000");
        let producer: BaseProducer = config.create().unwrap();
        producer.init_transactions(MAX_WAIT).unwrap();
        producer.begin_transaction().unwrap();
        let headers = self.headers.iter().map(|(key, value)| Header { key, value: Some(value) });
        let headers = headers.fold(OwnedHeaders::new(), OwnedHeaders::insert);
        let first = FIRST.to_string();
        let [key, value] = [&self.key, &self.value].map(|text| text.split(&first).collect::<Vec<_>>());
        for row in rows {
            let [key, value] = [&key, &value].map(|parts| parts.join(&(FIRST + row).to_string()));
            let value = value.replacen(CUSTOMER, &random_uuid(), 1);
            let record = BaseRecord::to(&self.topic).key(&key).payload(&value).headers(headers.clone());
            producer.send(record).map_err(|(error, _)| error).unwrap();
            if row % 10_000 == 9_999 {
                producer.flush(MAX_WAIT).unwrap();
            }
        }
        producer.commit_transaction(MAX_WAIT).unwrap();
    }
}

fn random_uuid() -> String {
    CUSTOMER.chars().map(|c| if c == '-' { c } else { fastrand::digit(16) }).collect()
}

/// With the schema first, as Connect writes it.
fn framed(record: &Value) -> String {
    format!(r#"{{"schema":{},"payload":{}}}"#, record["schema"], record["payload"])
}
