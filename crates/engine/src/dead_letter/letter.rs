//! The stored form of a dead letter: the original record, with headers added after its own.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::SystemTime;

use deltafan_core::{Failure, Headers, Offset, Partition, Record};
use serde::{Serialize, Serializer};
use sha2::{Digest, Sha256};

const FORMAT: &str = "1";
/// A destination's own words may be long, and the letter has to fit its topic.
const MAX_MESSAGE_BYTES: usize = 4096;

/// The most by which a letter is larger than its record: two messages, and the other headers.
pub const LETTER_OVERHEAD_BYTES: usize = 2 * MAX_MESSAGE_BYTES + 1024;

/// Comes first among the added headers, and so marks where the record's own end.
const VERSION: &str = "deltafan.version";
const SINK: &str = "deltafan.sink";
const CODE: &str = "deltafan.code";
const ATTEMPTS: &str = "deltafan.attempts";
const FAILED_AT: &str = "deltafan.failed_at";
/// The message without the destination's own words, and so without row values.
const SUMMARY: &str = "deltafan.summary";
/// The record's own time in milliseconds, or -1. A flattened row's message and id are made from it.
const TIMESTAMP: &str = "deltafan.timestamp";
/// Only if the sink had rules that pick among changes.
const RULES: &str = "deltafan.rules";
// Kafka Connect's headers, which existing tools show.
const TOPIC: &str = "__connect.errors.topic";
const PARTITION: &str = "__connect.errors.partition";
const OFFSET: &str = "__connect.errors.offset";
const PIPELINE: &str = "__connect.errors.connector.name";
const STAGE: &str = "__connect.errors.stage";
const MESSAGE: &str = "__connect.errors.exception.message";

/// The code of a letter whose record could not be decoded.
pub const UNDECODABLE: &str = "undecodable";

/// The same for every letter about one record and one sink. It prints as 16 hexadecimal digits.
///
/// Resolutions are stored under it, so what goes into one must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LetterId(pub(super) u64);

impl LetterId {
    pub fn of(Record { origin, key, value, .. }: &Record, (pipeline, sink): (&str, &str)) -> Self {
        let mut hash = Sha256::new_with_prefix(format!("{pipeline} {sink} {origin} "));
        // A topic that is made again uses its offsets again.
        key.iter().chain(value).for_each(|bytes| hash.update(bytes));
        let digest = hash.finalize();
        Self(u64::from_be_bytes(std::array::from_fn(|index| digest[index])))
    }

    /// Reads an id that is written in full.
    pub fn parse(text: &str) -> Option<Self> {
        u64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16).map(Self)
    }

    /// The ids that begin with these digits.
    pub(super) fn beginning_with(digits: &str) -> Option<RangeInclusive<Self>> {
        let (first, last) = (Self::parse(&format!("{digits:0<16}"))?, Self::parse(&format!("{digits:f<16}"))?);
        digits.starts_with(|first: char| first.is_ascii_hexdigit()).then_some(first..=last)
    }
}

impl fmt::Display for LetterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl Serialize for LetterId {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Letter {
    /// As it was read from its source topic.
    pub record: Record,
    pub pipeline: String,
    pub sink: String,
    pub code: String,
    pub summary: String,
    /// The summary with the fix and the destination's own words, which may quote row values.
    pub message: String,
    pub attempts: u32,
    pub failed_at: SystemTime,
    /// The [digest](crate::selection::Selection::digest) of the sink's rules at that time.
    pub rules: Option<u64>,
}

impl Letter {
    pub fn new(record: Record, (pipeline, sink): (&str, &str), failure: &Failure, attempts: u32) -> Self {
        let shorten = |text: &str| text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned();
        let detail = failure.detail.as_ref().map(|detail| format!("\n{detail}")).unwrap_or_default();
        Self {
            record,
            pipeline: pipeline.into(),
            sink: sink.into(),
            code: failure.code.into(),
            summary: shorten(&failure.message),
            message: shorten(&format!("{failure}{detail}")),
            attempts,
            failed_at: SystemTime::now(),
            rules: None,
        }
    }

    pub fn id(&self) -> LetterId {
        LetterId::of(&self.record, (&self.pipeline, &self.sink))
    }

    /// Cuts the destination's own words off the message. They begin on its second line.
    pub fn drop_quotation(&mut self) {
        self.message.truncate(self.message.find('\n').unwrap_or(self.message.len()));
    }

