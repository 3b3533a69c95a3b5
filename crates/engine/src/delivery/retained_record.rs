//! Keeps records in little memory, in case they become dead letters.
//!
//! A topic's records repeat their schemas and Debezium's headers byte for byte. That is over four fifths of a JSON
//! record, and they share it.

use std::sync::Arc;

use deltafan_core::{Headers, Origin, Record};
use foldhash::HashMap;

const SCHEMA: &[u8] = br#"{"schema":{"#;
const PAYLOAD: &[u8] = br#","payload":"#;

/// The latest of each topic.
#[derive(Default)]
pub struct Retainer(HashMap<Arc<str>, Arc<Common>>);

/// What records begin with.
struct Common {
    key_schema: Box<[u8]>,
    value_schema: Box<[u8]>,
    headers: Box<[u8]>,
}

pub struct RetainedRecord {
    common: Arc<Common>,
    /// The rest of the key, of the value and of the headers. Memory that is kept has left the processor's cache by the
    /// time that it is freed and used again, so one allocation costs much less than three.
    bytes: Box<[u8]>,
    /// Of the first two of those, unless they are null.
    lengths: [Option<usize>; 2],
    has_common_headers: bool,
    timestamp: Option<i64>,
}

impl Retainer {
    /// Also returns the bytes that the record now takes. What is common counts for the first record that has it.
    pub fn retain(&mut self, record: &Record) -> (RetainedRecord, usize) {
        let topic = &record.origin.partition.topic;
        let (common, new_bytes) = match self.0.get(topic).filter(|latest| latest.has_schemas_of(record)) {
            Some(latest) => (latest.clone(), 0),
            None => {
                let common = Arc::new(Common::of(record));
                self.0.insert(topic.clone(), common.clone());
                let bytes = common.size();
                (common, bytes)
            }
        };
        let key = record.key.as_ref().map(|key| &key[common.key_schema.len()..]);
        let value = record.value.as_ref().map(|value| &value[common.value_schema.len()..]);
        // Headers may differ in every record, as a trace's do, so they never make another `Common`.
        let other_headers = record.headers.0.strip_prefix(&*common.headers);
        let parts = [key.unwrap_or_default(), value.unwrap_or_default(), other_headers.unwrap_or(&record.headers.0)];
        let (bytes, lengths): (Box<[u8]>, _) = (parts.concat().into(), [key, value].map(|it| it.map(<[u8]>::len)));
        let (has_common_headers, size) = (other_headers.is_some(), new_bytes + bytes.len());
        (RetainedRecord { common, bytes, lengths, has_common_headers, timestamp: record.timestamp }, size)
    }
}

impl Common {
    fn of(record: &Record) -> Self {
        let [key_schema, value_schema] =
            [&record.key, &record.value].map(|part| part.as_deref().and_then(schema_of).unwrap_or_default().into());
        Self { key_schema, value_schema, headers: record.headers.0.as_slice().into() }
    }

    /// Whether a record's key and value each begin with their schema here, unless they are null.
    fn has_schemas_of(&self, record: &Record) -> bool {
        let has = |schema: &[u8], part: &Option<Vec<u8>>| {
            part.as_ref()
                .is_none_or(|it| if schema.is_empty() { schema_of(it).is_none() } else { it.starts_with(schema) })
        };
        has(&self.key_schema, &record.key) && has(&self.value_schema, &record.value)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.key_schema.len() + self.value_schema.len() + self.headers.len()
    }
}

/// All that comes before the payload, if there is a schema.
fn schema_of(json: &[u8]) -> Option<&[u8]> {
    let length = json.starts_with(SCHEMA).then(|| json.windows(PAYLOAD.len()).position(|part| part == PAYLOAD))??;
    Some(&json[..length])
}

impl RetainedRecord {
    pub fn key(&self) -> Option<Vec<u8>> {
        Some([&self.common.key_schema, self.bytes.get(..self.lengths[0]?)?].concat())
    }

    /// The record, byte for byte as it was read.
    pub fn record(&self, origin: Origin) -> Record {
        let mut rest = &*self.bytes;
        let [_, value] = self.lengths.map(|length| rest.split_off(..length?));
        let value = value.map(|value| [&self.common.value_schema, value].concat());
        let headers = [if self.has_common_headers { &*self.common.headers } else { &[] }, rest].concat();
        Record { origin, timestamp: self.timestamp, key: self.key(), value, headers: Headers(headers) }
    }
}

#[cfg(test)]
mod tests {
    use deltafan_core::{Offset, Partition};

    use super::*;

    fn record([key, value]: [Option<&str>; 2], headers: &str) -> Record {
        let (origin, headers) = (Partition::new("t", 0).at(Offset(7)), Headers(headers.into()));
        Record { origin, timestamp: Some(1), key: key.map(Vec::from), value: value.map(Vec::from), headers }
    }

    #[test]
    fn a_record_comes_back_whole_after_any_other() {
        let parts = [
            Some(r#"{"schema":{"a":1},"payload":1}"#),
            Some(r#"{"schema":{"a":1},"payload":2}"#),
            Some(r#"{"schema":{"b":{"c":0,"payload":0}},"payload":3}"#),
            Some(r#"{"schema":{"a":1}"#),
            Some("\0"),
            Some(""),
            None,
        ];
        let pairs = parts.into_iter().flat_map(|key| parts.map(|value| [key, value]));
        let records: Vec<_> =
            pairs.flat_map(|pair| ["", "h", "hi", "i"].map(|headers| record(pair, headers))).collect();
        for (earlier, later) in records.iter().flat_map(|earlier| records.iter().map(move |later| (earlier, later))) {
            let mut retainer = Retainer::default();
            let retained = [earlier, later].map(|record| retainer.retain(record).0);
            assert!(retained.map(|it| it.record(later.origin.clone())) == [earlier.clone(), later.clone()]);
        }
    }

    #[test]
    fn only_the_first_record_takes_room_for_the_schemas_and_headers() {
        let (part, mut retainer) = (Some(r#"{"schema":{"a":1},"payload":1}"#), Retainer::default());
        let mut bytes = |parts, headers| retainer.retain(&record(parts, headers)).1;
        let payload = r#","payload":1}"#.len();
        assert!(bytes([part, part], "headers") > 2 * part.unwrap().len());
        assert_eq!([bytes([part, None], "headers"), bytes([part, part], "headers")], [payload, 2 * payload]);
        assert_eq!(bytes([part, part], "other"), 2 * payload + "other".len());
    }
}
