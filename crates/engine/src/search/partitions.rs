//! Finds the topics that hold a table and the partition that holds a row, from the records at the ends of each.
//!
//! The row's key is made by editing another row's, and is believed only if it decodes to the wanted values. Its hash
//! is believed only if every record of the sample lies where Kafka's default partitioner puts it, which fails for a
//! topic that has grown or has another partitioner. In doubt, every partition is read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use deltafan_core::shaping::column_of;
use deltafan_core::{Change, Failure, Offset, Op, Record, Value};
use deltafan_debezium::{Decoded, Decoder, Settings};

use super::{Condition, Wanted, key_of};
use crate::ports::{Kafka, Ranges};

/// Records from either end of each partition.
const SAMPLE: i64 = 100;

/// How a key's value may be written in a record. The sample's value tells its type.
type Encoding = fn(&Value, &str) -> Option<Vec<u8>>;

/// `ranges` has every partition of its topics. A column that the table's rows do not have is refused.
pub async fn leave_out_other_partitions(
    (kafka, group): (&dyn Kafka, &str),
    decoding: &Settings,
    ranges: &mut Ranges,
    wanted: &Wanted,
) -> Result<(), Failure> {
    let Wanted::Rows(table, conditions) = wanted else { return Ok(()) };
    let (mut decoder, mut sample, mut foreign) = (Decoder::new(decoding), Vec::new(), BTreeMap::new());
    let first = ranges.iter().map(|(at, all)| (at.clone(), all.start..all.end.min(Offset(all.start.0 + SAMPLE))));
    let last = ranges.iter().map(|(at, all)| (at.clone(), all.start.max(Offset(all.end.0 - SAMPLE))..all.end));
    for part in [first.collect(), last.collect()] {
        let mut records = kafka.records(group, part)?;
        while let Some(record) = records.next().await? {
            let is_foreign = foreign.entry(record.origin.partition.topic.clone()).or_insert(true);
            match decoder.decode(&record, &mut false).await {
                Ok(Decoded::Change(change)) if wanted.is_table_of(&change) => {
                    *is_foreign = false;
                    sample.extend((change.op != Op::Truncate).then_some((Record { value: None, ..record }, change)));
                }
                // A router may send any table to a topic that is not named after the one at hand.
                Ok(Decoded::Change(change)) => {
                    *is_foreign &= record.origin.partition.topic.ends_with(&decoding.topic_of("", &change.table.id));
                }
                Ok(Decoded::Skip(_)) if record.value.is_some() => {}
                _ => {
                    *is_foreign &=
                        record.value.is_none() && decoder.table_of(&record).is_some_and(|it| it.name != table.name)
                }
            }
        }
    }
    ranges.retain(|partition, _| foreign.get(&partition.topic) != Some(&true));
    let is_unknown = |it: &&Condition| sample.iter().all(|(_, change)| column_of(&change.table, &it.column).is_none());
    if let Some((condition, (_, change))) = conditions.iter().find(is_unknown).zip(sample.last()) {
        let columns = Vec::from_iter(change.table.columns.iter().map(|column| column.name.as_str()));
        return Err(Failure::rejected("no_such_column", format!("{table} has no column {:?}", condition.column))
            .with_fix(format!("name one of {}", columns.join(", "))));
    }

    let topics: BTreeSet<Arc<str>> = sample.iter().map(|(record, _)| record.origin.partition.topic.clone()).collect();
    for topic in topics {
        let count = ranges.keys().filter(|partition| partition.topic == topic).count();
        let mut keys = BTreeSet::new();
        for (record, change) in sample.iter().filter(|(record, _)| record.origin.partition.topic == topic) {
            let is_in_place =
                record.key.as_ref().is_some_and(|key| partition_of(key, count) == record.origin.partition.number);
            keys.insert(wanted_key(&mut decoder, (record, change), conditions).await.filter(|_| is_in_place));
        }
        if let [Some(key)] = &Vec::from_iter(keys)[..] {
            ranges.retain(|partition, _| partition.topic != topic || partition.number == partition_of(key, count));
        }
    }
    Ok(())
}

/// A record's key with the wanted values in place of its own, if the conditions give the whole key.
async fn wanted_key(
    decoder: &mut Decoder,
    (record, change): (&Record, &Change),
    conditions: &[Condition],
) -> Option<Vec<u8>> {
    let condition_on = |name: &str| conditions.iter().find(|condition| condition.column == name);
    let parts: Vec<_> = change.table.key_columns().map(|column| condition_on(&column.name)).collect::<Option<_>>()?;
    let edit = |encode: Encoding| {
        let mut key = record.key.clone()?;
        let mut end = key.len();
        // From the back, as a schema or its id comes first.
        for (condition, value) in parts.iter().zip(&change.key).rev() {
            let (old, new) = (encode(value, &condition.text_in(change)?)?, encode(value, &condition.value)?);
            end = key[..end].windows(old.len().max(1)).rposition(|bytes| bytes == old)?;
            key.splice(end..end + old.len(), new);
        }
        Some(key)
    };
    for key in [as_text, as_avro].into_iter().filter_map(edit).collect::<Vec<_>>() {
        let edited = key_of(decoder, &Record { key: Some(key.clone()), ..record.clone() }).await;
        if edited.is_some_and(|edited| parts.iter().all(|it| it.text_in(&edited).as_ref() == Some(&it.value))) {
            return Some(key);
        }
    }
    None
}

fn as_text(_: &Value, text: &str) -> Option<Vec<u8>> {
    Some(text.into())
}

fn as_avro(kind: &Value, text: &str) -> Option<Vec<u8>> {
    let (number, rest) = match kind {
        Value::Int(_) => (text.parse().ok()?, ""),
        _ => (i64::try_from(text.len()).ok()?, text),
    };
    let (mut zigzag, mut bytes) = (((number << 1) ^ (number >> 63)).cast_unsigned(), Vec::new());
    while zigzag >= 0x80 {
        bytes.push(zigzag.to_le_bytes()[0] | 0x80);
        zigzag >>= 7;
    }
    bytes.push(zigzag.to_le_bytes()[0]);
    Some([&bytes, rest.as_bytes()].concat())
}

/// Kafka's default partitioner, whose hash is MurmurHash2.
fn partition_of(key: &[u8], partitions: usize) -> i32 {
    const SEED: u32 = 0x9747_b28c;
    let mix = |value: u32| value.wrapping_mul(0x5bd1_e995);
    let (words, tail) = key.as_chunks::<4>();
    let mut hash = words.iter().fold(SEED ^ key.len() as u32, |hash, word| {
        let word = mix(u32::from_le_bytes(*word));
        mix(hash) ^ mix(word ^ (word >> 24))
    });
    if !tail.is_empty() {
        hash = mix(hash ^ tail.iter().rev().fold(0, |high, &byte| high << 8 | u32::from(byte)));
    }
    hash = mix(hash ^ (hash >> 13));
    (((hash ^ (hash >> 15)) & 0x7fff_ffff) % partitions.max(1) as u32).cast_signed()
}
