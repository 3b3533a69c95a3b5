//! What the topics hold: changes to a keyed and a keyless table, bad records, tombstones, holes and re-sends.

use std::collections::BTreeMap;
use std::time::Duration;

use deltafan_core::{Change, Headers, Offset, Origin, Partition, Record, Value};
use serde_json::{Value as Json, json};
use tokio::time::Instant;

use crate::ports::{Offsets, Topic, Topics};

const TOPICS: [(&str, usize); 2] = [("keyed", 3), ("keyless", 1)];
const KEYS: i32 = 9;
pub const HOT_ROW: i32 = 0;

/// Numbers the source's changes in the order in which they were made.
pub type Serial = i64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Good,
    /// The sinks refuse it outright, until it is replayed.
    Refused,
    /// The sinks fail on it at every attempt, until it is replayed after the faults are over.
    Failing,
    Undecodable,
    Tombstone,
}

#[derive(Clone, Copy, Debug)]
pub struct SourceChange {
    pub serial: Serial,
    pub key: Option<i32>,
    pub kind: Kind,
}

pub struct Appended {
    pub record: Record,
    pub original: SourceChange,
    run: Option<u8>,
    pub at: Instant,
}

pub struct Workload {
    pub changes: Vec<SourceChange>,
    /// How many of the changes there were at each of the source's commits, if those are to be kept whole.
    pub commits: Vec<usize>,
    pub topics: Topics,
    pub logs: BTreeMap<Partition, Vec<Appended>>,
}

impl Workload {
    pub fn of<const N: usize>(topics: [(&str, usize); N]) -> Self {
        let topics = Topics(topics.map(|(name, partitions)| (name.into(), Topic { id: None, partitions })).into());
        let logs = topics.partitions().into_iter().map(|partition| (partition, Vec::new())).collect();
        Self { changes: Vec::new(), commits: Vec::new(), topics, logs }
    }

    /// Of 40 changes, `refused` are refused outright, and about half as many fail at every attempt.
    pub fn generate(refused: u32) -> Self {
        let mut workload = Self::of(TOPICS);
        let (mut at, mut run) = (Instant::now(), 0);
        for serial in 0..120 {
            let kind = match fastrand::u32(..40) {
                0 => Kind::Undecodable,
                1 | 2 => Kind::Tombstone,
                draw if draw < 3 + refused => Kind::Refused,
                draw if draw < 3 + refused + refused.div_ceil(2) => Kind::Failing,
                _ => Kind::Good,
            };
            let original = SourceChange { serial, key: (fastrand::u32(..4) > 0).then(|| fastrand::i32(0..KEYS)), kind };
            workload.changes.push(original);
            workload.append(original, run, at);
            if fastrand::u32(..30) == 0 {
                run += 1;
                let repeated =
                    workload.changes[workload.changes.len().saturating_sub(fastrand::usize(1..15))..].to_vec();
                repeated.into_iter().for_each(|original| workload.append(original, run, at));
            }
            at += Duration::from_millis(if fastrand::u32(..10) == 0 { 800 } else { 0 });
        }
        workload
    }

    /// Sound changes, of which a third are one row's.
    pub fn with_hot_row() -> Self {
        let (mut workload, mut at) = (Self::of(TOPICS), Instant::now());
        for serial in 0..300 {
            let key = if fastrand::u32(..3) == 0 { HOT_ROW } else { fastrand::i32(1..60) };
            let original = SourceChange { serial, key: Some(key), kind: Kind::Good };
            workload.changes.push(original);
            workload.append(original, 0, at);
            at += Duration::from_millis(if fastrand::u32(..30) == 0 { 800 } else { 0 });
        }
        workload
    }

