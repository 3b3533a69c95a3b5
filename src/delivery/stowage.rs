//! Keeps records in little memory, in case they become dead letters.
//!
//! Four fifths of a JSON record are its schema, which a topic's records repeat byte for byte and can therefore share.

use std::sync::Arc;

use crate::record::Record;
use foldhash::HashMap;

const SCHEMA: &[u8] = br#"{"schema":{"#;
const PAYLOAD: &[u8] = br#","payload":"#;

/// The latest schema of each topic.
#[derive(Default)]
pub struct Stowage(HashMap<Arc<str>, Arc<[u8]>>);

pub struct Stowed {
    /// What the record's value began with.
    schema: Option<Arc<[u8]>>,
    rest: Record,
}

impl Stowage {
    /// Also returns the bytes that the record now takes. A schema counts for the first record that has it.
    pub fn stow(&mut self, mut rest: Record) -> (Stowed, usize) {
        let (topic, mut bytes) = (&rest.origin.partition.topic, size_of::<Stowed>());
        let schema = rest.value.as_mut().filter(|value| value.starts_with(SCHEMA)).and_then(|value| {
            let schema = match self.0.get(topic).filter(|latest| value.starts_with(latest)) {
                Some(latest) => latest.clone(),
                None => {
                    let length = value.windows(PAYLOAD.len()).position(|part| part == PAYLOAD)?;
                    bytes += length;
                    self.0.entry(topic.clone()).insert_entry(value[..length].into()).get().clone()
                }
            };
            *value = value.split_off(schema.len());
            Some(schema)
        });
        bytes += rest.size();
        (Stowed { schema, rest }, bytes)
    }
}

impl Stowed {
    /// The record, byte for byte as it was read.
    pub fn record(&self) -> Record {
        let mut record = self.rest.clone();
        if let (Some(schema), Some(value)) = (&self.schema, &mut record.value) {
            value.splice(..0, schema.iter().copied());
        }
        record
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
            key: Some(b"key".into()),
            value: value.map(Vec::from),
            headers: Default::default(),
        };
        let mut stowage = Stowage::default();
        let stowed = values.map(|value| stowage.stow(record(value)));
        assert!(stowed.iter().zip(values).all(|((stowed, _), value)| stowed.record() == record(value)));
        assert_eq!(stowed[0].1 - stowed[1].1, r#"{"schema":{"a":1}"#.len());
    }
}