    /// The headers to write with the record's key and value.
    pub fn headers(&self) -> Headers {
        let origin = &self.record.origin;
        let stage = if self.code == UNDECODABLE { "VALUE_CONVERTER" } else { "TASK_PUT" };
        let mut headers = self.record.headers.clone();
        for (name, value) in [
            (VERSION, FORMAT),
            (SINK, &self.sink),
            (CODE, &self.code),
            (ATTEMPTS, &self.attempts.to_string()),
            (FAILED_AT, &humantime::format_rfc3339_millis(self.failed_at).to_string()),
            (SUMMARY, &self.summary),
            (TIMESTAMP, &self.record.timestamp.unwrap_or(-1).to_string()),
            (TOPIC, &origin.partition.topic),
            (PARTITION, &origin.partition.number.to_string()),
            (OFFSET, &origin.offset.to_string()),
            (PIPELINE, &self.pipeline),
            (STAGE, stage),
            (MESSAGE, &self.message),
        ] {
            headers.push(name.as_bytes(), Some(value.as_bytes()));
        }
        if let Some(rules) = self.rules {
            headers.push(RULES.as_bytes(), Some(rules.to_string().as_bytes()));
        }
        headers
    }

    /// Reads a record of a dead-letter topic, or says why it is not one of ours.
    pub fn open(stored: Record) -> Result<Self, String> {
        let all: Vec<_> = stored.headers.iter().collect();
        let first_added = all.iter().rposition(|(name, _)| *name == VERSION.as_bytes());
        let mut headers = Headers::default();
        for (name, value) in &all[..first_added.ok_or("deltafan did not write it")?] {
            headers.push(name, *value);
        }
        fn read<T: FromStr>(headers: &Headers, name: &str) -> Result<T, String> {
            let text = headers.get(name).and_then(|bytes| std::str::from_utf8(bytes).ok());
            text.and_then(|text| text.parse().ok()).ok_or_else(|| format!("its header {name} is missing or damaged"))
        }
        let added = &stored.headers;
        if read::<String>(added, VERSION)? != FORMAT {
            return Err("a newer deltafan wrote it".into());
        }
        let origin =
            Partition::new(read::<String>(added, TOPIC)?, read(added, PARTITION)?).at(Offset(read(added, OFFSET)?));
        Ok(Self {
            pipeline: read(added, PIPELINE)?,
            sink: read(added, SINK)?,
            code: read(added, CODE)?,
            summary: read(added, SUMMARY)?,
            message: read(added, MESSAGE)?,
            attempts: read(added, ATTEMPTS)?,
            failed_at: read::<humantime::Timestamp>(added, FAILED_AT)?.into(),
            rules: read(added, RULES).ok(),
            record: Record {
                origin,
                timestamp: Some(read(added, TIMESTAMP)?).filter(|&millis| millis != -1),
                key: stored.key,
                value: stored.value,
                headers,
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: [(&str, &str); 14] = [
        ("deltafan.version", "the record's own"),
        ("deltafan.version", "1"),
        ("deltafan.sink", "erp"),
        ("deltafan.code", "http_422"),
        ("deltafan.attempts", "3"),
        ("deltafan.failed_at", "2026-01-02T03:04:05.678Z"),
        ("deltafan.summary", "refused"),
        ("deltafan.timestamp", "1583931065486"),
        ("__connect.errors.topic", "db.public.orders"),
        ("__connect.errors.partition", "2"),
        ("__connect.errors.offset", "18340"),
        ("__connect.errors.connector.name", "payments"),
        ("__connect.errors.stage", "TASK_PUT"),
        ("__connect.errors.exception.message", "refused\nno such customer"),
    ];

    fn stored(pairs: &[(&str, &str)]) -> Record {
        let mut headers = Headers::default();
        pairs.iter().for_each(|(name, value)| headers.push(name.as_bytes(), Some(value.as_bytes())));
        Record {
            origin: Partition::new("dead", 0).at(Offset(0)),
            timestamp: None,
            key: None,
            value: Some(b"\xff".to_vec()),
            headers,
        }
    }

    #[test]
    fn format_1_opens_whole() {
        let letter = Letter::open(stored(&FORMAT_1)).unwrap();
        assert_eq!(letter.record.origin.to_string(), "db.public.orders[2]@18340");
        assert_eq!(letter.id().to_string(), "f2e5d7891588b61d");
        assert!(letter.record.headers == stored(&FORMAT_1[..1]).headers);
        assert!(letter.headers() == stored(&FORMAT_1).headers);
    }

    #[test]
    fn other_records_are_told_apart() {
        assert_eq!(Letter::open(stored(&[])).err().unwrap(), "deltafan did not write it");
        assert_eq!(Letter::open(stored(&[("deltafan.version", "2")])).err().unwrap(), "a newer deltafan wrote it");
    }
}
