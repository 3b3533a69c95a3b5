//! What a stream sink's dead letter says of its transaction, so that a replay can make the message again.

use deltafan_core::Record;
use deltafan_debezium::TransactionMetadata;
use serde::{Deserialize, Serialize};

use super::TransactionInfo;

const HEADER: &str = "deltafan.transaction";
const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LetterTransaction {
    version: u32,
    pub id: String,
    /// A record that cannot be decoded is a letter before its place is known.
    #[serde(flatten)]
    pub place: Option<PlaceInMessage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlaceInMessage {
    pub part: u32,
    /// Counts the transaction's changes from 0.
    pub index: usize,
    /// The index of the first that is a letter. Those before it were delivered in earlier parts.
    pub first: usize,
    /// How many changes there are in all. Only those of the last part know that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<usize>,
}

impl LetterTransaction {
    /// Adds the header to a record that is to become a letter, if it is a change of a transaction's message.
    pub fn add_to(record: &mut Record, info: &TransactionInfo) {
        if let TransactionMetadata::Change(change) = &info.metadata
            && !info.is_sent_alone
        {
            let header = Self { version: VERSION, id: change.transaction.to_string(), place: info.place };
            record.headers.push(HEADER.as_bytes(), serde_json::to_vec(&header).ok().as_deref());
        }
    }

    pub fn of(record: &Record) -> Option<Self> {
        serde_json::from_slice(record.headers.get(HEADER)?).ok().filter(|header: &Self| header.version == VERSION)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_opens_whole() {
        for stored in
            [r#"{"version":1,"id":"570","part":2,"index":7,"first":5,"changes":9}"#, r#"{"version":1,"id":"570"}"#]
        {
            assert_eq!(
                serde_json::to_string(&serde_json::from_str::<LetterTransaction>(stored).unwrap()).unwrap(),
                stored
            );
        }
    }
}
