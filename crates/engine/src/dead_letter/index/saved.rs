//! The stored form of an index: the last records of a topic of its own. `docs/dead-letters.md` describes it.

use std::collections::BTreeMap;

use deltafan_core::{Failure, Headers, Offset, Partition, Record};
use serde::{Deserialize, Serialize};

use super::contents::{Contents, Owner, Pointer, Pointers};
use crate::dead_letter::LetterId;
use crate::dead_letter::topic::LetterTopic;
use crate::pause_store::Order;
use crate::ports::{Extent, Kafka, NewTopic, Topic, whole};

const FORMAT: u32 = 1;
/// The header that makes a record a [`Part`].
const PART: &str = "deltafan.index";
/// Half of what Kafka takes by default.
const PART_BYTES: usize = 512 << 10;
const POINTER_BYTES: usize = 32;

/// Only the last index is read, so the older ones may go soon.
const PREFERENCES: &[(&str, &[&str])] = &[
    ("retention.bytes", &["134217728"]),
    ("segment.bytes", &["67108864"]),
    ("retention.ms", &["7776000000", "2592000000"]),
];

#[derive(Serialize, Deserialize)]
struct Part {
    version: u32,
    /// Tells apart the indexes that are saved at the same time.
    id: u64,
    number: i64,
    of: i64,
}

/// The line before the pointers.
#[derive(Serialize, Deserialize)]
struct Preface {
    read: Vec<ReadPartition>,
    owners: Vec<Owner>,
    pauses: BTreeMap<String, Order>,
    /// How many pointers there are to letters, to resolutions and to causes.
    counts: [usize; 3],
}

#[derive(Serialize, Deserialize)]
struct ReadPartition {
    name: String,
    topic: Topic,
    partition: i32,
    leader_epoch: Option<i32>,
    start: i64,
    end: i64,
}

pub fn index_topic_beside(letter_topic: &str) -> String {
    format!("{letter_topic}.index")
}

pub async fn store(kafka: &dyn Kafka, topic: &LetterTopic, contents: &Contents) -> Result<(), Failure> {
    let bytes = encode(contents).map_err(|error| Failure::blocked("internal", format!("cannot encode it: {error}")))?;
    let name = index_topic_beside(&topic.name);
    let properties = &[("cleanup.policy", "delete")];
    kafka.create_if_missing(&NewTopic { name: &name, properties, preferences: PREFERENCES }).await?;
    let (producer, id, of) = (kafka.producer(), fastrand::u64(..), bytes.len().div_ceil(PART_BYTES) as i64);
    for (number, value) in (1..).zip(bytes.chunks(PART_BYTES)) {
        let mut headers = Headers::default();
        headers.push(PART.as_bytes(), serde_json::to_vec(&Part { version: FORMAT, id, number, of }).ok().as_deref());
        // One key keeps the parts together, however many partitions the topic was made with.
        producer.send(&name, Some(b"index"), Some(value), &headers).await?;
    }
    Ok(())
}

/// The index that was saved last, unless it is incomplete or in another format.
pub async fn load(kafka: &dyn Kafka, topic: &LetterTopic) -> Result<Option<Contents>, Failure> {
    let ranges = whole(&kafka.extents_of(vec![index_topic_beside(&topic.name)]).await?);
    let Some((partition, all)) = ranges.into_iter().find(|(_, all)| !all.is_empty()) else { return Ok(None) };
    let last = |count: i64| {
        let start = all.start.max(Offset(all.end.0.saturating_sub(count)));
        kafka.records(&topic.group, [(partition.clone(), start..all.end)].into())
    };
    let part_of = |record: &Record| {
        serde_json::from_slice::<Part>(record.headers.get(PART)?).ok().filter(|part| part.version == FORMAT)
    };
    let Some(Part { id, of, .. }) = last(1)?.next().await?.as_ref().and_then(part_of) else { return Ok(None) };
    let (mut records, mut bytes) = (last(of)?, Vec::new());
    for number in 1..=of {
        let record = records.next().await?;
        let record = record.filter(|it| part_of(it).is_some_and(|part| (part.id, part.number) == (id, number)));
        let Some(value) = record.and_then(|record| record.value) else { return Ok(None) };
        bytes.extend_from_slice(&value);
    }
    Ok(decode(&bytes))
}

