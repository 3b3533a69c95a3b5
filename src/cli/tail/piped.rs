//! Reads what Kafka's console consumers print.

use deltafan_core::{Headers, Offset, Partition, Record};
use deltafan_debezium::unwrap_unions;

/// A line of a console consumer: the value, after any timestamp, partition, headers and key, with tabs between.
pub fn printed_record(line: &str, number: i64) -> Option<Record> {
    if line.is_empty() || line.starts_with("Processed a total of ") {
        return None;
    }
    let plain = |json: &str| unwrap_unions(json).unwrap_or_else(|| json.to_owned()).into_bytes();
    let mut parts = line.rsplit('\t');
    let (value, key) = (
        parts.next().map(plain),
        parts.next().filter(|key| key.starts_with('{') || key.starts_with("Struct{")).map(plain),
    );
    Some(Record {
        origin: Partition::new("stdin", 0).at(Offset(number)),
        timestamp: None,
        key,
        value,
        headers: Headers::default(),
    })
}
