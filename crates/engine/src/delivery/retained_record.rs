//! Keeps records in little memory, in case they become dead letters.
//!
//! Four fifths of a JSON record are its schema, which a topic's records repeat byte for byte and can therefore share.

use std::sync::Arc;

use deltafan_core::{Headers, Origin, Record};
use foldhash::HashMap;

const SCHEMA: &[u8] = br#"{"schema":{"#;
const PAYLOAD: &[u8] = br#","payload":"#;

/// The latest schema of each topic.
#[derive(Default)]
pub struct Retainer(HashMap<Arc<str>, Arc<[u8]>>);

pub struct RetainedRecord {
    /// What the record's value began with.
    schema: Option<Arc<[u8]>>,
    /// The key, the rest of the value and the headers. Memory that is kept has left the processor's cache by the time
    /// that it is freed and used again, so one allocation costs much less than three.
    bytes: Box<[u8]>,
    /// Of the first two of those, unless they are null.
    lengths: [Option<usize>; 2],
    timestamp: Option<i64>,
}

impl Retainer {
    /// Also returns the bytes that the record now takes. A schema counts for the first record that has it.
    pub fn retain(&mut self, record: &Record) -> (RetainedRecord, usize) {
        let (topic, mut new_bytes) = (&record.origin.partition.topic, 0);
        let schema = record.value.as_ref().filter(|value| value.starts_with(SCHEMA)).and_then(|value| {
            if let Some(latest) = self.0.get(topic).filter(|latest| value.starts_with(latest)) {
                return Some(latest.clone());
            }
            new_bytes = value.windows(PAYLOAD.len()).position(|part| part == PAYLOAD)?;
            Some(self.0.entry(topic.clone()).insert_entry(value[..new_bytes].into()).get().clone())
        });
        let shared = schema.as_ref().map_or(0, |schema| schema.len());
        let [key, rest] = [record.key.as_deref(), record.value.as_ref().map(|value| &value[shared..])];
        let bytes: Box<[u8]> = [key.unwrap_or_default(), rest.unwrap_or_default(), &record.headers.0].concat().into();
        new_bytes += bytes.len();
        let lengths = [key, rest].map(|part| part.map(<[u8]>::len));
        (RetainedRecord { schema, bytes, lengths, timestamp: record.timestamp }, new_bytes)
    }
}

impl RetainedRecord {
    pub fn key(&self) -> Option<&[u8]> {
        self.bytes.get(..self.lengths[0]?)
    }

    /// The record, byte for byte as it was read.
    pub fn record(&self, origin: Origin) -> Record {
        let mut headers = &*self.bytes;
        let [key, rest] = self.lengths.map(|length| headers.split_off(..length?));
        let value = rest.map(|rest| [self.schema.as_deref().unwrap_or_default(), rest].concat());
        Record { origin, timestamp: self.timestamp, key: key.map(Vec::from), value, headers: Headers(headers.into()) }
    }
}

#[cfg(test)]
mod tests {
    use deltafan_core::{Offset, Partition};

    use super::*;

    #[test]
    fn records_come_back_whole_and_share_their_schema() {
        let values = [
            Some(r#"{"schema":{"a":1},"payload":1}"#),
            Some(r#"{"schema":{"a":1},"payload":2}"#),
            Some(r#"{"schema":{"b":{"c":0,"payload":0}},"payload":3}"#),
            Some(r#"{"schema":{"a":1}"#),
            Some("\0"),
            None,
        ];
        let record = |value: Option<&str>| Record {
            origin: Partition::new("t", 0).at(Offset(7)),
            timestamp: Some(1),
            key: value.map(|_| b"key".into()),
            value: value.map(Vec::from),
            headers: Headers(b"opaque".into()),
        };
        let mut retainer = Retainer::default();
        let retained = values.map(|value| retainer.retain(&record(value)));
        assert!(
            retained
                .iter()
                .zip(values)
                .all(|((retained, _), value)| retained.record(record(value).origin) == record(value))
        );
        assert_eq!(retained[0].1 - retained[1].1, r#"{"schema":{"a":1}"#.len());
    }
}