fn encode(Contents { read, owners, letters, resolutions, causes, pauses }: &Contents) -> serde_json::Result<Vec<u8>> {
    let read = read.iter().map(|(partition, extent)| ReadPartition {
        name: partition.topic.to_string(),
        topic: extent.topic.clone(),
        partition: partition.number,
        leader_epoch: extent.leader_epoch,
        start: extent.start.0,
        end: extent.end.0,
    });
    let (tables, owners, pauses) = ([letters, resolutions, causes], owners.clone(), pauses.clone());
    let preface = Preface { read: read.collect(), owners, pauses, counts: tables.map(Pointers::len) };
    let mut bytes = serde_json::to_vec(&preface)?;
    bytes.push(b'\n');
    for (id, Pointer { partition, offset, failed_at, owner }) in tables.into_iter().flatten() {
        let owner_and_partition = u64::from(*owner) << 32 | u64::from(partition.cast_unsigned());
        let words = [id.0, *failed_at, owner_and_partition, offset.0.cast_unsigned()];
        bytes.extend_from_slice(words.map(u64::to_be_bytes).as_flattened());
    }
    Ok(bytes)
}

fn decode(bytes: &[u8]) -> Option<Contents> {
    let (preface, pointers) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n')? + 1);
    let Preface { read, owners, pauses, counts } = serde_json::from_slice(preface).ok()?;
    let (mut pointers, _) = pointers.as_chunks::<8>().0.as_chunks::<{ POINTER_BYTES / 8 }>();
    let pointer = |words: &[[u8; 8]; 4]| {
        let [id, failed_at, owner_and_partition, offset] = words.map(u64::from_be_bytes);
        let (owner, partition) = ((owner_and_partition >> 32) as u32, owner_and_partition as i32);
        (LetterId(id), Pointer { partition, offset: Offset(offset.cast_signed()), failed_at, owner })
    };
    let [letters, resolutions, causes] =
        counts.map(|count| pointers.split_off(..count).map(|it| it.iter().map(pointer).collect()));
    let extent = |ReadPartition { name, topic, partition, leader_epoch, start, end }| {
        (Partition::new(name, partition), Extent { start: Offset(start), end: Offset(end), leader_epoch, topic })
    };
    let read = read.into_iter().map(extent).collect();
    Some(Contents { read, owners, letters: letters?, resolutions: resolutions?, causes: causes?, pauses })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_whole_and_a_cut_index_does_not() {
        let preface = concat!(
            r#"{"read":[{"name":"dead","topic":{"id":"x","partitions":3},"partition":2,"leader_epoch":4,"start":0,"#,
            r#""end":9}],"owners":[{"pipeline":"a","sink":"b"},{"pipeline":"payments","sink":"erp"}],"#,
            r#""pauses":{"payments erp":{"paused":true,"at":"2026-01-02T04:00:00Z"}},"counts":[1,0,0]}"#,
            "\n"
        );
        let pointer = hex::decode("f2e5d7891588b61d000000000000000700000001000000020000000000000008").unwrap();
        let stored = [preface.as_bytes(), &pointer].concat();

        let contents = decode(&stored).unwrap();
        let letter = contents.letters[&LetterId::parse("f2e5d7891588b61d").unwrap()];
        assert!(letter == Pointer { partition: 2, offset: Offset(8), failed_at: 7, owner: 1 });
        assert_eq!(encode(&contents).unwrap(), stored);
        assert!((0..stored.len()).all(|length| decode(&stored[..length]).is_none()));
    }
}
