//! The recordings in `fixtures/cases`: what a real Debezium sent, and the source's tables afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::GzDecoder;
use serde::Deserialize;
use serde_json::Value;

use super::database::{Database, Rows};
use super::kafka::{self, Record};
use super::pipeline::Pipeline;

#[derive(Deserialize)]
pub struct Recording {
    #[serde(skip)]
    folder: PathBuf,
    pub partitions: i32,
    pub connector: BTreeMap<String, String>,
    pub sink: BTreeMap<String, String>,
    /// `prepared` starts from `replica.sql`, and `created` from an empty database.
    pub targets: Vec<String>,
}

#[derive(Deserialize)]
struct Recorded {
    topic: String,
    partition: i32,
    key: Option<String>,
    key_base64: Option<String>,
    value: Option<String>,
    value_base64: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    headers_base64: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Expected {
    schema: String,
    table: String,
    columns: Box<serde_json::value::RawValue>,
    rows: Rows,
}

impl Recording {
    pub fn open(name: &str) -> Self {
        let folder = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/cases").join(name);
        let recording = serde_json::from_slice(&std::fs::read(folder.join("case.json")).unwrap()).unwrap();
        Self { folder, ..recording }
    }

    pub fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.folder.join(file)).unwrap()
    }

    /// The schemas that the records of this encoding name, as a registry gives them.
    pub fn schemas(&self, encoding: &str) -> Option<Vec<Value>> {
        let text = std::fs::read(self.folder.join(format!("{encoding}.registry.json"))).ok()?;
        serde_json::from_slice(&text).unwrap()
    }

    /// Creates the recording's topics under the pipeline's name, and returns the records to put on them.
    pub async fn records(&self, encoding: &str, pipeline: &Pipeline) -> Vec<Record> {
        let file = File::open(self.folder.join(format!("{encoding}.jsonl.gz"))).unwrap();
        let bytes = |text: Option<String>, base64: Option<String>| {
            base64.map(|text| STANDARD.decode(text).unwrap()).or(text.map(Into::into))
        };
        let record = |line: std::io::Result<String>| {
            let recorded: Recorded = serde_json::from_str(&line.unwrap()).unwrap();
            let texts = recorded.headers.into_iter().map(|(name, value)| (name, value.into()));
            let binary =
                recorded.headers_base64.into_iter().map(|(name, value)| (name, STANDARD.decode(value).unwrap()));
            Record {
                topic: format!("{}.{}", pipeline.name, recorded.topic),
                partition: recorded.partition,
                key: bytes(recorded.key, recorded.key_base64),
                value: bytes(recorded.value, recorded.value_base64),
                headers: texts.chain(binary).collect(),
            }
        };
        let records: Vec<_> = BufReader::new(GzDecoder::new(file)).lines().map(record).collect();
        for topic in records.iter().map(|record| &record.topic).collect::<BTreeSet<_>>() {
            let partitions = if topic.ends_with(".dbserver1.transaction") { 1 } else { self.partitions };
            kafka::create_topic(topic, partitions, &[]).await;
        }
        records
    }

    /// Compares every table with the source's. A created column need not keep a JSON document's spacing.
    pub async fn assert_equal(&self, replica: &Database, target: &str) {
        let quote = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
        for mut expected in serde_json::from_str::<Vec<Expected>>(&self.read("expected.json")).unwrap() {
            // PostgreSQL keeps an object's order, which gives that of the rows' cells.
            let columns = replica.sql(&format!("select * from json_each_text($json${}$json$)", expected.columns)).await;
            let columns: Vec<_> =
                columns.into_iter().map(|column| (column[0].clone().unwrap(), column[1].clone().unwrap())).collect();
            let cells: Vec<_> =
                columns.iter().map(|(name, kind)| format!("{}::text::{kind}::text", quote(name))).collect();
            let table = format!("{}.{}", quote(&expected.schema), quote(&expected.table));
            let mut rows = replica.sql(&format!("select {} from {table}", cells.join(", "))).await;
            for rows in [&mut rows, &mut expected.rows] {
                for (cell, (_, kind)) in rows.iter_mut().flat_map(|row| row.iter_mut().zip(&columns)) {
                    if let Some(text) = cell.as_mut().filter(|_| kind == "json" && target == "created") {
                        *text = serde_json::from_str::<Value>(text).unwrap().to_string();
                    }
                }
                rows.sort();
            }
            assert_eq!(rows, expected.rows, "{table}, {target}");
        }
    }
}
