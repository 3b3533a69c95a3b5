//! What the topics hold under `provide.transaction.metadata`, from a connector that crashes now and then.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use deltafan_core::Partition;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::faults::millis;
use super::workload::{Kind, Serial, SourceChange, Workload, envelope};

/// What the connector reads from the source's log.
#[derive(Clone, Copy)]
enum Event {
    Begin,
    Change(SourceChange),
    /// A change to a table that the sink does not read.
    Foreign,
    Commit,
}

/// The kind of source, which decides how a record says where it stands.
#[derive(Clone, Copy, PartialEq)]
pub enum SourceLog {
    Wal,
    /// Its times are whole seconds, and its BEGIN and END records have neither a position nor a run id.
    Binlog,
}

impl SourceLog {
    /// With several, only the run ids of the END records tell which of a row's copies counts.
    fn keyless_partitions(self) -> usize {
        if self == Self::Wal { 2 } else { 1 }
    }
}

/// A record on its way, with the index of its event.
struct Sent(usize, Partition, SourceChange, Vec<u8>);

/// With `has_refusals`, the sink refuses a change now and then.
pub fn generate(log: SourceLog, has_refusals: bool) -> Workload {
    let mut workload =
        Workload::of([("s.d.keyed", 3), ("s.d.keyless", log.keyless_partitions()), ("s.transaction", 1)]);
    let mut events = Vec::new();
    for transaction in 0..40 {
        events.push((transaction, Event::Begin));
        for _ in 0..if fastrand::u32(..12) == 0 { 30 } else { fastrand::u32(..5) } {
            let key = (fastrand::u32(..4) > 0).then(|| fastrand::i32(0..9));
            let kind = if has_refusals && fastrand::u32(..20) == 0 { Kind::Refused } else { Kind::Good };
            let original = SourceChange { serial: workload.changes.len() as Serial, key, kind };
            events.extend((fastrand::u32(..6) == 0).then_some((transaction, Event::Foreign)));
            events.push((transaction, Event::Change(original)));
            workload.changes.push(original);
        }
        events.push((transaction, Event::Commit));
        workload.commits.push(workload.changes.len());
    }

    let (mut next, mut at, counts_on) = (0, Instant::now(), fastrand::bool());
    for run in 0.. {
        let crash = (next + fastrand::usize(40..150)).min(events.len());
        // Kafka has all that was sent before the stored position, and of the rest a part for each partition.
        let stored = if crash == events.len() { crash } else { crash - fastrand::usize(..30) };
        let mut cuts = BTreeMap::new();
        for Sent(index, partition, original, value) in send(log, &events, next..crash, counts_on) {
            at += if fastrand::u32(..30) == 0 { Duration::from_millis(800) } else { Duration::ZERO };
            if index < *cuts.entry(partition.clone()).or_insert_with(|| fastrand::usize(stored..=crash)) {
                let run = (log == SourceLog::Wal || original.kind != Kind::Tombstone).then_some(run);
                workload.push(&partition, (original, Some(value)), run, at + millis(0..150));
            }
        }
        if crash == events.len() {
            break;
        }
        (next, at) = (stored, at + Duration::from_secs(2));
    }
    workload
}

/// One run. Either it goes on just where the last one stood, as Debezium 3.6 was seen to, or it sends BEGIN and END
/// even for what it skips, and counts from 1 again.
fn send(log: SourceLog, events: &[(Serial, Event)], range: Range<usize>, counts_on: bool) -> Vec<Sent> {
    let first = events[range.start].0 - fastrand::i64(0..3);
    let (mut sent, mut counts) = (Vec::new(), BTreeMap::<&str, u64>::new());
    for (index, &(transaction, event)) in events[..range.end].iter().enumerate().filter(|(_, event)| event.0 >= first) {
        let (is_skipped, lsn) = (index < range.start, 10 * index + 10);
        let (id, ts_ms) = match log {
            SourceLog::Wal => (format!("{transaction}:{lsn}"), 1 + transaction / 3),
            SourceLog::Binlog => (format!("{}-1-{transaction}", transaction % 2), 1_000 * (1 + transaction / 12)),
        };
        let mut count = |table| {
            *counts.entry(table).or_default() += 1;
            json!({"id": id, "data_collection_order": counts[table], "total_order": counts.values().sum::<u64>()})
        };
        let boundary = |status, data_collections: Value| {
            let value = json!({
                "status": status, "id": id, "event_count": 0, "data_collections": data_collections, "ts_ms": ts_ms,
            });
            let original = SourceChange { serial: -1, key: None, kind: Kind::Tombstone };
            Sent(index, Partition::new("s.transaction", 0), original, value.to_string().into_bytes())
        };
        match event {
            Event::Change(_) | Event::Foreign if is_skipped && !counts_on => {}
            Event::Foreign => drop(count("d.foreign")),
            Event::Change(original) => {
                let (table, number) =
                    original.key.map_or(("d.keyless", fastrand::i32(0..log.keyless_partitions() as i32)), |key| {
                        ("d.keyed", key % 3)
                    });
                let previous = events[..index].iter().rposition(|(_, event)| matches!(event, Event::Commit));
                let source = match log {
                    SourceLog::Wal => json!({
                        "connector": "postgresql", "table": &table[2..], "ts_us": 1_000 * ts_ms + transaction % 3,
                        "txId": transaction, "lsn": lsn,
                        "sequence": format!(r#"["{}","{lsn}"]"#, previous.map_or(0, |index| 10 * index + 10)),
                    }),
                    SourceLog::Binlog => json!({
                        "connector": "mariadb", "table": &table[2..], "ts_ms": ts_ms,
                        "gtid": id, "server_id": 1, "file": "binlog.000001", "pos": lsn, "row": 0,
                    }),
                };
                let value = envelope(original, source, count(table));
                sent.extend(
                    (!is_skipped).then(|| Sent(index, Partition::new(format!("s.{table}"), number), original, value)),
                );
            }
            Event::Begin | Event::Commit if is_skipped && counts_on => counts.clear(),
            Event::Begin => sent.push(boundary("BEGIN", Value::Null)),
            Event::Commit => {
                let collection = |(table, count)| json!({"data_collection": table, "event_count": count});
                sent.push(boundary("END", std::mem::take(&mut counts).into_iter().map(collection).collect()));
            }
        }
    }
    sent
}
