//! librdkafka's built-in broker, fed with recorded changes, for machines that cannot run Kafka.
//!
//! It prints its address and runs until it is killed.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{BufRead, BufReader};
use std::time::Duration;

use flate2::read::GzDecoder;
use rdkafka::ClientConfig;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde::Deserialize;

const RECORDING: &[u8] = include_bytes!("../tests/fixtures/cases/payments/json.jsonl.gz");

#[derive(Deserialize)]
struct Recorded {
    topic: String,
    partition: i32,
    key: String,
    value: Option<String>,
    headers: BTreeMap<String, String>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let cluster = MockCluster::new(1)?;
    cluster.create_topic("dbserver1.public.transaction", 3, 1)?;
    let producer: BaseProducer = ClientConfig::new().set("bootstrap.servers", cluster.bootstrap_servers()).create()?;
    for line in BufReader::new(GzDecoder::new(RECORDING)).lines() {
        let Recorded { topic, partition, key, value, headers } = serde_json::from_str(&line?)?;
        let headers = headers
            .iter()
            .fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value: Some(value) }));
        let record = BaseRecord {
            payload: value.as_ref(),
            ..BaseRecord::to(&topic).partition(partition).key(&key).headers(headers)
        };
        producer.send(record).map_err(|(error, _)| error)?;
    }
    producer.flush(Duration::from_secs(10))?;
    println!("{}", cluster.bootstrap_servers());
    loop {
        std::thread::park();
    }
}