    fn append(&mut self, original: SourceChange, run: u8, at: Instant) {
        let partition = original.key.map_or(Partition::new("keyless", 0), |key| Partition::new("keyed", key % 3));
        let lsn = 10 * original.serial + 10;
        let source = json!({
            "connector": "postgresql", "table": *partition.topic, "ts_ms": lsn, "txId": lsn, "lsn": lsn,
            "sequence": format!(r#"["{}","{lsn}"]"#, lsn - 5),
        });
        let value = match original.kind {
            Kind::Undecodable => Some(b"?".to_vec()),
            Kind::Tombstone => None,
            _ => Some(envelope(original, source, Json::Null)),
        };
        self.push(&partition, (original, value), Some(run), at);
    }

    pub fn push(
        &mut self,
        partition: &Partition,
        (original, value): (SourceChange, Option<Vec<u8>>),
        run: Option<u8>,
        at: Instant,
    ) {
        let log = self.logs.get_mut(partition).unwrap();
        let offset = log.last().map_or(0, |last| last.record.origin.offset.0 + 1) + i64::from(fastrand::u32(..20) == 0);
        let mut headers = Headers::default();
        run.inspect(|&run| headers.push(deltafan_debezium::RUN_ID_HEADER.as_bytes(), Some(&[run])));
        let key = original.key.map(|key| format!(r#"{{"id":{key}}}"#).into_bytes());
        log.push(Appended {
            record: Record { origin: partition.at(Offset(offset)), timestamp: None, key, value, headers },
            original,
            run,
            at,
        });
    }

    pub fn partitions(&self) -> Vec<Partition> {
        self.logs.keys().cloned().collect()
    }

    /// Each partition ends in a hole, as after a transaction's marker.
    pub fn ends(&self) -> Offsets {
        let end = |log: &Vec<Appended>| Offset(log.last().map_or(0, |last| last.record.origin.offset.0 + 2));
        self.logs.iter().map(|(partition, log)| (partition.clone(), end(log))).collect()
    }

    /// A partition's end as it is by now.
    pub fn end_of(&self, partition: &Partition) -> Offset {
        let to_come = self.logs[partition].iter().position(|appended| appended.at > Instant::now());
        match to_come {
            None => self.ends()[partition],
            Some(0) => Offset(0),
            Some(index) => self.logs[partition][index - 1].record.origin.offset.next(),
        }
    }

    /// Where transactions are kept whole, a keyless row may be left to a later run's copy, which then has to arrive.
    pub fn has_later_copy(&self, first: &Appended) -> bool {
        let is_later_copy = |other: &Appended| other.original.serial == first.original.serial && other.run > first.run;
        !self.commits.is_empty() && first.original.key.is_none() && self.logs.values().flatten().any(is_later_copy)
    }

    pub fn source_at(&self, origin: &Origin) -> SourceChange {
        self.logs[&origin.partition].iter().find(|appended| appended.record.origin == *origin).unwrap().original
    }

    pub fn is_sent_again(&self, first: &Origin) -> bool {
        let serial = self.source_at(first).serial;
        self.logs[&first.partition].iter().any(|other| other.original.serial == serial && other.record.origin > *first)
    }

    pub fn source_of(&self, change: &Change) -> SourceChange {
        let Some([_, Value::Int(serial)]) = change.after.as_deref() else { panic!("a change lost its row") };
        self.changes[usize::try_from(*serial).unwrap()]
    }
}

pub fn envelope(original: SourceChange, mut source: Json, transaction: Json) -> Vec<u8> {
    const SCHEMA: &str = concat!(
        r#"{"type":"struct","fields":[{"type":"struct","field":"source"},{"type":"string","field":"op"},"#,
        r#"{"type":"struct","field":"after","fields":[{"type":"int32","field":"id"},{"type":"int64","field":"serial"}]}]}"#
    );
    for (name, value) in [("name", "s"), ("db", "d")] {
        source[name] = value.into();
    }
    let op = if original.key.is_some() { "u" } else { "c" };
    let payload = json!({"source": source, "transaction": transaction, "op": op, "after": {"id": original.key, "serial": original.serial}});
    format!(r#"{{"schema":{SCHEMA},"payload":{payload}}}"#).into_bytes()
}
